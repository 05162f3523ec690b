// RUN: fuseline-opt -p dce %s | filecheck %s

func.func @unused_chain(%x: !fl.tensor<[n], f32>) -> !fl.tensor<[n], f32> {
  %unused = fl.map %x fn=exp : !fl.tensor<[n], f32>
  %total = fl.reduce %unused combine=add : !fl.tensor<[], f32>
  %y = fl.map %x fn=neg : !fl.tensor<[n], f32>
  func.return %y : !fl.tensor<[n], f32>
}
// CHECK-LABEL: @unused_chain
// CHECK-NEXT:    %y = fl.map %x fn=neg
// CHECK-NEXT:    func.return %y

// A check has no result, but it can fail the run.
func.func @check_stays(%x: !fl.tensor<[n], f32>) -> !fl.tensor<[n], f32> {
  fl.check nonnegative=[n - 3] message="too short"
  func.return %x : !fl.tensor<[n], f32>
}
// CHECK-LABEL: @check_stays
// CHECK-NEXT:    fl.check nonnegative=[n - 3]
