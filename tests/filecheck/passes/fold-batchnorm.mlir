// RUN: fuseline-opt -p fold-batchnorm,dce %s | filecheck %s

// (conv - mean) * scale is a convolution by scaled filters, plus -mean * scale.
func.func @after_conv(%x: !fl.tensor<[n, 9, 2], f32>) -> !fl.tensor<[n, 9, 2], f32> {
  %w = fl.constant [1.0, 2.0, 3.0, 4.0] : !fl.tensor<[1, 2, 2], f32>
  %conv = fl.conv %x, %w strides=[1] dilations=[1] before=[0] groups=1 : !fl.tensor<[n, 9, 2], f32>
  %mean = fl.constant [5.0, 6.0] : !fl.tensor<[2], f32>
  %means = fl.view %mean index=[d2] : !fl.tensor<[n, 9, 2], f32>
  %centred = fl.map %conv, %means fn=sub : !fl.tensor<[n, 9, 2], f32>
  %scale = fl.constant [10.0, 100.0] : !fl.tensor<[2], f32>
  %scales = fl.view %scale index=[d2] : !fl.tensor<[n, 9, 2], f32>
  %y = fl.map %centred, %scales fn=mul : !fl.tensor<[n, 9, 2], f32>
  func.return %y : !fl.tensor<[n, 9, 2], f32>
}
// CHECK-LABEL: @after_conv
// CHECK-NEXT:    %[[W:.*]] = fl.constant [10.0, 200.0, 30.0, 400.0]
// CHECK-NEXT:    %[[CONV:.*]] = fl.conv %x, %[[W]]
// CHECK-NEXT:    fl.constant [-50.0, -600.0]
// CHECK-NEXT:    %[[BIAS:.*]] = fl.view
// CHECK-NEXT:    %y = fl.map %[[CONV]], %[[BIAS]] fn=add

// The channels are the first axis of these weights.
func.func @after_transposed_matmul(%x: !fl.tensor<[n, 2], f32>) -> !fl.tensor<[n, 2], f32> {
  %w = fl.constant [1.0, 2.0, 3.0, 4.0] : !fl.tensor<[2, 2], f32>
  %product = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[1, 2] : !fl.tensor<[n, 2], f32>
  %scale = fl.constant [10.0, 100.0] : !fl.tensor<[2], f32>
  %scales = fl.view %scale index=[d1] : !fl.tensor<[n, 2], f32>
  %y = fl.map %scales, %product fn=mul : !fl.tensor<[n, 2], f32>
  func.return %y : !fl.tensor<[n, 2], f32>
}
// CHECK-LABEL: @after_transposed_matmul
// CHECK-NEXT:    %[[W:.*]] = fl.constant [10.0, 20.0, 300.0, 400.0]
// CHECK-NEXT:    %y = fl.contract %x, %[[W]]
// CHECK-NEXT:    func.return %y

func.func @shared_product_stays(%x: !fl.tensor<[n, 2], f32>) -> (!fl.tensor<[n, 2], f32>, !fl.tensor<[n, 2], f32>) {
  %w = fl.constant [1.0, 2.0, 3.0, 4.0] : !fl.tensor<[2, 2], f32>
  %product = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[n, 2], f32>
  %scale = fl.constant [10.0, 100.0] : !fl.tensor<[2], f32>
  %scales = fl.view %scale index=[d1] : !fl.tensor<[n, 2], f32>
  %y = fl.map %product, %scales fn=mul : !fl.tensor<[n, 2], f32>
  func.return %y, %product : !fl.tensor<[n, 2], f32>, !fl.tensor<[n, 2], f32>
}
// CHECK-LABEL: @shared_product_stays
// CHECK:         %y = fl.map %product, %scales fn=mul

func.func @scale_by_row_stays(%x: !fl.tensor<[2, 2], f32>) -> !fl.tensor<[2, 2], f32> {
  %w = fl.constant [1.0, 2.0, 3.0, 4.0] : !fl.tensor<[2, 2], f32>
  %product = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[2, 2], f32>
  %scale = fl.constant [10.0, 100.0] : !fl.tensor<[2], f32>
  %scales = fl.view %scale index=[d0] : !fl.tensor<[2, 2], f32>
  %y = fl.map %product, %scales fn=mul : !fl.tensor<[2, 2], f32>
  func.return %y : !fl.tensor<[2, 2], f32>
}
// CHECK-LABEL: @scale_by_row_stays
// CHECK:         %y = fl.map %product, %scales fn=mul

func.func @overflowing_weights_stay(%x: !fl.tensor<[n, 1], f32>) -> !fl.tensor<[n, 2], f32> {
  %w = fl.constant [1.0e+30, 1.0] : !fl.tensor<[1, 2], f32>
  %product = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[n, 2], f32>
  %scale = fl.constant [1.0e+30, 2.0] : !fl.tensor<[2], f32>
  %scales = fl.view %scale index=[d1] : !fl.tensor<[n, 2], f32>
  %y = fl.map %product, %scales fn=mul : !fl.tensor<[n, 2], f32>
  func.return %y : !fl.tensor<[n, 2], f32>
}
// CHECK-LABEL: @overflowing_weights_stay
// CHECK:         %y = fl.map %product, %scales fn=mul
