#include "core/simd.h"

#include <atomic>

#include "core/binding.h"

namespace {

InstructionSet best_supported() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return BASELINE;
  const bool has_avx512 = __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return has_avx512 ? AVX512 : AVX2;
#else
  return BASELINE;
#endif
}

std::atomic<InstructionSet> chosen{best_supported()};

// Returns the set that is used from now on: the best that this processor has, up to `highest`.
i64 limit_instructions(i64 highest) {
  return chosen = InstructionSet(std::clamp<i64>(highest, BASELINE, best_supported()));
}

i64 instructions() { return chosen; }

}  // namespace

InstructionSet instruction_set() { return chosen.load(std::memory_order_relaxed); }

EXPORT(instructions)
EXPORT(limit_instructions)
