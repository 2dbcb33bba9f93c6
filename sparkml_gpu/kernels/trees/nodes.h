// The table of a growing tree, with a row for each node, and how a split makes two more.
#pragma once
#include "criteria.h"

// An independent key for each key and number.
FORMULA u64 derived_key(u64 key, u64 number) {
  return mix(key + (number + 1) * 0x9E3779B97F4A7C15ull);
}

// A node may split on the features of smallest hash.
FORMULA u64 feature_hash(const i64* node, i64 place) {
  return derived_key(mix(u64(node[KEY])), u64(place));
}

FORMULA double clipped(double step, const i64* node) {
  const double low = float_of(node[BOUNDS]), high = float_of(node[BOUNDS + 1]);
  return step < low ? low : step > high ? high : step;
}

// 0 where the sample left the root empty.
FORMULA double newton_step(const i64* total, const SplitRule& rule) {
  if (total[1] <= 0) return 0.0;
  const double gradient = double(total[0]) * rule.gradient_unit,
               shrunk = shrunk_gradient(gradient, rule);
  return (gradient < 0 ? shrunk : -shrunk) /
             (double(total[1]) * rule.hessian_unit + rule.reg_lambda) +
         0.0;
}

// Bounds the STEP of two siblings. At a monotone split, the middle of their steps parts all that
// lies below them.
FORMULA void bound_children(const i64* parent, int direction, i64* left, i64* right) {
  const double one = clipped(float_of(left[STEP]), parent),
               other = clipped(float_of(right[STEP]), parent);
  for (int end = 0; end < 2; ++end) left[BOUNDS + end] = right[BOUNDS + end] = parent[BOUNDS + end];
  if (direction) {
    const i64 middle = bits_of((one + other) / 2);
    (direction > 0 ? left : right)[BOUNDS + 1] = (direction > 0 ? right : left)[BOUNDS] = middle;
  }
  left[STEP] = bits_of(clipped(float_of(left[STEP]), left));
  right[STEP] = bits_of(clipped(float_of(right[STEP]), right));
}

FORMULA i64 node_weight(const i64* node, const SplitRule& rule) {
  return weight_of(node + TOTALS, 1, rule);
}

FORMULA bool has_one_class(const i64* node, const SplitRule& rule) {
  int n_present = 0;
  for (int label = 0; label < rule.n_classes; ++label) n_present += node[TOTALS + label] > 0;
  return rule.n_classes > 0 && n_present <= 1;
}

FORMULA bool gains_enough(const i64* node, const i64* record, const SplitRule& rule) {
  const double weight =
      rule.gain_by_weight ? double(node_weight(node, rule)) * rule.hessian_unit : 1.0;
  return float_of(record[GAIN]) > 0 && float_of(record[GAIN]) >= rule.min_gain * weight;
}

// Of a node whose TOTALS are written. Its step is not yet bounded.
FORMULA void start_leaf(i64* node, u64 key, const SplitRule& rule) {
  node[GAIN] = node[BIN] = node[MISSING] = 0;
  node[FEATURE] = -1, node[LEFT_CHILD] = LEAF, node[KEY] = i64(key);
  node[STEP] = bits_of(rule.n_classes > 0 ? 0.0 : newton_step(node + TOTALS, rule));
}

FORMULA void plant_root(i64* node, const i64* totals, i64 n_channels, u64 key, double longest_step,
                        const SplitRule& rule) {
  for (i64 channel = 0; channel < n_channels; ++channel) node[TOTALS + channel] = totals[channel];
  start_leaf(node, key, rule);
  node[BOUNDS] = bits_of(-longest_step), node[BOUNDS + 1] = bits_of(longest_step);
  node[STEP] = bits_of(clipped(float_of(node[STEP]), node));
}

// Splits `node` by `record`, into the nodes `child` and `child + 1`. Returns the lighter of the
// two, or NO_NODE if neither can be split again. `directions` may be null.
FORMULA i64 split_node(i64* table, i64 row_size, i64 n_channels, i64 node, const i64* record,
                       i64 child, const i8* directions, const SplitRule& rule) {
  i64 *parent = table + node * row_size, *left = table + child * row_size, *right = left + row_size;
  for (int column = GAIN; column <= MISSING; ++column) parent[column] = record[column];
  parent[LEFT_CHILD] = child;
  for (i64 word = n_channels; word < row_size - TOTALS; ++word) {
    parent[TOTALS + word] = record[LEFT_SUMS + word];
  }
  for (i64 channel = 0; channel < n_channels; ++channel) {
    left[TOTALS + channel] = record[LEFT_SUMS + channel];
    right[TOTALS + channel] = parent[TOTALS + channel] - record[LEFT_SUMS + channel];
  }
  start_leaf(left, derived_key(u64(parent[KEY]), 0), rule);
  start_leaf(right, derived_key(u64(parent[KEY]), 1), rule);
  bound_children(parent, directions ? directions[record[FEATURE]] : 0, left, right);
  if (has_one_class(left, rule) && has_one_class(right, rule)) return NO_NODE;
  return child + (node_weight(left, rule) > node_weight(right, rule));
}

FORMULA void list_leaf(const i64* node, i64 number, double centre, double factor, i64* leaves,
                       double* values) {
  const bool is_leaf = node[LEFT_CHILD] == LEAF;
  leaves[number] = is_leaf ? number : NO_NODE;
  values[number] = is_leaf ? (centre + float_of(node[STEP])) * factor : 0.0;
}

// Which way a binned row goes at a split node. The arrays are those of `BinLayout`.
struct BinRoute {
  i64 feature, first_cell, first_word, n_words, row_words;
  u32 missing_bin, zero_bin, last_left;  // an exact split has the next rank above the last
  bool missing_left;
  const i64* mask;  // null for a threshold

  FORMULA BinRoute(const i64* node, i64 first_mask, i64 n_features, const u8* kinds,
                   const i64* cell_starts, const i64* zero_bins, const i64* member_starts)
      : feature(node[FEATURE]),
        first_cell(cell_starts[feature]),
        first_word(member_starts[feature]),
        n_words(member_starts[feature + 1] - first_word),
        row_words(member_starts[n_features]),
        missing_bin(u32(cell_starts[feature + 1] - first_cell - 1)),
        zero_bin(u32(zero_bins[feature])),
        last_left(u32(node[BIN])),
        missing_left(node[MISSING] & MISSING_LEFT),
        mask(kinds[feature] == NUMERIC ? nullptr : node + first_mask) {}

  // The missing bin if it goes left and a `Bin` can hold it, or else 0.
  template <typename Bin>
  FORMULA Bin also_left() const {
    return missing_left && Bin(missing_bin) == missing_bin ? Bin(missing_bin) : 0;
  }

  // In the bins' own type, so that a CPU compares many at once.
  template <typename Bin>
  FORMULA bool below_threshold(Bin bin) const {
    return (bin <= Bin(last_left)) | (bin == also_left<Bin>());
  }

  FORMULA bool goes_left(u32 bin) const {
    return mask ? has_bit(mask, 0, bin) : below_threshold(bin);
  }

  FORMULA bool misses_mask(const i64* members, i64 row) const {
    return !meets_mask(members + row * row_words + first_word, mask, n_words);
  }

  // From a row's entries, or those of them that may be the feature's.
  template <typename Cell>
  FORMULA u32 sparse_bin(const Cell* cells, i64 start, i64 end) const {
    const i64 entry = lower_bound(cells, start, end, first_cell);
    return entry < end && cells[entry] <= first_cell + missing_bin ? u32(cells[entry] - first_cell)
                                                                   : zero_bin;
  }
};
