// RUN: fuseline-opt -p channels-last %s | filecheck %s

// As between two convolutions: the transposes around the arithmetic cancel.
func.func @through_map(%x: !fl.tensor<[n, 9, 4], f32>) -> !fl.tensor<[n, 9, 4], f32> {
  %first = fl.view %x index=[d0, d2, d1] : !fl.tensor<[n, 4, 9], f32>
  %active = fl.map %first fn=tanh : !fl.tensor<[n, 4, 9], f32>
  %y = fl.view %active index=[d0, d2, d1] : !fl.tensor<[n, 9, 4], f32>
  func.return %y : !fl.tensor<[n, 9, 4], f32>
}
// CHECK-LABEL: @through_map
// CHECK-NEXT:    %[[Y:.*]] = fl.map %x fn=tanh : !fl.tensor<[n, 9, 4], f32>
// CHECK-NEXT:    func.return %[[Y]]

func.func @through_pad_and_concat(%x: !fl.tensor<[9, 4], f32>, %fill: !fl.tensor<[], f32>) -> !fl.tensor<[11, 8], f32> {
  %first = fl.view %x index=[d1, d0] : !fl.tensor<[4, 9], f32>
  %padded = fl.pad %first, %fill before=[0, 2] : !fl.tensor<[4, 11], f32>
  %both = fl.concat %padded, %padded axis=0 : !fl.tensor<[8, 11], f32>
  %y = fl.view %both index=[d1, d0] : !fl.tensor<[11, 8], f32>
  func.return %y : !fl.tensor<[11, 8], f32>
}
// CHECK-LABEL: @through_pad_and_concat
// CHECK-NEXT:    %[[PADDED:.*]] = fl.pad %x, %fill before=[2, 0] : !fl.tensor<[11, 4], f32>
// CHECK-NEXT:    %[[BOTH:.*]] = fl.concat %[[PADDED]], %[[PADDED]] axis=1 : !fl.tensor<[11, 8], f32>
// CHECK-NEXT:    func.return %[[BOTH]]

// A slice is in memory order already.
func.func @slice_stays(%x: !fl.tensor<[9, 4], f32>) -> !fl.tensor<[4, 4], f32> {
  %slice = fl.view %x index=[2*d0, d1] : !fl.tensor<[4, 4], f32>
  %y = fl.map %slice fn=tanh : !fl.tensor<[4, 4], f32>
  func.return %y : !fl.tensor<[4, 4], f32>
}
// CHECK-LABEL: @slice_stays
// CHECK-NEXT:    %slice = fl.view %x index=[2*d0, d1]
// CHECK-NEXT:    %y = fl.map %slice fn=tanh
