// Vector instructions, chosen at run time. Results never depend on the choice: the compiler may
// neither reorder nor fuse floating-point operations.
#pragma once
#include <type_traits>

#include "types.h"

enum InstructionSet { BASELINE, AVX2, AVX512 };  // the first is SSE2, or NEON on aarch64

InstructionSet instruction_set();

template <int VALUE>
using Constant = std::integral_constant<int, VALUE>;

#ifdef __x86_64__
#define FOR_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt,lzcnt")))
#define FOR_AVX512 \
  __attribute__((target("avx2,bmi,bmi2,popcnt,lzcnt,avx512f,avx512vl,avx512bw,avx512dq")))

template <typename Loop>
FOR_AVX2 __attribute__((flatten)) auto with_avx2(const Loop& loop) {
  return Loop(loop)();
}

template <typename Loop>
FOR_AVX512 __attribute__((flatten)) auto with_avx512(const Loop& loop) {
  return Loop(loop)();
}
#endif

// Calls `loop`, which is compiled for each instruction set with all that it calls: keep it small.
// It is copied first, and should capture numbers by value, or any store might change them.
// A loop that waits for memory gains nothing from the widest, and builds sooner without.
template <InstructionSet WIDEST = AVX512, typename Loop>
auto vectorised(const Loop& loop) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)  // whose checks keep every copy scalar
  if constexpr (WIDEST == AVX512) {
    if (instruction_set() == AVX512) return with_avx512(loop);
  }
  if (instruction_set() >= AVX2) return with_avx2(loop);
#endif
  return Loop(loop)();
}

// The same for a loop with vector types of its own, which gets their best size as a constant.
template <typename Loop>
void with_vector_bytes(const Loop& loop) {
#ifdef __x86_64__
  if (instruction_set() == AVX512) return with_avx512([=] { loop(Constant<64>()); });
  if (instruction_set() == AVX2) return with_avx2([=] { loop(Constant<32>()); });
#endif
  loop(Constant<16>());
}
