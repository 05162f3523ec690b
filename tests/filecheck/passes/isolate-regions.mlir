// RUN: fuseline-opt -p isolate-regions %s | filecheck %s

// A computed value becomes an operand. A view costs nothing, so it is copied in.
func.func @captures(%flag: !fl.tensor<[], bool>, %x: !fl.tensor<[4], f32>) -> !fl.tensor<[4], f32> {
  %e = fl.map %x fn=exp : !fl.tensor<[4], f32>
  %reversed = fl.view %e index=[3 - d0] : !fl.tensor<[4], f32>
  %y = fl.if %flag : !fl.tensor<[4], f32> {
    fl.yield %reversed
  } {
    fl.yield %e
  }
  func.return %y : !fl.tensor<[4], f32>
}
// CHECK-LABEL: @captures
// CHECK-NEXT:    %e = fl.map %x fn=exp
// CHECK-NEXT:    %y = fl.if %flag, %e :
// CHECK-NEXT:    ^bb0(%[[THEN:.*]]: !fl.tensor<[4], f32>):
// CHECK-NEXT:      %[[REVERSED:.*]] = fl.view %[[THEN]]
// CHECK-NEXT:      fl.yield %[[REVERSED]]
// CHECK-NEXT:    } {
// CHECK-NEXT:    ^bb{{[0-9]}}(%[[OTHERWISE:.*]]: !fl.tensor<[4], f32>):
// CHECK-NEXT:      fl.yield %[[OTHERWISE]]

func.func @closed_loop_stays(%x: !fl.tensor<[4], f32>) -> !fl.tensor<[4], f32> {
  %y = fl.loop %x counter=i limit=10 carried=1 : !fl.tensor<[4], f32> {
  ^bb0(%value: !fl.tensor<[4], f32>):
    %next = fl.map %value fn=tanh : !fl.tensor<[4], f32>
    fl.yield %next
  }
  func.return %y : !fl.tensor<[4], f32>
}
// CHECK-LABEL: @closed_loop_stays
// CHECK-NEXT:    %y = fl.loop %x counter=i
// CHECK-NEXT:    ^bb0(%value: !fl.tensor<[4], f32>):
