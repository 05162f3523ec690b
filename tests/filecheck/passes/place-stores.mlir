// RUN: fuseline-opt -p place-stores %s | filecheck %s

// A value that is used twice at one index stays in a register.
func.func @diamond(%x: !fl.tensor<[n], f32>) -> !fl.tensor<[n], f32> {
  %e = fl.map %x fn=exp : !fl.tensor<[n], f32>
  %t = fl.map %e fn=tanh : !fl.tensor<[n], f32>
  %y = fl.map %e, %t fn=mul : !fl.tensor<[n], f32>
  func.return %y : !fl.tensor<[n], f32>
}
// CHECK-LABEL: @diamond
// CHECK-NEXT:    %e = fl.map %x fn=exp
// CHECK-NEXT:    %t = fl.map %e fn=tanh
// CHECK-NEXT:    %y = fl.map %e, %t fn=mul
// CHECK-NEXT:    %[[Y:.*]] = fl.store %y
// CHECK-NEXT:    func.return %[[Y]]

func.func @two_indices(%x: !fl.tensor<[n, n], f32>) -> !fl.tensor<[n, n], f32> {
  %e = fl.map %x fn=exp : !fl.tensor<[n, n], f32>
  %t = fl.view %e index=[d1, d0] : !fl.tensor<[n, n], f32>
  %y = fl.map %e, %t fn=mul : !fl.tensor<[n, n], f32>
  func.return %y : !fl.tensor<[n, n], f32>
}
// CHECK-LABEL: @two_indices
// CHECK:         %[[E:.*]] = fl.store %e
// CHECK-NEXT:    %t = fl.view %[[E]]
// CHECK-NEXT:    %y = fl.map %[[E]], %t

func.func @broadcast(%x: !fl.tensor<[8], f32>) -> !fl.tensor<[n, 8], f32> {
  %e = fl.map %x fn=exp : !fl.tensor<[8], f32>
  %y = fl.view %e index=[d1] : !fl.tensor<[n, 8], f32>
  func.return %y : !fl.tensor<[n, 8], f32>
}
// CHECK-LABEL: @broadcast
// CHECK:         %[[E:.*]] = fl.store %e
// CHECK-NEXT:    %y = fl.view %[[E]]

func.func @maps_around_a_reduction(%x: !fl.tensor<[n, 8], f32>) -> !fl.tensor<[n], f32> {
  %squares = fl.map %x, %x fn=mul : !fl.tensor<[n, 8], f32>
  %sum = fl.reduce %squares combine=add : !fl.tensor<[n], f32>
  %y = fl.map %sum fn=sqrt : !fl.tensor<[n], f32>
  func.return %y : !fl.tensor<[n], f32>
}
// CHECK-LABEL: @maps_around_a_reduction
// CHECK-NEXT:    %squares = fl.map %x, %x
// CHECK-NEXT:    %sum = fl.reduce %squares
// CHECK-NEXT:    %y = fl.map %sum
// CHECK-NEXT:    fl.store %y

func.func @two_reductions(%x: !fl.tensor<[n, 8], f32>) -> !fl.tensor<[], f32> {
  %rows = fl.reduce %x combine=max : !fl.tensor<[n], f32>
  %y = fl.reduce %rows combine=add : !fl.tensor<[], f32>
  func.return %y : !fl.tensor<[], f32>
}
// CHECK-LABEL: @two_reductions
// CHECK:         %[[ROWS:.*]] = fl.store %rows
// CHECK-NEXT:    %y = fl.reduce %[[ROWS]]

// Each output is a buffer of its own.
func.func @input_returned_twice(%x: !fl.tensor<[n], f32>) -> (!fl.tensor<[n], f32>, !fl.tensor<[n], f32>) {
  func.return %x, %x : !fl.tensor<[n], f32>, !fl.tensor<[n], f32>
}
// CHECK-LABEL: @input_returned_twice
// CHECK-NEXT:    %[[FIRST:.*]] = fl.store %x
// CHECK-NEXT:    %[[SECOND:.*]] = fl.store %x
// CHECK-NEXT:    func.return %[[FIRST]], %[[SECOND]]
