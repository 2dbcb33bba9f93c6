// A small tree's rows, by a byte each that has the number of its node. See devices/cpu/labels.py.
#include <numeric>

#include "descent.h"
#include "nodes.h"
#include "set_places.h"
#include "steps.h"

namespace {

constexpr i64 N_LABELS = 256, RUN_ROWS = 8192;  // of a run, whose labels stay in the L1 cache

i64 run_rows() { return std::min(RUN_ROWS, grain()); }

u8 label_of(i64 node) {
  require(0 <= node && node < N_LABELS - 1);  // the last is of rows outside the tree
  return u8(node);
}

#ifdef __x86_64__
// Lists 32 rows at a time from `row` on, and moves that and `end`.
FOR_AVX2 void list_thirty_twos(const u8* labels, i64& row, i64 stop, const LabelSet& wanted,
                               u32*& end) {
  const auto half = reinterpret_cast<const __m128i*>(wanted.bits);
  const __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128(half)),
                high = _mm256_broadcastsi128_si256(_mm_loadu_si128(half + 1));
  const __m256i powers = _mm256_set1_epi64x(0x8040201008040201ll), nibble = _mm256_set1_epi8(15);
  __m256i top = _mm256_set1_epi32(i32(row));
  u32* next = end;
  i64 i = row;
  for (; i + 32 <= stop; i += 32) {
    const __m256i own = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(labels + i));
    const __m256i byte = _mm256_srli_epi16(own, 3) & nibble;
    const __m256i bits =
        _mm256_blendv_epi8(_mm256_shuffle_epi8(low, byte), _mm256_shuffle_epi8(high, byte), own);
    const __m256i bit = _mm256_shuffle_epi8(powers, own & nibble);
    u32 found = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bits & bit, bit));
    for (int k = 0; k < 4; ++k, found >>= 8) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(next),
                          _mm256_add_epi32(top, set_places(u8(found))));
      next += __builtin_popcount(u8(found)), top = _mm256_add_epi32(top, _mm256_set1_epi32(8));
    }
  }
  row = i, end = next;
}
#endif

void add_by_label(Threads threads, Array<const u8> labels, Array<const i64> leaves,
                  Array<const double> values, Array<double> margins) {
  require(values.size() == leaves.size() && margins.size() == labels.size());
  double addends[N_LABELS];
  std::fill_n(addends, N_LABELS, -0.0);  // which changes nothing, not even a zero's sign
  for (i64 slot = 0; slot < leaves.size(); ++slot) {
    if (leaves[slot] != NO_NODE) addends[label_of(leaves[slot])] = values[slot];
  }
  threads.spread_from_home(labels.size(), grain(), [&](i64 start, i64 stop, i64) {
    const u8* own = labels.data;
    double* sums = margins.data;
#pragma GCC unroll 4
    for (i64 row = start; row < stop; ++row) sums[row] += addends[own[row]];
  });
}

// Adds each row's pair to that of its label.
void sum_by_label(Threads threads, Array<const u8> labels, Array<const i64, 2> pairs,
                  Array<i64, 2> sums) {
  require(pairs.has_shape(labels.size(), 2) && sums.has_shape(N_LABELS, 2));
  threads.spread(labels.size(), 4 * grain(), [&](i64 start, i64 stop, i64) {
    Pair own[N_LABELS] = {};
    const Pair* amounts = reinterpret_cast<const Pair*>(pairs.data);
    for (i64 row = start; row < stop; ++row) own[labels[row]] += amounts[row];
    for (i64 i = 0; i < 2 * N_LABELS; ++i) {
      __atomic_fetch_add(sums.data + i, own[i / 2][i % 2], __ATOMIC_RELAXED);
    }
  });
}

}  // namespace

void relabel_rows(Threads threads, Array<const u8, 2> by_feature, BinLayout layout, NodeTable table,
                  Array<const i64> nodes, Array<u8> labels) {
  layout.check();
  const i64 n_features = layout.n_features();
  require(by_feature.has_shape(n_features, labels.size()));
  std::vector<LaneSplit<u8>> splits;
  for (i64 number : nodes) {
    if (number == NO_NODE || table[number][LEFT_CHILD] <= UNUSED) continue;
    const i64* node = table[number];
    require(0 <= node[FEATURE] && node[FEATURE] < n_features);
    require(layout.kinds[node[FEATURE]] == NUMERIC);
    const BinRoute route(node, table.first_mask(), n_features, layout.kinds.data,
                         layout.cell_starts.data, layout.zero_bins.data, layout.member_starts.data);
    const u8 left = label_of(node[LEFT_CHILD] + 1) - 1;
    splits.push_back(LaneSplit<u8>::of(by_feature[route.feature].data, u8(route.last_left),
                                       route.also_left<u8>(), label_of(number), left));
  }
  threads.spread_from_home(labels.size(), 4 * grain(), [&](i64 start, i64 stop, i64) {
    descend(splits.data(), i64(splits.size()), start, stop - start, labels.data + start);
  });
}

u32* list_wanted(const u8* labels, i64 start, i64 stop, const LabelSet& wanted, u32* rows) {
#ifdef __x86_64__
  if (instruction_set() >= AVX2) list_thirty_twos(labels, start, stop, wanted, rows);
#endif
  for (; start < stop; ++start) *rows = u32(start), rows += wanted.has(labels[start]);
  return rows;
}

void list_rows(Threads threads, Array<const u8> labels, Array<const i64> nodes, Partition rows) {
  require(labels.size() == rows.n_rows());
  std::vector<u8> wanted;
  for (i64 node : nodes) {
    if (node != NO_NODE) wanted.push_back(label_of(node));
  }
  const i64 height = run_rows(), n_runs = (labels.size() + height - 1) / height;
  const i64 n_wanted = i64(wanted.size());
  std::vector<i64> starts(n_wanted * n_runs + 1);
  threads.spread(labels.size(), height, [&](i64 start, i64 stop, i64) {
    for (i64 k = 0; k < n_wanted; ++k) {
      starts[k * n_runs + start / height + 1] =
          vectorised([size = stop - start, own = labels.data + start, label = wanted[k]] {
            u8 counts[64] = {};  // which a run is too short to overflow
            i64 i = 0;
            for (; i + 64 <= size; i += 64) {
#pragma GCC unroll 1
              for (int lane = 0; lane < 64; ++lane) counts[lane] += own[i + lane] == label;
            }
            return std::accumulate(counts, counts + 64, 0) + std::count(own + i, own + size, label);
          });
    }
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  require(starts.back() <= labels.size());
  for (i64 k = 0; k < n_wanted; ++k) {
    i64* range = rows.range_at(wanted[k]);
    range[0] = starts[k * n_runs], range[1] = starts[(k + 1) * n_runs];
  }
  threads.spread(labels.size(), height, [&](i64 start, i64 stop, i64) {
    for (i64 k = 0; k < n_wanted; ++k) {
      const i64* at = &starts[k * n_runs + start / height];
      if (at[0] == at[1]) continue;
      LabelSet only;
      u32 listed[RUN_ROWS];
      only.add(wanted[k]);
      std::copy(listed, list_wanted(labels.data, start, stop, only, listed),
                rows.rows.data + at[0]);
    }
  });
}

EXPORT(relabel_rows)
EXPORT(add_by_label)
EXPORT(sum_by_label)
