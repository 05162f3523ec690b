// RUN: fuseline-opt --arch x86-64-v3 -p default %s | filecheck %s

// exp(x - max) / sum
func.func @shifted(%x: !fl.tensor<[n, 100], f32>) -> !fl.tensor<[n, 100], f32> {
  %top = fl.reduce %x combine=max : !fl.tensor<[n], f32>
  %tops = fl.view %top index=[d0] : !fl.tensor<[n, 100], f32>
  %shifted = fl.map %x, %tops fn=sub : !fl.tensor<[n, 100], f32>
  %e = fl.map %shifted fn=exp : !fl.tensor<[n, 100], f32>
  %total = fl.reduce %e combine=add : !fl.tensor<[n], f32>
  %totals = fl.view %total index=[d0] : !fl.tensor<[n, 100], f32>
  %y = fl.map %e, %totals fn=div : !fl.tensor<[n, 100], f32>
  func.return %y : !fl.tensor<[n, 100], f32>
}
// CHECK-LABEL: @shifted
// CHECK-NEXT:    %[[Y:.*]] = fl.kernel %x rows=n
// CHECK-NOT:     fl.kernel
// CHECK:         func.return %[[Y]]

// exp(x) / sum, with exp written twice
func.func @unshifted(%x: !fl.tensor<[n, 100], f32>) -> !fl.tensor<[n, 100], f32> {
  %e = fl.map %x fn=exp : !fl.tensor<[n, 100], f32>
  %total = fl.reduce %e combine=add : !fl.tensor<[n], f32>
  %totals = fl.view %total index=[d0] : !fl.tensor<[n, 100], f32>
  %again = fl.map %x fn=exp : !fl.tensor<[n, 100], f32>
  %y = fl.map %again, %totals fn=div : !fl.tensor<[n, 100], f32>
  func.return %y : !fl.tensor<[n, 100], f32>
}
// CHECK-LABEL: @unshifted
// CHECK-NEXT:    %[[Y:.*]] = fl.kernel %x rows=n
// CHECK-NOT:     fl.kernel
// CHECK:         func.return %[[Y]]

// exp(x - logsumexp(x))
func.func @logarithmic(%x: !fl.tensor<[n, 100], f32>) -> !fl.tensor<[n, 100], f32> {
  %top = fl.reduce %x combine=max : !fl.tensor<[n], f32>
  %tops = fl.view %top index=[d0] : !fl.tensor<[n, 100], f32>
  %shifted = fl.map %x, %tops fn=sub : !fl.tensor<[n, 100], f32>
  %e = fl.map %shifted fn=exp : !fl.tensor<[n, 100], f32>
  %total = fl.reduce %e combine=add : !fl.tensor<[n], f32>
  %log = fl.map %total fn=log : !fl.tensor<[n], f32>
  %level = fl.map %log, %top fn=add : !fl.tensor<[n], f32>
  %levels = fl.view %level index=[d0] : !fl.tensor<[n, 100], f32>
  %lowered = fl.map %x, %levels fn=sub : !fl.tensor<[n, 100], f32>
  %y = fl.map %lowered fn=exp : !fl.tensor<[n, 100], f32>
  func.return %y : !fl.tensor<[n, 100], f32>
}
// CHECK-LABEL: @logarithmic
// CHECK-NEXT:    %[[Y:.*]] = fl.kernel %x rows=n
// CHECK-NOT:     fl.kernel
// CHECK:         func.return %[[Y]]
