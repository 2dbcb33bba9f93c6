// Bins float32 values sixteen at a time, with each level of a search tree in AVX-512's registers.
#pragma once
#ifdef __x86_64__
#include <immintrin.h>

#include "views.h"

namespace {

class FloatBinner {
 public:
  static constexpr i64 SIDE = 16;  // of a square of rows by features

  static bool suits(const BinLayout& layout, i64 n_rows) {
    if (instruction_set() != AVX512 || n_rows < N_NODES) return false;  // too few to pay for trees
    for (i64 feature = 0; feature < layout.n_features(); ++feature) {
      const i64 n_cuts = layout.n_codes(feature);
      if (layout.kinds[feature] == CATEGORICAL || n_cuts < 0 || n_cuts >= N_NODES) return false;
    }
    return true;
  }

  FOR_AVX512 explicit FloatBinner(const BinLayout& layout) : trees_(layout.n_features()) {
    for (i64 feature = 0; feature < layout.n_features(); ++feature) {
      const double* cuts = layout.table.data + layout.table_starts[feature];
      Tree& tree = trees_[feature];
      tree.missing = i32(layout.n_cells(feature) - 1);
      for (i64 node = 1, step = N_NODES; step > 1; step /= 2) {
        for (i64 cut = step / 2 - 1; cut < N_NODES - 1; cut += step) {
          tree.nodes[node++] = cut < layout.n_codes(feature) ? rounded_down(cuts[cut]) : INFINITY;
        }
      }
    }
  }

  // `height` is a multiple of SIDE.
  FOR_AVX512 void bin(const float* values, i64 height, const DenseBins<u8>& bins, i64 top) const {
    const i64 n_features = i64(trees_.size()), row_size = bins.by_row.shape[1];
    for (i64 edge = 0; edge < n_features; edge += SIDE) {
      const i64 width = std::min(SIDE, n_features - edge);
      const __mmask16 present = __mmask16((1u << width) - 1);
      for (i64 first = 0; first < height; first += SIDE) {
        __m512i square[SIDE];
        for (i64 i = 0; i < SIDE; ++i) {
          const i64 later = std::min(first + i + SIDE, height - 1);
          __builtin_prefetch(values + later * n_features + edge + width - 1);
          square[i] = _mm512_maskz_loadu_epi32(present, values + (first + i) * n_features + edge);
        }
        turn(square);
        for (i64 k = 0; k < width; ++k) {
          square[k] = trees_[edge + k].search(_mm512_castsi512_ps(square[k]));
          store(bins.by_feature[edge + k].data + top + first, ALL, square[k]);
        }
        if (!row_size) continue;
        turn(square);
        for (i64 i = 0; i < SIDE; ++i) {
          store(bins.by_row.data + (top + first + i) * row_size + edge, present, square[i]);
        }
      }
    }
  }

 private:
  static constexpr i64 N_NODES = 256;
  static constexpr __mmask16 ALL = 0xFFFF;

  // Node n has the children 2n and 2n + 1, and the root is 1.
  struct Tree {
    alignas(64) float nodes[N_NODES];
    i32 missing;

    FOR_AVX512 FORMULA __m512i search(__m512 values) const {
      __m512i node = _mm512_set1_epi32(1);
      for (int level = 0; level < 5; ++level) descend(node, among<32>(0, node), values);
      descend(node, among<32>(32, node), values);
      descend(node, among<64>(64, node), values);
      descend(node, among<128>(128, node), values);
      const __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
      return _mm512_mask_set1_epi32(node, is_nan, missing);  // the low byte of a leaf is its bin
    }

    // The cuts of nodes that lie among the COUNT from `first` on.
    template <int COUNT>
    FOR_AVX512 FORMULA __m512 among(int first, __m512i node) const {
      if constexpr (COUNT == 32) {
        return _mm512_permutex2var_ps(_mm512_load_ps(nodes + first), node,
                                      _mm512_load_ps(nodes + first + 16));
      } else {
        const __mmask16 is_high = _mm512_test_epi32_mask(node, _mm512_set1_epi32(COUNT / 2));
        return _mm512_mask_blend_ps(is_high, among<COUNT / 2>(first, node),
                                    among<COUNT / 2>(first + COUNT / 2, node));
      }
    }
  };

  std::vector<Tree> trees_;

  // A float is above this exactly if it is above the cut.
  FOR_AVX512 static FORMULA float rounded_down(double cut) {
    return _mm_cvtss_f32(_mm_cvt_roundsd_ss(_mm_setzero_ps(), _mm_set_sd(cut),
                                            _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC));
  }

  FOR_AVX512 static FORMULA void descend(__m512i& node, __m512 cuts, __m512 values) {
    const __m512i left = _mm512_add_epi32(node, node);
    const __mmask16 is_above = _mm512_cmp_ps_mask(cuts, values, _CMP_LT_OQ);
    node = _mm512_mask_add_epi32(left, is_above, left, _mm512_set1_epi32(1));
  }

  FOR_AVX512 static FORMULA void store(u8* bins, __mmask16 wanted, __m512i found) {
    _mm_mask_storeu_epi8(bins, wanted, _mm512_maskz_cvtepi32_epi8(ALL, found));
  }

  // Four perfect shuffles transpose a square.
  FOR_AVX512 static FORMULA void turn(__m512i* square) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(SIDE / 2));
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) {
      __m512i next[SIDE];
#pragma GCC unroll 8
      for (int i = 0; i < SIDE / 2; ++i) {
        next[2 * i] = _mm512_permutex2var_epi32(square[i], low, square[i + SIDE / 2]);
        next[2 * i + 1] = _mm512_permutex2var_epi32(square[i], high, square[i + SIDE / 2]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < SIDE; ++i) square[i] = next[i];
    }
  }
};

}  // namespace
#endif
