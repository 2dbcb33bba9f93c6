// Values to bins.
#include "float_bins.h"
#include "views.h"

namespace {

// A tile's cuts stay in the L1 cache, and its rows in the L2.
constexpr i64 TILE_ROWS = 512, TILE_FEATURES = 16;
constexpr i64 STEPS_A_CUT = 4, SPARE_STEPS = 2;

i64 bin_in(const BinLayout& layout, i64 feature, double value) {
  return bin_of(layout.kinds.data, layout.cell_starts.data, layout.table_starts.data,
                layout.table.data, feature, value);
}

// Equal steps from a feature's first cut to its last. The cuts of lower steps than a value's are
// below it, and those of higher ones above, so a search has only its own step's left to decide.
struct Ruler {
  const double* cuts;
  i64 n_cuts, first;  // where its steps begin among all features': their count of lower cuts
  double low, scale, last_step;

  Ruler(const BinLayout& layout, i64 feature)
      : cuts(layout.table.data + layout.table_starts[feature]),
        n_cuts(layout.n_codes(feature)),
        first(STEPS_A_CUT * layout.table_starts[feature] + SPARE_STEPS * feature),
        low(n_cuts ? cuts[0] : 0.0),
        scale(n_cuts ? double(STEPS_A_CUT * n_cuts) / (cuts[n_cuts - 1] - low) : 0.0),
        last_step(double(STEPS_A_CUT * n_cuts)) {}

  // It never falls as the value rises, whatever the rounding. NaN gets 0.
  FORMULA i32 step_of(double value) const {
    const double steps = (value - low) * scale, positive = steps > 0 ? steps : 0.0;
    return i32(positive < last_step ? positive : last_step);
  }

