// RUN: fuseline-opt -p cse %s | filecheck %s

// Small constants are equal by value, and indices by their canonical form.
func.func @repeated(%x: !fl.tensor<[8], f32>) -> !fl.tensor<[2], f32> {
  %c = fl.constant [1.0, 2.0] : !fl.tensor<[2], f32>
  %same_c = fl.constant [1.0, 2.0] : !fl.tensor<[2], f32>
  %v = fl.view %x index=[2*d0] : !fl.tensor<[2], f32>
  %same_v = fl.view %x index=[d0 + d0] : !fl.tensor<[2], f32>
  %a = fl.map %v, %c fn=add : !fl.tensor<[2], f32>
  %same_a = fl.map %same_v, %same_c fn=add : !fl.tensor<[2], f32>
  %y = fl.map %a, %same_a fn=mul : !fl.tensor<[2], f32>
  func.return %y : !fl.tensor<[2], f32>
}
// CHECK-LABEL: @repeated
// CHECK-NEXT:    %c = fl.constant
// CHECK-NEXT:    %v = fl.view %x
// CHECK-NEXT:    %a = fl.map %v, %c fn=add
// CHECK-NEXT:    %y = fl.map %a, %a fn=mul

func.func @signed_zeros_differ() -> (!fl.tensor<[], f32>, !fl.tensor<[], f32>) {
  %positive = fl.constant [0.0] : !fl.tensor<[], f32>
  %negative = fl.constant [-0.0] : !fl.tensor<[], f32>
  func.return %positive, %negative : !fl.tensor<[], f32>, !fl.tensor<[], f32>
}
// CHECK-LABEL: @signed_zeros_differ
// CHECK:         func.return %positive, %negative

func.func @buffers_differ() -> (!fl.tensor<[4], f32>, !fl.tensor<[4], f32>) {
  %first = fl.empty : !fl.tensor<[4], f32>
  %second = fl.empty : !fl.tensor<[4], f32>
  func.return %first, %second : !fl.tensor<[4], f32>, !fl.tensor<[4], f32>
}
// CHECK-LABEL: @buffers_differ
// CHECK:         func.return %first, %second
