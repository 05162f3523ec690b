// RUN: fuseline-opt -p fold-constants,dce %s | filecheck %s

func.func @chain() -> !fl.tensor<[2], f32> {
  %matrix = fl.constant [1.0, 2.0, 3.0, 4.0] : !fl.tensor<[2, 2], f32>
  %t = fl.view %matrix index=[d1, d0] : !fl.tensor<[2, 2], f32>
  %squares = fl.map %t, %t fn=mul : !fl.tensor<[2, 2], f32>
  %y = fl.reduce %squares combine=add : !fl.tensor<[2], f32>
  func.return %y : !fl.tensor<[2], f32>
}
// CHECK-LABEL: @chain
// CHECK-NEXT:    %y = fl.constant [10.0, 20.0]
// CHECK-NEXT:    func.return %y

func.func @input_stays(%x: !fl.tensor<[2], f32>) -> !fl.tensor<[2], f32> {
  %c = fl.constant [1.0, 2.0] : !fl.tensor<[2], f32>
  %y = fl.map %x, %c fn=mul : !fl.tensor<[2], f32>
  func.return %y : !fl.tensor<[2], f32>
}
// CHECK-LABEL: @input_stays
// CHECK:         %y = fl.map %x, %c fn=mul

// Two numbers must not turn into megabytes of weights.
func.func @growth_stays() -> !fl.tensor<[1000000, 2], f32> {
  %c = fl.constant [1.0, 2.0] : !fl.tensor<[2], f32>
  %wide = fl.view %c index=[d1] : !fl.tensor<[1000000, 2], f32>
  %y = fl.map %wide fn=exp : !fl.tensor<[1000000, 2], f32>
  func.return %y : !fl.tensor<[1000000, 2], f32>
}
// CHECK-LABEL: @growth_stays
// CHECK:         %wide = fl.view %c
// CHECK-NEXT:    %y = fl.map %wide fn=exp

// It is left to fail when it runs.
func.func @bad_index_stays() -> !fl.tensor<[1], f32> {
  %c = fl.constant [1.0, 2.0] : !fl.tensor<[2], f32>
  %i = fl.constant [2] : !fl.tensor<[1], i64>
  %y = fl.gather %c, %i : !fl.tensor<[1], f32>
  func.return %y : !fl.tensor<[1], f32>
}
// CHECK-LABEL: @bad_index_stays
// CHECK:         %y = fl.gather %c, %i

// Printed IR has only the key of a large weight.
func.func @elided_weight_stays() -> !fl.tensor<[100], f32> {
  %w = fl.constant "weights" : !fl.tensor<[100], f32>
  %y = fl.map %w fn=neg : !fl.tensor<[100], f32>
  func.return %y : !fl.tensor<[100], f32>
}
// CHECK-LABEL: @elided_weight_stays
// CHECK:         %y = fl.map %w fn=neg
