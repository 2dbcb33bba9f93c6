// Walks rows down trees, a thread for each row, so that leaves are added in tree order.
// kernel: score<{float,double}>
#include "shared.cuh"

// The arrays after `base` are those of `Forest`. Dense rows have no `offsets`.
template <typename Value>
__global__ void score(const Value* values, const i64* offsets, const i32* indices,
                      const i64* members, i64 n_rows, i64 n_features,
                      i32 n_trees, i32 n_outputs, i32 leaf_width,
                      const double* base, const i32* roots, const i32* depths, const i32* outputs,
                      const u32* features, const u32* left_children, const double* thresholds,
                      const u32* routes, const double* leaf_values, const i64* masks,
                      const i64* table_starts, const double* table,
                      const i64* member_starts, double* all_margins) {
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    double* margins = all_margins + row * n_outputs;
    for (int output = 0; output < n_outputs; ++output) margins[output] = base[output];
    double only_margin = base[0];  // stays in a register
    for (int tree = 0; tree < n_trees; ++tree) {
      u32 node = roots[tree];
      for (int level = depths[tree]; level > 0 && left_children[node] != node; --level) {
        const i64 feature = features[node];
        double value = 0.0;
        if (!offsets) {
          value = widen(values[row * n_features + feature]);
        } else {
          const i64 entry = lower_bound(indices, offsets[row], offsets[row + 1], feature);
          if (entry < offsets[row + 1] && indices[entry] == feature) value = widen(values[entry]);
        }
        const u32 route = routes[node];
        bool right = value == value ? value > thresholds[node] : route & MISSING_RIGHT;
        if (route & ON_SET) {
          const i64* own = members + row * member_starts[n_features] + member_starts[feature];
          const i64 n_words = member_starts[feature + 1] - member_starts[feature];
          right = meets_mask(own, masks + (route >> 2) - 1, n_words);
        } else if (route > MISSING_RIGHT) {
          const i64* starts = table_starts + feature;
          const i64 bin = category_bin(table, starts[0], starts[1], value);
          right = bin < 0 ? route & MISSING_RIGHT : !has_bit(masks, (route >> 2) - 1, bin);
        }
        node = left_children[node] + right;
      }
      if (n_outputs == 1) {
        only_margin += leaf_values[node];
        continue;
      }
      for (int k = 0; k < leaf_width; ++k) {
        margins[outputs[tree] + k] += leaf_values[i64(node) * leaf_width + k];
      }
    }
    if (n_outputs == 1) margins[0] = only_margin;
  }
}
