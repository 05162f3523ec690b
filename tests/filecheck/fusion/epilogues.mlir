// RUN: fuseline-opt --arch x86-64-v3 -p default %s | filecheck %s
// RUN: fuseline-opt --arch x86-64-v4 -p default %s | filecheck %s
// RUN: fuseline-opt --arch neoverse-n1 -p default %s | filecheck %s

// The bias, the activation and the residual are applied to the product before its one store.

func.func @gemm(%x: !fl.tensor<[n, 32], f32>, %bias: !fl.tensor<[32], f32>) -> !fl.tensor<[n, 32], f32> {
  %one = fl.constant [0.5] : !fl.tensor<[], f32>
  %w = fl.view %one index=[] : !fl.tensor<[32, 32], f32>
  %product = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[n, 32], f32>
  %biases = fl.view %bias index=[d1] : !fl.tensor<[n, 32], f32>
  %biased = fl.map %product, %biases fn=add : !fl.tensor<[n, 32], f32>
  %active = fl.map %biased fn=tanh : !fl.tensor<[n, 32], f32>
  %y = fl.map %active, %x fn=add : !fl.tensor<[n, 32], f32>
  func.return %y : !fl.tensor<[n, 32], f32>
}
// CHECK-LABEL: @gemm
// CHECK-NOT:       fl.store
// CHECK:           fl.gemm
// CHECK-NOT:       fl.store
// CHECK:           fn=add
// CHECK-NOT:       fl.store
// CHECK:           fn=tanh
// CHECK-NOT:       fl.store
// CHECK:           fn=add
// CHECK-NEXT:      fl.store
// CHECK-NEXT:      fl.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return

func.func @conv(%x: !fl.tensor<[n, 14, 14, 32], f32>, %bias: !fl.tensor<[32], f32>) -> !fl.tensor<[n, 14, 14, 32], f32> {
  %one = fl.constant [0.5] : !fl.tensor<[], f32>
  %w = fl.view %one index=[] : !fl.tensor<[3, 3, 32, 32], f32>
  %product = fl.conv %x, %w strides=[1, 1] dilations=[1, 1] before=[1, 1] groups=1 : !fl.tensor<[n, 14, 14, 32], f32>
  %biases = fl.view %bias index=[d3] : !fl.tensor<[n, 14, 14, 32], f32>
  %biased = fl.map %product, %biases fn=add : !fl.tensor<[n, 14, 14, 32], f32>
  %active = fl.map %biased fn=tanh : !fl.tensor<[n, 14, 14, 32], f32>
  %y = fl.map %active, %x fn=add : !fl.tensor<[n, 14, 14, 32], f32>
  func.return %y : !fl.tensor<[n, 14, 14, 32], f32>
}
// CHECK-LABEL: @conv
// CHECK-NOT:       fl.store
// CHECK:           fl.gemm
// CHECK-NOT:       fl.store
// CHECK:           fn=add
// CHECK-NOT:       fl.store
// CHECK:           fn=tanh
// CHECK-NOT:       fl.store
// CHECK:           fn=add
// CHECK-NEXT:      fl.store
// CHECK-NEXT:      fl.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return

func.func @depthwise(%x: !fl.tensor<[n, 14, 14, 32], f32>, %bias: !fl.tensor<[32], f32>) -> !fl.tensor<[n, 14, 14, 32], f32> {
  %one = fl.constant [0.5] : !fl.tensor<[], f32>
  %w = fl.view %one index=[] : !fl.tensor<[3, 3, 1, 32], f32>
  %product = fl.conv %x, %w strides=[1, 1] dilations=[1, 1] before=[1, 1] groups=32 : !fl.tensor<[n, 14, 14, 32], f32>
  %biases = fl.view %bias index=[d3] : !fl.tensor<[n, 14, 14, 32], f32>
  %biased = fl.map %product, %biases fn=add : !fl.tensor<[n, 14, 14, 32], f32>
  %active = fl.map %biased fn=tanh : !fl.tensor<[n, 14, 14, 32], f32>
  %y = fl.map %active, %x fn=add : !fl.tensor<[n, 14, 14, 32], f32>
  func.return %y : !fl.tensor<[n, 14, 14, 32], f32>
}
// CHECK-LABEL: @depthwise
// CHECK-NOT:       fl.store
// CHECK:           fl.reduce
// CHECK-NOT:       fl.store
// CHECK:           fn=add
// CHECK-NOT:       fl.store
// CHECK:           fn=tanh
// CHECK-NOT:       fl.store
// CHECK:           fn=add
// CHECK-NEXT:      fl.store
// CHECK-NEXT:      fl.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return
