// RUN: fuseline-opt --arch x86-64-v3 -p fold-constants,cpu-winograd %s | filecheck %s

// Folding makes the filters, which are too many to write out. The direct form stays beside the new one.
func.func @three_by_three(%x: !fl.tensor<[1, 56, 56, 64], f32>) -> !fl.tensor<[1, 56, 56, 64], f32> {
  %positions = fl.iota value=[d2 + d3] : !fl.tensor<[3, 3, 64, 64], i64>
  %w = fl.map %positions fn=cast : !fl.tensor<[3, 3, 64, 64], f32>
  %y = fl.conv %x, %w strides=[1, 1] dilations=[1, 1] before=[1, 1] groups=1 : !fl.tensor<[1, 56, 56, 64], f32>
  func.return %y : !fl.tensor<[1, 56, 56, 64], f32>
}
// CHECK-LABEL: @three_by_three
// CHECK-NOT:     fl.conv
// CHECK:         fl.winograd {{.*}} image=[1, 56, 56]
// CHECK-NOT:     fl.conv
// CHECK:         func.return

func.func @strided_stays(%x: !fl.tensor<[1, 56, 56, 64], f32>) -> !fl.tensor<[1, 28, 28, 64], f32> {
  %positions = fl.iota value=[d2 + d3] : !fl.tensor<[3, 3, 64, 64], i64>
  %w = fl.map %positions fn=cast : !fl.tensor<[3, 3, 64, 64], f32>
  %y = fl.conv %x, %w strides=[2, 2] dilations=[1, 1] before=[1, 1] groups=1 : !fl.tensor<[1, 28, 28, 64], f32>
  func.return %y : !fl.tensor<[1, 28, 28, 64], f32>
}
// CHECK-LABEL: @strided_stays
// CHECK:         %y = fl.conv %x, %w

// They would have to be transformed in every run.
func.func @fed_filters_stay(%x: !fl.tensor<[1, 56, 56, 64], f32>, %w: !fl.tensor<[3, 3, 64, 64], f32>) -> !fl.tensor<[1, 56, 56, 64], f32> {
  %y = fl.conv %x, %w strides=[1, 1] dilations=[1, 1] before=[1, 1] groups=1 : !fl.tensor<[1, 56, 56, 64], f32>
  func.return %y : !fl.tensor<[1, 56, 56, 64], f32>
}
// CHECK-LABEL: @fed_filters_stay
// CHECK-NEXT:    %y = fl.conv %x, %w
