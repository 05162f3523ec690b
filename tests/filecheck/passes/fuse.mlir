// RUN: fuseline-opt -p fuse %s | filecheck %s

// Each row needs only its own sum, so the sums never leave the kernel.
func.func @own_row(%x: !fl.tensor<[n, 64], f32>) -> !fl.tensor<[n, 64], f32> {
  %sum = fl.reduce %x combine=add : !fl.tensor<[n], f32>
  %sums = fl.store %sum : !fl.tensor<[n], f32>
  %wide = fl.view %sums index=[d0] : !fl.tensor<[n, 64], f32>
  %share = fl.map %x, %wide fn=div : !fl.tensor<[n, 64], f32>
  %y = fl.store %share : !fl.tensor<[n, 64], f32>
  func.return %y : !fl.tensor<[n, 64], f32>
}
// CHECK-LABEL: @own_row
// CHECK-NEXT:    %[[Y:.*]] = fl.kernel %x rows=n : !fl.tensor<[n, 64], f32> {
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      fl.reduce
// CHECK-NEXT:      fl.store
// CHECK-NEXT:      fl.view
// CHECK-NEXT:      fl.map
// CHECK-NEXT:      %[[SHARES:.*]] = fl.store
// CHECK-NEXT:      fl.yield %[[SHARES]]
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return %[[Y]]

// Here each row needs the sums of all rows.
func.func @other_rows_stay_apart(%x: !fl.tensor<[n, n], f32>) -> !fl.tensor<[n, n], f32> {
  %sum = fl.reduce %x combine=add : !fl.tensor<[n], f32>
  %sums = fl.store %sum : !fl.tensor<[n], f32>
  %wide = fl.view %sums index=[d1] : !fl.tensor<[n, n], f32>
  %share = fl.map %x, %wide fn=div : !fl.tensor<[n, n], f32>
  %y = fl.store %share : !fl.tensor<[n, n], f32>
  func.return %y : !fl.tensor<[n, n], f32>
}
// CHECK-LABEL: @other_rows_stay_apart
// CHECK-NEXT:    %[[SUMS:.*]] = fl.kernel %x rows=n : !fl.tensor<[n], f32> {
// CHECK:         fl.kernel %[[SUMS]], %x

func.func @intermediate_needed_outside(%x: !fl.tensor<[n, 64], f32>) -> (!fl.tensor<[n], f32>, !fl.tensor<[n, 64], f32>) {
  %sum = fl.reduce %x combine=add : !fl.tensor<[n], f32>
  %sums = fl.store %sum : !fl.tensor<[n], f32>
  %wide = fl.view %sums index=[d0] : !fl.tensor<[n, 64], f32>
  %share = fl.map %x, %wide fn=div : !fl.tensor<[n, 64], f32>
  %y = fl.store %share : !fl.tensor<[n, 64], f32>
  func.return %sums, %y : !fl.tensor<[n], f32>, !fl.tensor<[n, 64], f32>
}
// CHECK-LABEL: @intermediate_needed_outside
// CHECK-NEXT:    fl.kernel %x rows=n : !fl.tensor<[n], f32>, !fl.tensor<[n, 64], f32> {
// CHECK-NOT:     fl.kernel
// CHECK:         func.return
