// RUN: fuseline-opt -p simplify-loops %s | filecheck %s

// The step never changes, so it need not be carried, and its exponential is computed once.
func.func @invariant(%x: !fl.tensor<[4], f32>, %step: !fl.tensor<[4], f32>) -> !fl.tensor<[4], f32> {
  %y, %unchanged = fl.loop %x, %step counter=i limit=10 carried=2 : !fl.tensor<[4], f32>, !fl.tensor<[4], f32> {
  ^bb0(%total: !fl.tensor<[4], f32>, %same: !fl.tensor<[4], f32>):
    %e = fl.map %same fn=exp : !fl.tensor<[4], f32>
    %next = fl.map %total, %e fn=add : !fl.tensor<[4], f32>
    fl.yield %next, %same
  }
  func.return %y : !fl.tensor<[4], f32>
}
// CHECK-LABEL: @invariant
// CHECK-NEXT:    %e = fl.map %step fn=exp
// CHECK-NEXT:    fl.loop %x counter=i limit=10 carried=1
// CHECK-NEXT:    ^bb0(%total: !fl.tensor<[4], f32>):
// CHECK-NEXT:      %next = fl.map %total, %e fn=add
// CHECK-NEXT:      fl.yield %next

// The row depends on the counter, and the gather must not fail if the loop never runs.
func.func @varying_and_fallible_stay(%x: !fl.tensor<[4], f32>, %rows: !fl.tensor<[n, 4], f32>, %places: !fl.tensor<[4], i64>) -> !fl.tensor<[4], f32> {
  %y = fl.loop %x counter=i limit=n carried=1 : !fl.tensor<[4], f32> {
  ^bb0(%total: !fl.tensor<[4], f32>):
    %row = fl.view %rows index=[i, d0] : !fl.tensor<[4], f32>
    %chosen = fl.gather %x, %places : !fl.tensor<[4], f32>
    %term = fl.map %row, %chosen fn=mul : !fl.tensor<[4], f32>
    %next = fl.map %total, %term fn=add : !fl.tensor<[4], f32>
    fl.yield %next
  }
  func.return %y : !fl.tensor<[4], f32>
}
// CHECK-LABEL: @varying_and_fallible_stay
// CHECK-NEXT:    %y = fl.loop %x
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      %row = fl.view
// CHECK-NEXT:      %chosen = fl.gather
