// RUN: fuseline-opt --arch x86-64-v3 -t llvm %s | filecheck %s --check-prefix LLVM
// RUN: fuseline-opt --arch x86-64-v3 -t asm %s | filecheck %s --check-prefix AVX2
// RUN: fuseline-opt --arch x86-64-v4 -p default -t asm %s | filecheck %s --check-prefix AVX512
// RUN: fuseline-opt --arch neoverse-n1 -t asm %s | filecheck %s --check-prefix NEON

// Printed IR remembers its target.
// RUN: fuseline-opt --arch neoverse-n1 -p default %s | fuseline-opt -t asm | filecheck %s --check-prefix NEON

func.func @main(%x: !fl.tensor<[n, 64], f32>, %w: !fl.tensor<[64, 64], f32>) -> !fl.tensor<[n, 64], f32> {
  %y = fl.contract %x, %w lhs_axes=[0, 2] rhs_axes=[2, 1] : !fl.tensor<[n, 64], f32>
  func.return %y : !fl.tensor<[n, 64], f32>
}
// LLVM:   target triple = "x86_64
// LLVM:   define {{.*}}fuseline_run
// LLVM:   <8 x float>
// AVX2:   vfmadd{{[0-9]+}}ps {{.*}}%ymm
// AVX512: vfmadd{{[0-9]+}}ps {{.*}}%zmm
// NEON:   fmla v{{[0-9]+}}.4s, v{{[0-9]+}}.4s
