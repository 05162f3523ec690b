// RUN: fuseline-opt -p push-slices,simplify-views %s | filecheck %s

// Only the first token is read, so only its row is multiplied.
func.func @first_token(%x: !fl.tensor<[128, 8], f32>, %w: !fl.tensor<[8, 4], f32>) -> !fl.tensor<[1, 4], f32> {
  %product = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[128, 4], f32>
  %active = fl.map %product fn=tanh : !fl.tensor<[128, 4], f32>
  %y = fl.view %active index=[0, d1] : !fl.tensor<[1, 4], f32>
  func.return %y : !fl.tensor<[1, 4], f32>
}
// CHECK-LABEL: @first_token
// CHECK-NEXT:    %[[ROW:.*]] = fl.view %x index=[0, d1] : !fl.tensor<[1, 8], f32>
// CHECK-NEXT:    %[[PRODUCT:.*]] = fl.contract %[[ROW]], %w {{.*}} : !fl.tensor<[1, 4], f32>
// CHECK-NEXT:    %[[Y:.*]] = fl.map %[[PRODUCT]] fn=tanh : !fl.tensor<[1, 4], f32>
// CHECK-NEXT:    func.return %[[Y]]

func.func @needed_whole_stays(%x: !fl.tensor<[128, 4], f32>) -> (!fl.tensor<[1, 4], f32>, !fl.tensor<[128, 4], f32>) {
  %active = fl.map %x fn=tanh : !fl.tensor<[128, 4], f32>
  %y = fl.view %active index=[0, d1] : !fl.tensor<[1, 4], f32>
  func.return %y, %active : !fl.tensor<[1, 4], f32>, !fl.tensor<[128, 4], f32>
}
// CHECK-LABEL: @needed_whole_stays
// CHECK-NEXT:    %active = fl.map %x fn=tanh : !fl.tensor<[128, 4], f32>
// CHECK-NEXT:    %y = fl.view %active

// An index out of range must fail the run, even where its element is not read.
func.func @gather_stays_whole(%x: !fl.tensor<[8], f32>, %i: !fl.tensor<[128], i64>) -> !fl.tensor<[1], f32> {
  %all = fl.gather %x, %i : !fl.tensor<[128], f32>
  %y = fl.view %all index=[0] : !fl.tensor<[1], f32>
  func.return %y : !fl.tensor<[1], f32>
}
// CHECK-LABEL: @gather_stays_whole
// CHECK-NEXT:    %[[ALL:.*]] = fl.gather %x, %i : !fl.tensor<[128], f32>
// CHECK-NEXT:    fl.store %[[ALL]]
