// RUN: fuseline-opt -p plan-arena %s | filecheck %s

// Each buffer here takes 64*n bytes. An offset of -1 is the caller's output.

// The second kernel reads each element just before it overwrites it.
func.func @in_place(%x: !fl.tensor<[n, 16], f32>) -> !fl.tensor<[n, 16], f32> {
  %first = fl.kernel %x rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a fn=exp : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  %second = fl.kernel %first rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a fn=neg : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  %y = fl.kernel %second rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a fn=exp : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  func.return %y : !fl.tensor<[n, 16], f32>
}
// CHECK-LABEL: @in_place
// CHECK-SAME:  fl.arena = #fl.dim<64*n>
// CHECK:         %first = fl.kernel %x rows=n offsets=[0]
// CHECK:         %second = fl.kernel %first rows=n offsets=[0]
// CHECK:         %y = fl.kernel %second rows=n offsets=[-1]

// A reversal would overwrite what it has yet to read. The third buffer can take the first one's place.
func.func @other_index(%x: !fl.tensor<[n, 16], f32>) -> !fl.tensor<[n, 16], f32> {
  %first = fl.kernel %x rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a fn=exp : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  %second = fl.kernel %first rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.view %a index=[d0, 15 - d1] : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  %third = fl.kernel %second rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.view %a index=[d0, 15 - d1] : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  %y = fl.kernel %third rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a fn=exp : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  func.return %y : !fl.tensor<[n, 16], f32>
}
// CHECK-LABEL: @other_index
// CHECK-SAME:  fl.arena = #fl.dim<128*n>
// CHECK:         %first = fl.kernel %x rows=n offsets=[0]
// CHECK:         %second = fl.kernel %first rows=n offsets=[64*n]
// CHECK:         %third = fl.kernel %second rows=n offsets=[0]

func.func @needed_later(%x: !fl.tensor<[n, 16], f32>) -> !fl.tensor<[n, 16], f32> {
  %first = fl.kernel %x rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a fn=exp : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  %second = fl.kernel %first rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a fn=neg : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  %y = fl.kernel %first, %second rows=n : !fl.tensor<[n, 16], f32> {
  ^bb0(%a: !fl.tensor<[n, 16], f32>, %b: !fl.tensor<[n, 16], f32>):
    %value = fl.map %a, %b fn=add : !fl.tensor<[n, 16], f32>
    %stored = fl.store %value : !fl.tensor<[n, 16], f32>
    fl.yield %stored
  }
  func.return %y : !fl.tensor<[n, 16], f32>
}
// CHECK-LABEL: @needed_later
// CHECK-SAME:  fl.arena = #fl.dim<128*n>
// CHECK:         %first = fl.kernel %x rows=n offsets=[0]
// CHECK:         %second = fl.kernel %first rows=n offsets=[64*n]

// A value that never leaves its kernel needs one tile for each worker, however many rows there are.
func.func @scratch(%x: !fl.tensor<[4096, 16], f32>) -> !fl.tensor<[4096, 16], f32> {
  %y = fl.kernel %x rows=4096 tile=[4, 1] : !fl.tensor<[4096, 16], f32> {
  ^bb0(%a: !fl.tensor<[4096, 16], f32>):
    %value = fl.map %a fn=exp : !fl.tensor<[4096, 16], f32>
    %inner = fl.store %value : !fl.tensor<[4096, 16], f32>
    %reversed = fl.view %inner index=[d0, 15 - d1] : !fl.tensor<[4096, 16], f32>
    %stored = fl.store %reversed : !fl.tensor<[4096, 16], f32>
    fl.yield %stored
  }
  func.return %y : !fl.tensor<[4096, 16], f32>
}
// CHECK-LABEL: @scratch
// CHECK-SAME:  fl.arena = #fl.dim<256*min(threads, 1024)>
// CHECK:         fl.kernel %x rows=4096 tile=[4, 1] scratch=[0, 256] offsets=[-1]
// CHECK:           %inner = fl.store %value offset=0

// A buffer of late size gets a slot, from -2 down, even if it is an output. What a loop carries needs a spare,
// and its body writes to whichever of the two is free.
func.func @late_and_carried(%size: !fl.tensor<[], i64>, %x: !fl.tensor<[16], f32>) -> (!fl.tensor<[_n], f32>, !fl.tensor<[16], f32>) {
  fl.bind %size binds=[_n]
  %late = fl.empty : !fl.tensor<[_n], f32>
  %y = fl.loop %x counter=_i limit=_n carried=1 : !fl.tensor<[16], f32> {
  ^bb0(%state: !fl.tensor<[16], f32>):
    %next = fl.kernel %state rows=1 : !fl.tensor<[16], f32> {
    ^bb1(%a: !fl.tensor<[16], f32>):
      %value = fl.map %a fn=exp : !fl.tensor<[16], f32>
      %stored = fl.store %value : !fl.tensor<[16], f32>
      fl.yield %stored
    }
    fl.yield %next
  }
  func.return %late, %y : !fl.tensor<[_n], f32>, !fl.tensor<[16], f32>
}
// CHECK-LABEL: @late_and_carried
// CHECK-SAME:    fl.arena = #fl.dim<64>
// CHECK:         %late = fl.empty offsets=[-2]
// CHECK-NEXT:    fl.loop {{.*}} spares=[0] offsets=[-1]
// CHECK:           %next = fl.kernel %state rows=1 offsets=[-1]