  // After the steps stands the most cuts that any has.
  i64 widest_at() const { return first + STEPS_A_CUT * n_cuts + 1; }
};

i64 rulers_size(BinLayout layout) {
  layout.check();
  return STEPS_A_CUT * layout.table.size() + SPARE_STEPS * layout.n_features();
}

void mark_rulers(BinLayout layout, Array<u16> marks) {
  require(marks.size() == rulers_size(layout));
  for (i64 feature = 0; feature < layout.n_features(); ++feature) {
    if (layout.kinds[feature] == CATEGORICAL) continue;
    const Ruler ruler(layout, feature);
    require(ruler.n_cuts < 65'536);
    i64 widest = 0;
    for (i64 step = 0, cut = 0; step <= STEPS_A_CUT * ruler.n_cuts; ++step) {
      const i64 before = marks[ruler.first + step] = u16(cut);
      while (cut < ruler.n_cuts && ruler.step_of(ruler.cuts[cut]) <= step) ++cut;
      widest = std::max(widest, cut - before);
    }
    marks[ruler.widest_at()] = u16(widest);
    // Every search is equally wide, so it starts early enough to end among the cuts.
    for (i64 at = ruler.first; at < ruler.widest_at(); ++at) {
      marks[at] = u16(std::min<i64>(marks[at], ruler.n_cuts - widest));
    }
  }
}

// One pass, for a ruler whose steps have at most WIDEST cuts.
template <int WIDEST, typename Bin>
void count_cuts(const double* cuts, const u16* lower_cuts, const i32* steps, const double* values,
                i64 size, Bin* bins) {
#pragma GCC unroll 4
  for (i64 i = 0; i < size; ++i) {
    const i64 first = lower_cuts[steps[i]];
    i64 bin = first;
    for (int k = 0; k < WIDEST; ++k) bin += cuts[first + k] < values[i];
    bins[i] = Bin(bin);
  }
}

template <typename Bin>
void search_cuts(const double* cuts, const u16* lower_cuts, const i32* steps, const double* values,
                 i64 size, Bin* bins, i32 widest) {
  i32 found[TILE_ROWS];
  for (i64 i = 0; i < size; ++i) found[i] = lower_cuts[steps[i]];
  for (i32 left = widest + 1, half; (half = left >> 1); left -= half) {
    vectorised<AVX2>([&found, middles = cuts + half - 1, values, size, half] {
      for (i64 i = 0; i < size; ++i) found[i] += half & -i32(middles[found[i]] < values[i]);
    });
  }
  std::copy_n(found, size, bins);
}

template <typename Bin>
void bin_column(const BinLayout& layout, const u16* marks, i64 feature, const double* values,
                i64 size, Bin* bins) {
  if (layout.kinds[feature] == CATEGORICAL) {
    for (i64 i = 0; i < size; ++i) bins[i] = Bin(bin_in(layout, feature, values[i]));
    return;
  }
  const Ruler ruler(layout, feature);
  i32 steps[TILE_ROWS];
  const i64 n_missing = vectorised<AVX2>([&steps, ruler, values, size] {
    i64 count = 0;
    for (i64 i = 0; i < size; ++i) {
      steps[i] = ruler.step_of(values[i]), count += values[i] != values[i];
    }
    return count;
  });
  const u16* lower_cuts = marks + ruler.first;
  const i32 widest = marks[ruler.widest_at()];
  if (widest == 1) {
    count_cuts<1>(ruler.cuts, lower_cuts, steps, values, size, bins);
  } else if (widest == 2) {
    count_cuts<2>(ruler.cuts, lower_cuts, steps, values, size, bins);
  } else {
    search_cuts(ruler.cuts, lower_cuts, steps, values, size, bins, widest);
  }
  const Bin missing = Bin(layout.n_cells(feature) - 1);
  for (i64 i = 0; n_missing && i < size; ++i) bins[i] = values[i] == values[i] ? bins[i] : missing;
}

template <typename Value, typename Bin>
void bin_tile(const Value* values, i64 height, const BinLayout& layout, const u16* marks,
              const DenseBins<Bin>& bins, i64 top) {
  const i64 n_features = layout.n_features(), row_size = bins.by_row.shape[1];
  double tile[TILE_FEATURES][TILE_ROWS + 8];  // padded, or all would share a cache set
  Bin found[TILE_FEATURES][TILE_ROWS + 64];
  for (i64 edge = 0; edge < n_features; edge += TILE_FEATURES) {
    const i64 width = std::min(TILE_FEATURES, n_features - edge);
    for (i64 i = 0; i < height; ++i) {
      __builtin_prefetch(values + std::min(i + 16, height - 1) * n_features + edge + width - 1);
      for (i64 k = 0; k < width; ++k) tile[k][i] = values[i * n_features + edge + k];
    }
    for (i64 k = 0; k < width; ++k) {
      bin_column(layout, marks, edge + k, tile[k], height, found[k]);
      std::copy_n(found[k], height, bins.by_feature[edge + k].data + top);
    }
    for (i64 i = 0; row_size && i < height; ++i) {
      Bin* row = bins.by_row.data + (top + i) * row_size + edge;
      for (i64 k = 0; k < width; ++k) row[k] = found[k][i];
    }
  }
}

// Returns how many rows it has binned, from the first on.
template <typename Value, typename Bin>
i64 bin_by_squares(Threads, const Value*, i64, const BinLayout&, const DenseBins<Bin>&, i64) {
  return 0;
}

#ifdef __x86_64__
i64 bin_by_squares(Threads threads, const float* values, i64 n_rows, const BinLayout& layout,
                   const DenseBins<u8>& bins, i64 top) {
  if (!FloatBinner::suits(layout, n_rows)) return 0;
  constexpr i64 SIDE = FloatBinner::SIDE;
  const FloatBinner binner(layout);
  threads.spread(n_rows / SIDE, std::min(TILE_ROWS / SIDE, grain()), [&](i64 start, i64 stop, i64) {
    binner.bin(values + SIDE * start * layout.n_features(), SIDE * (stop - start), bins,
               top + SIDE * start);
  });
  return n_rows / SIDE * SIDE;
}
#endif

// `marks` come from `mark_rulers`. `by_row` may have no columns.
void bin_dense(Threads threads, Raw raw, BinLayout layout, Array<const u16> marks,
               std::variant<DenseBins<u8>, DenseBins<u16>> any_bins, i64 first_row) {
  raw.check();
  require(marks.size() == rulers_size(layout) && !raw.offsets &&
          raw.n_features == layout.n_features());
  const auto run = [&](auto values, const auto& bins) {
    const i64 n_rows = bins.by_row.length(), row_size = bins.by_row.shape[1];
    require(bins.by_feature.has_shape(raw.n_features, n_rows) &&
            (!row_size || row_size >= raw.n_features));
    require(0 <= first_row && first_row <= n_rows - raw.n_rows);
    const i64 done = bin_by_squares(threads, values.data, raw.n_rows, layout, bins, first_row);
    threads.spread(raw.n_rows - done, std::min(TILE_ROWS, grain()), [&](i64 start, i64 stop, i64) {
      bin_tile(values.data + (done + start) * raw.n_features, stop - start, layout, marks.data,
               bins, first_row + done + start);
    });
  };
  std::visit(run, raw.values, any_bins);
}

void bin_sparse(Threads threads, Array<const double> values, Array<const i32> indices,
                BinLayout layout, Array<i32> cells) {
  layout.check();
  require(indices.size() == values.size() && cells.size() == values.size());
  threads.spread(values.size(), grain(), [&](i64 start, i64 stop, i64) {
    const auto [lowest, highest] = std::minmax_element(&indices[start], indices.data + stop);
    require(*lowest >= 0 && *highest < layout.n_features());
    for (i64 entry = start; entry < stop; ++entry) {
      const i64 later = indices[std::min(entry + 16, stop - 1)],
                sooner = indices[std::min(entry + 8, stop - 1)];
      __builtin_prefetch(&layout.table_starts[later]);
      __builtin_prefetch(&layout.cell_starts[later]);
      __builtin_prefetch(layout.table.data + layout.table_starts[sooner]);
      cells[entry] =
          i32(layout.cell_starts[indices[entry]] + bin_in(layout, indices[entry], values[entry]));
    }
  });
}

}  // namespace

EXPORT(bin_dense)
EXPORT(rulers_size)
EXPORT(mark_rulers)
EXPORT(bin_sparse)
