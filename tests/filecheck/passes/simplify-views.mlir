// RUN: fuseline-opt -p simplify-views %s | filecheck %s

// Taking every second row of a transpose is a single strided read.
func.func @strided_transpose(%x: !fl.tensor<[n, 8], f32>) -> !fl.tensor<[4, n], f32> {
  %t = fl.view %x index=[d1, d0] : !fl.tensor<[8, n], f32>
  %y = fl.view %t index=[2*d0, d1] : !fl.tensor<[4, n], f32>
  func.return %y : !fl.tensor<[4, n], f32>
}
// CHECK-LABEL: @strided_transpose
// CHECK-NEXT:    %y = fl.view %x index=[d1, 2*d0]
// CHECK-NEXT:    func.return %y

func.func @reshape_and_back(%x: !fl.tensor<[n, 8], f32>) -> !fl.tensor<[n, 8], f32> {
  %flat = fl.view %x index=[floordiv(d0, 8), mod(d0, 8)] : !fl.tensor<[8*n], f32>
  %y = fl.view %flat index=[8*d0 + d1] : !fl.tensor<[n, 8], f32>
  func.return %y : !fl.tensor<[n, 8], f32>
}
// CHECK-LABEL: @reshape_and_back
// CHECK-NEXT:    func.return %x

// It keeps the shape, but not the elements.
func.func @square_transpose_stays(%x: !fl.tensor<[n, n], f32>) -> !fl.tensor<[n, n], f32> {
  %y = fl.view %x index=[d1, d0] : !fl.tensor<[n, n], f32>
  func.return %y : !fl.tensor<[n, n], f32>
}
// CHECK-LABEL: @square_transpose_stays
// CHECK-NEXT:    %y = fl.view %x index=[d1, d0]

func.func @regular_gather(%x: !fl.tensor<[8], f32>) -> !fl.tensor<[4], f32> {
  %i = fl.iota value=[2*d0 + 1] : !fl.tensor<[4], i64>
  %y = fl.gather %x, %i : !fl.tensor<[4], f32>
  func.return %y : !fl.tensor<[4], f32>
}
// CHECK-LABEL: @regular_gather
// CHECK:         %y = fl.view %x index=[2*d0 + 1]

// Here the gather must still fail if n is too small.
func.func @unproved_gather_stays(%x: !fl.tensor<[n], f32>) -> !fl.tensor<[4], f32> {
  %i = fl.iota value=[2*d0 + 1] : !fl.tensor<[4], i64>
  %y = fl.gather %x, %i : !fl.tensor<[4], f32>
  func.return %y : !fl.tensor<[4], f32>
}
// CHECK-LABEL: @unproved_gather_stays
// CHECK:         %y = fl.gather %x, %i

func.func @map_of_broadcast(%x: !fl.tensor<[8], f32>) -> !fl.tensor<[n, 8], f32> {
  %wide = fl.view %x index=[d1] : !fl.tensor<[n, 8], f32>
  %y = fl.map %wide fn=exp : !fl.tensor<[n, 8], f32>
  func.return %y : !fl.tensor<[n, 8], f32>
}
// CHECK-LABEL: @map_of_broadcast
// CHECK:         %[[ROW:.*]] = fl.map %{{.*}} fn=exp : !fl.tensor<[1, 8], f32>
// CHECK-NEXT:    %y = fl.view %[[ROW]] index=[0, d1] : !fl.tensor<[n, 8], f32>
