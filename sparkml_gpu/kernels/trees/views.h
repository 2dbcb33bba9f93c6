// The tuples of devices/tree_data.py as the CPU loops receive them, and the checks of their shapes.
#pragma once
#include <memory>

#include "core/binding.h"
#include "core/simd.h"
#include "data.h"

// Not cleared.
template <typename T>
std::unique_ptr<T[]> scratch(i64 size) {
  return std::unique_ptr<T[]>(new T[size]);
}

// Sums wrap, where signed ones would be undefined.
typedef u64 Pair __attribute__((vector_size(16), aligned(8)));

// Items of work that repay a task of their own. Tests lower it, to split small inputs.
i64 grain();

struct BinLayout {
  Array<const u8> kinds;
  Array<const i64> cell_starts, zero_bins, table_starts;
  Array<const double> table;
  Array<const i64> member_starts;
  FIELDS(kinds, cell_starts, zero_bins, table_starts, table, member_starts)

  i64 n_features() const { return kinds.size(); }
  i64 n_cells(i64 feature) const { return cell_starts[feature + 1] - cell_starts[feature]; }
  i64 n_codes(i64 feature) const { return table_starts[feature + 1] - table_starts[feature]; }

  void check() const {
    const i64 n = n_features();
    require(cell_starts.size() == n + 1 && table_starts.size() == n + 1);
    require(zero_bins.size() >= n && member_starts.size() == n + 1 &&
            table.size() == table_starts[n]);
  }
};

// Some features of a layout. Their histograms begin at the first one's cells.
struct Span {
  BinLayout layout;
  i64 first, stop;
  FIELDS(layout, first, stop)

  i64 cell(i64 feature) const { return layout.cell_starts[feature] - layout.cell_starts[first]; }
  i64 n_cells() const { return cell(stop); }

  void check() const {
    layout.check();
    require(0 <= first && first <= stop && stop <= layout.n_features());
  }
};

inline void check_offsets(Array<const i64> offsets, i64 n_rows, i64 n_entries) {
  require(n_rows >= 0 && offsets.size() - 1 == n_rows && offsets[0] >= 0 &&
          offsets[n_rows] <= n_entries);
}

struct Raw {
  std::variant<Array<const float>, Array<const double>> values;
  Maybe<const i64> offsets;
  Maybe<const i32> indices;
  Maybe<const i64, 2> members;
  i64 n_rows, n_features;
  FIELDS(values, offsets, indices, members, n_rows, n_features)

  i64 n_values() const {
    return std::visit([](auto array) { return array.size(); }, values);
  }

  void check() const {
    require(n_rows >= 0 && n_features > 0 && bool(offsets) == bool(indices));
    require(!members || members->length() == n_rows);
    if (!offsets) return require(n_values() % n_features == 0 && n_values() / n_features == n_rows);
    check_offsets(*offsets, n_rows, n_values());
    require(indices->size() == n_values() && std::is_sorted(offsets->begin(), offsets->end()));
  }
};

template <typename Bin>
struct DenseBins {
  Array<Bin, 2> by_row, by_feature;
  Maybe<const i64, 2> members;
  FIELDS(by_row, by_feature, members)
};

struct SparseBins {
  Array<const i64> offsets;
  Array<const i32> cells;
  Maybe<const i64, 2> members;
  FIELDS(offsets, cells, members)

  // For the rows after `at`: a far one's offset, and a nearer one's cells.
  void prefetch(const u32* at, const u32* last) const {
    __builtin_prefetch(offsets.data + *(last - at > 16 ? at + 16 : last));
    const i64 first = offsets[*(last - at > 8 ? at + 8 : last)];
    for (i64 entry = first; entry < std::min(first + 64, cells.size()); entry += 16) {
      __builtin_prefetch(cells.data + entry);
    }
  }
};

struct Range {
  i64 start, stop;

  i64 size() const { return stop - start; }
};

struct Partition {
  Array<u32> rows;
  Array<i64, 2> ranges;
  FIELDS(rows, ranges)

  i64 n_rows() const { return rows.size() / 2; }

  i64* range_at(i64 node) const {
    require(ranges.shape[1] == 2 && 0 <= node && node < ranges.length());
    return ranges[node].data;
  }

  Range of(i64 node) const {
    if (node == NO_NODE) return {0, 0};
    const i64 start = range_at(node)[0], stop = range_at(node)[1];
    require(0 <= start && start <= stop && stop <= 2 * n_rows() &&
            (stop <= n_rows() || start >= n_rows()));
    return {start, stop};
  }
};

struct Summand {
  Array<const i64, 2> pairs;
  i64 plane;
  Maybe<const u16> row_planes;
  bool is_narrow;  // the CPU looks at the amounts themselves
  FIELDS(pairs, plane, row_planes, is_narrow)

  i64 plane_of(i64 row) const { return plane + (row_planes ? (*row_planes)[row] : 0); }

  void check(i64 n_rows, i64 n_planes) const {
    require(pairs.has_shape(n_rows, 2) && 0 <= plane && plane < n_planes);
    if (!row_planes) return;
    require(row_planes->size() == n_rows);
  }
};

struct NodeTable {
  Array<i64, 2> rows;
  i64 n_planes;
  FIELDS(rows, n_planes)

  i64 row_size() const { return rows.shape[1]; }
  int n_channels() const { return int(2 * n_planes); }
  i64 first_mask() const { return TOTALS + n_channels(); }
  i64 mask_words() const { return row_size() - first_mask(); }
  i64 record_size() const { return LEFT_SUMS + row_size() - TOTALS; }

  i64* operator[](i64 node) const {
    require(0 <= node && node < rows.length() && n_planes > 0 && n_planes <= row_size() &&
            mask_words() >= 0);
    return rows[node].data;
  }

  void check(const SplitRule& rule) const {
    require(rule.n_classes >= 0 && rule.n_classes <= 2 * n_planes);
  }
};
