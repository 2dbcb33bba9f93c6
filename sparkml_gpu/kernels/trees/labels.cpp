// A small tree's rows, by a byte each that has the number of its node. See devices/cpu/labels.py.
#include <numeric>

#include "nodes.h"
#include "steps.h"
#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

constexpr i64 N_LABELS = 256, RUN_ROWS = 8192;  // of a run, whose labels stay in the L1 cache

i64 run_rows() { return std::min(RUN_ROWS, grain()); }

u8 label_of(i64 node) {
  require(0 <= node && node < N_LABELS - 1);  // the last is of rows outside the tree
  return u8(node);
}

#ifdef __x86_64__
// Lists 64 rows at a time, and returns how many it has looked at. Rather than guess wrong where a
// loop ends, it writes AT_ONCE places beyond the `end` that it moves.
template <int AT_ONCE>
FOR_AVX2 i64 list_sixty_fours(const u8* labels, i64 size, u8 label, u32 first, u32*& end) {
  const __m256i wanted = _mm256_set1_epi8(char(label));
  u32* next = end;
  i64 i = 0;
  for (; i + 64 <= size; i += 64) {
    const __m256i* own = reinterpret_cast<const __m256i*>(labels + i);
    const u32 low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(own), wanted));
    const u32 high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(own + 1), wanted));
    u64 found = u64(high) << 32 | low;
    u32 *place = next, top = first + u32(i);
    next += __builtin_popcountll(found);
    do {
#pragma GCC unroll 8
      for (int k = 0; k < AT_ONCE; ++k, found = _blsr_u64(found)) {
        u32 row = top + u32(_tzcnt_u64(found));
        asm("" : "+r"(row));  // packing these into a vector would take longer
        *place++ = row;
      }
    } while (found);
  }
  end = next;
  return i;
}
#endif

void list_run(const u8* labels, i64 size, u8 label, u32 first, i64 count, u32* rows) {
  if (count == size) return vectorised([=] { std::iota(rows, rows + size, first); });
  u32 listed[RUN_ROWS + 8], *end = listed;
  i64 i = 0;
#ifdef __x86_64__
  if (instruction_set() >= AVX2) {
    const auto list = count * 128 < size  ? list_sixty_fours<2>
                      : count * 32 < size ? list_sixty_fours<4>
                                          : list_sixty_fours<8>;
    i = list(labels, size, label, first, end);
  }
#endif
  for (; i < size; ++i) *end = first + u32(i), end += labels[i] == label;
  std::copy_n(listed, count, rows);
}

void add_by_label(Threads threads, Array<const u8> labels, Array<const i64> leaves,
                  Array<const double> values, Array<double> margins) {
  require(values.size() == leaves.size() && margins.size() == labels.size());
  double addends[N_LABELS];
  std::fill_n(addends, N_LABELS, -0.0);  // which changes nothing, not even a zero's sign
  for (i64 slot = 0; slot < leaves.size(); ++slot) {
    if (leaves[slot] != NO_NODE) addends[label_of(leaves[slot])] = values[slot];
  }
  threads.spread(labels.size(), grain(), [&](i64 start, i64 stop, i64) {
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
  struct Split {
    BinRoute route;
    u8 parent, left, right;
  };
  std::vector<Split> splits;
  for (i64 number : nodes) {
    if (number == NO_NODE || table[number][LEFT_CHILD] <= UNUSED) continue;
    const i64* node = table[number];
    require(0 <= node[FEATURE] && node[FEATURE] < n_features);
    require(layout.kinds[node[FEATURE]] == NUMERIC);
    const BinRoute route(node, table.first_mask(), n_features, layout.kinds.data,
                         layout.cell_starts.data, layout.zero_bins.data, layout.member_starts.data);
    const u8 left = label_of(node[LEFT_CHILD]);
    splits.push_back({route, label_of(number), left, label_of(left + 1)});
  }
  std::sort(splits.begin(), splits.end(),
            [](auto& a, auto& b) { return a.route.feature < b.route.feature; });
  threads.spread(labels.size(), 4 * grain(), [&](i64 start, i64 stop, i64) {
    for (const Split& split : splits) {
      vectorised([split, size = stop - start, own = labels.data + start,
                  bins = by_feature[split.route.feature].data + start] {
#pragma GCC ivdep
        for (i64 i = 0; i < size; ++i) {
          const u8 child = split.route.below_threshold(bins[i]) ? split.left : split.right;
          own[i] = own[i] == split.parent ? child : own[i];
        }
      });
    }
  });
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
      list_run(labels.data + start, stop - start, wanted[k], u32(start), at[1] - at[0],
               rows.rows.data + at[0]);
    }
  });
}

EXPORT(relabel_rows)
EXPORT(list_rows)
EXPORT(add_by_label)
EXPORT(sum_by_label)
