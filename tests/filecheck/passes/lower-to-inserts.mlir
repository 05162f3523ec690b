// RUN: fuseline-opt -p lower-to-inserts %s | filecheck %s

func.func @concat(%a: !fl.tensor<[2, n], f32>, %b: !fl.tensor<[2, 3], f32>) -> !fl.tensor<[2, n + 3], f32> {
  %y = fl.concat %a, %b axis=1 : !fl.tensor<[2, n + 3], f32>
  func.return %y : !fl.tensor<[2, n + 3], f32>
}
// CHECK-LABEL: @concat
// CHECK-NEXT:    %[[EMPTY:.*]] = fl.empty : !fl.tensor<[2, n + 3], f32>
// CHECK-NEXT:    %[[HALF:.*]] = fl.insert %a, %[[EMPTY]] corner=[0, 0]
// CHECK-NEXT:    %[[WHOLE:.*]] = fl.insert %b, %[[HALF]] corner=[0, n]
// CHECK-NEXT:    func.return %[[WHOLE]]

// A scatter writes into a copy, and never into the caller's input.
func.func @scatter(%x: !fl.tensor<[8], f32>, %updates: !fl.tensor<[2], f32>, %i: !fl.tensor<[2], i64>) -> !fl.tensor<[8], f32> {
  %y = fl.scatter %x, %updates, %i : !fl.tensor<[8], f32>
  func.return %y : !fl.tensor<[8], f32>
}
// CHECK-LABEL: @scatter
// CHECK-NEXT:    %[[COPY:.*]] = fl.store %x
// CHECK-NEXT:    fl.insert %updates, %[[COPY]], %i

// A pad is computed where it is read.
func.func @pad_stays(%x: !fl.tensor<[n], f32>, %fill: !fl.tensor<[], f32>) -> !fl.tensor<[n + 3], f32> {
  %y = fl.pad %x, %fill before=[0] : !fl.tensor<[n + 3], f32>
  func.return %y : !fl.tensor<[n + 3], f32>
}
// CHECK-LABEL: @pad_stays
// CHECK-NEXT:    %y = fl.pad %x, %fill
