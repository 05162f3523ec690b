// RUN: fuseline-opt --arch x86-64-v3 -p cpu-tile-products %s | filecheck %s

func.func @constant_weights(%x: !fl.tensor<[1, 64], f32>) -> !fl.tensor<[1, 64], f32> {
  %w = fl.constant "weights" : !fl.tensor<[64, 64], f32>
  %y = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[1, 64], f32>
  func.return %y : !fl.tensor<[1, 64], f32>
}
// CHECK-LABEL: @constant_weights
// CHECK:         fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] panel={{[0-9]+}} :

func.func @many_rows(%x: !fl.tensor<[256, 64], f32>, %w: !fl.tensor<[64, 64], f32>) -> !fl.tensor<[256, 64], f32> {
  %y = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[256, 64], f32>
  func.return %y : !fl.tensor<[256, 64], f32>
}
// CHECK-LABEL: @many_rows
// CHECK:         fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] panel={{[0-9]+}} :

// Packing at run time would cost more than this product.
func.func @one_row_stays(%x: !fl.tensor<[1, 64], f32>, %w: !fl.tensor<[64, 64], f32>) -> !fl.tensor<[1, 64], f32> {
  %y = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[1, 64], f32>
  func.return %y : !fl.tensor<[1, 64], f32>
}
// CHECK-LABEL: @one_row_stays
// CHECK:         fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] :

// As in a depthwise convolution, no axis belongs to the weights alone.
func.func @no_columns_stay(%x: !fl.tensor<[256, 9, 64], f32>) -> !fl.tensor<[256, 64], f32> {
  %w = fl.constant "weights" : !fl.tensor<[9, 64], f32>
  %y = fl.contract %x, %w lhs_axes=[0, 2, 1] rhs_axes=[2, 1] : !fl.tensor<[256, 64], f32>
  func.return %y : !fl.tensor<[256, 64], f32>
}
// CHECK-LABEL: @no_columns_stay
// CHECK:         fl.contract %x, %w lhs_axes=[0, 2, 1] rhs_axes=[2, 1] :
