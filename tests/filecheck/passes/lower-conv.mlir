// RUN: fuseline-opt -p lower-conv,simplify-views %s | filecheck %s

// The windows are a view of the padded source, so nothing is copied.
func.func @strided(%x: !fl.tensor<[n, 9, 64], f32>, %w: !fl.tensor<[3, 64, 32], f32>) -> !fl.tensor<[n, 5, 32], f32> {
  %y = fl.conv %x, %w strides=[2] dilations=[1] before=[1] groups=1 : !fl.tensor<[n, 5, 32], f32>
  func.return %y : !fl.tensor<[n, 5, 32], f32>
}
// CHECK-LABEL: @strided
// CHECK-NOT:     fl.store
// CHECK:         %[[PADDED:.*]] = fl.pad %x, %{{.*}} before=[0, 1, 0] : !fl.tensor<[n, 11, 64], f32>
// CHECK-NEXT:    %[[WINDOWS:.*]] = fl.view %[[PADDED]] index=[d0, 2*d1 + d2, d4] : !fl.tensor<[n, 5, 3, 1, 64], f32>
// CHECK:         fl.contract %[[WINDOWS]],
// CHECK-NOT:     fl.conv

// With three channels, one padded copy is cheaper than a test under every tap.
func.func @few_channels(%x: !fl.tensor<[n, 9, 3], f32>, %w: !fl.tensor<[3, 3, 32], f32>) -> !fl.tensor<[n, 9, 32], f32> {
  %y = fl.conv %x, %w strides=[1] dilations=[1] before=[1] groups=1 : !fl.tensor<[n, 9, 32], f32>
  func.return %y : !fl.tensor<[n, 9, 32], f32>
}
// CHECK-LABEL: @few_channels
// CHECK:         %[[PADDED:.*]] = fl.pad %x
// CHECK-NEXT:    fl.store %[[PADDED]] : !fl.tensor<[n, 11, 3], f32>
// CHECK:         fl.contract

func.func @matmul_stays(%x: !fl.tensor<[n, 64], f32>, %w: !fl.tensor<[64, 32], f32>) -> !fl.tensor<[n, 32], f32> {
  %y = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[n, 32], f32>
  func.return %y : !fl.tensor<[n, 32], f32>
}
// CHECK-LABEL: @matmul_stays
// CHECK-NEXT:    %y = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] :
