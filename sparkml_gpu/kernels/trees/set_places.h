// Turns bits into a list with AVX2, which has no instruction for that.
#pragma once
#ifdef __x86_64__
#include <immintrin.h>

#include <array>

#include "core/simd.h"

// For eight flags, the places of those that are set, a byte each.
inline constexpr auto SET_PLACES = [] {
  std::array<u64, 256> places = {};
  for (int flags = 0; flags < 256; ++flags) {
    for (int place = 7; place >= 0; --place) {
      if (flags >> place & 1) places[flags] = places[flags] << 8 | place;
    }
  }
  return places;
}();

// The same in 32 bits each.
FOR_AVX2 inline __m256i set_places(u8 flags) {
  return _mm256_cvtepu8_epi32(
      _mm_loadl_epi64(reinterpret_cast<const __m128i*>(&SET_PLACES[flags])));
}
#endif
