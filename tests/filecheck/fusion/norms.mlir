// RUN: fuseline-opt --arch x86-64-v3 -p default %s | filecheck %s

// LayerNorm, with the variance as the mean of (x - mean)^2
func.func @two_passes(%x: !fl.tensor<[n, 100], f32>) -> !fl.tensor<[n, 100], f32> {
  %hundred = fl.constant [100.0] : !fl.tensor<[], f32>
  %count = fl.view %hundred index=[] : !fl.tensor<[n], f32>
  %total = fl.reduce %x combine=add : !fl.tensor<[n], f32>
  %mean = fl.map %total, %count fn=div : !fl.tensor<[n], f32>
  %means = fl.view %mean index=[d0] : !fl.tensor<[n, 100], f32>
  %centred = fl.map %x, %means fn=sub : !fl.tensor<[n, 100], f32>
  %squares = fl.map %centred, %centred fn=mul : !fl.tensor<[n, 100], f32>
  %spread = fl.reduce %squares combine=add : !fl.tensor<[n], f32>
  %variance = fl.map %spread, %count fn=div : !fl.tensor<[n], f32>
  %deviation = fl.map %variance fn=sqrt : !fl.tensor<[n], f32>
  %deviations = fl.view %deviation index=[d0] : !fl.tensor<[n, 100], f32>
  %y = fl.map %centred, %deviations fn=div : !fl.tensor<[n, 100], f32>
  func.return %y : !fl.tensor<[n, 100], f32>
}
// CHECK-LABEL: @two_passes
// CHECK-NEXT:    %[[Y:.*]] = fl.kernel %x rows=n
// CHECK-NOT:     fl.kernel
// CHECK:         func.return %[[Y]]

// LayerNorm, with the variance as mean(x^2) - mean^2
func.func @moments(%x: !fl.tensor<[n, 100], f32>) -> !fl.tensor<[n, 100], f32> {
  %hundred = fl.constant [100.0] : !fl.tensor<[], f32>
  %count = fl.view %hundred index=[] : !fl.tensor<[n], f32>
  %total = fl.reduce %x combine=add : !fl.tensor<[n], f32>
  %mean = fl.map %total, %count fn=div : !fl.tensor<[n], f32>
  %squares = fl.map %x, %x fn=mul : !fl.tensor<[n, 100], f32>
  %energy = fl.reduce %squares combine=add : !fl.tensor<[n], f32>
  %power = fl.map %energy, %count fn=div : !fl.tensor<[n], f32>
  %square = fl.map %mean, %mean fn=mul : !fl.tensor<[n], f32>
  %variance = fl.map %power, %square fn=sub : !fl.tensor<[n], f32>
  %deviation = fl.map %variance fn=sqrt : !fl.tensor<[n], f32>
  %deviations = fl.view %deviation index=[d0] : !fl.tensor<[n, 100], f32>
  %means = fl.view %mean index=[d0] : !fl.tensor<[n, 100], f32>
  %centred = fl.map %x, %means fn=sub : !fl.tensor<[n, 100], f32>
  %y = fl.map %centred, %deviations fn=div : !fl.tensor<[n, 100], f32>
  func.return %y : !fl.tensor<[n, 100], f32>
}
// CHECK-LABEL: @moments
// CHECK-NEXT:    %[[Y:.*]] = fl.kernel %x rows=n
// CHECK-NOT:     fl.kernel
// CHECK:         func.return %[[Y]]

// RMSNorm, multiplying by a reciprocal
func.func @root_mean_square(%x: !fl.tensor<[n, 100], f32>) -> !fl.tensor<[n, 100], f32> {
  %hundred = fl.constant [100.0] : !fl.tensor<[], f32>
  %count = fl.view %hundred index=[] : !fl.tensor<[n], f32>
  %squares = fl.map %x, %x fn=mul : !fl.tensor<[n, 100], f32>
  %energy = fl.reduce %squares combine=add : !fl.tensor<[n], f32>
  %inverse = fl.map %count, %energy fn=div : !fl.tensor<[n], f32>
  %factor = fl.map %inverse fn=sqrt : !fl.tensor<[n], f32>
  %factors = fl.view %factor index=[d0] : !fl.tensor<[n, 100], f32>
  %y = fl.map %x, %factors fn=mul : !fl.tensor<[n, 100], f32>
  func.return %y : !fl.tensor<[n, 100], f32>
}
// CHECK-LABEL: @root_mean_square
// CHECK-NEXT:    %[[Y:.*]] = fl.kernel %x rows=n
// CHECK-NOT:     fl.kernel
// CHECK:         func.return %[[Y]]
