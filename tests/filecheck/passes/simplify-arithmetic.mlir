// RUN: fuseline-opt -p simplify-arithmetic,dce %s | filecheck %s

func.func @times_one(%x: !fl.tensor<[], f32>) -> !fl.tensor<[], f32> {
  %one = fl.constant [1.0] : !fl.tensor<[], f32>
  %y = fl.map %one, %x fn=mul : !fl.tensor<[], f32>
  func.return %y : !fl.tensor<[], f32>
}
// CHECK-LABEL: @times_one
// CHECK-NEXT:    func.return %x

func.func @integer_plus_zero(%x: !fl.tensor<[], i64>) -> !fl.tensor<[], i64> {
  %zero = fl.constant [0] : !fl.tensor<[], i64>
  %y = fl.map %x, %zero fn=add : !fl.tensor<[], i64>
  func.return %y : !fl.tensor<[], i64>
}
// CHECK-LABEL: @integer_plus_zero
// CHECK-NEXT:    func.return %x

// -0.0 + 0.0 is 0.0, and NaN * 0.0 is NaN.
func.func @float_zeros_stay(%x: !fl.tensor<[], f32>) -> !fl.tensor<[], f32> {
  %zero = fl.constant [0.0] : !fl.tensor<[], f32>
  %sum = fl.map %x, %zero fn=add : !fl.tensor<[], f32>
  %y = fl.map %sum, %zero fn=mul : !fl.tensor<[], f32>
  func.return %y : !fl.tensor<[], f32>
}
// CHECK-LABEL: @float_zeros_stay
// CHECK:         %sum = fl.map %x, %zero fn=add
// CHECK-NEXT:    %y = fl.map %sum, %zero fn=mul

func.func @over_eight(%x: !fl.tensor<[], f32>) -> !fl.tensor<[], f32> {
  %eight = fl.constant [8.0] : !fl.tensor<[], f32>
  %y = fl.map %x, %eight fn=div : !fl.tensor<[], f32>
  func.return %y : !fl.tensor<[], f32>
}
// CHECK-LABEL: @over_eight
// CHECK-NEXT:    %[[EIGHTH:.*]] = fl.constant [0.125]
// CHECK-NEXT:    %y = fl.map %x, %[[EIGHTH]] fn=mul

// A third has no exact float.
func.func @over_three_stays(%x: !fl.tensor<[], f32>) -> !fl.tensor<[], f32> {
  %three = fl.constant [3.0] : !fl.tensor<[], f32>
  %y = fl.map %x, %three fn=div : !fl.tensor<[], f32>
  func.return %y : !fl.tensor<[], f32>
}
// CHECK-LABEL: @over_three_stays
// CHECK:         %y = fl.map %x, %three fn=div

func.func @sum_of_iotas() -> !fl.tensor<[n], i64> {
  %i = fl.iota value=[d0] : !fl.tensor<[n], i64>
  %j = fl.iota value=[2*d0 + 1] : !fl.tensor<[n], i64>
  %y = fl.map %i, %j fn=add : !fl.tensor<[n], i64>
  func.return %y : !fl.tensor<[n], i64>
}
// CHECK-LABEL: @sum_of_iotas
// CHECK-NEXT:    %y = fl.iota value=[3*d0 + 1]

func.func @sum_of_no_products(%a: !fl.tensor<[n, 0], f32>, %b: !fl.tensor<[0, 4], f32>) -> !fl.tensor<[n, 4], f32> {
  %y = fl.contract %a, %b lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[n, 4], f32>
  func.return %y : !fl.tensor<[n, 4], f32>
}
// CHECK-LABEL: @sum_of_no_products
// CHECK-NEXT:    %[[ZERO:.*]] = fl.constant [0.0]
// CHECK-NEXT:    %y = fl.view %[[ZERO]] index=[]
