// Adds the leaves that rows reach to their margins.
#include "descent.h"
#include "forest.h"

namespace {

constexpr i64 WALKED_ROWS = 64;  // take one level together, so that their loads overlap
constexpr i64 RANKED_ROWS = 1024;

template <bool DENSE, typename Value>
void walk_tile(const Forest& forest, const Splits splits, const RawRows<Value>& given, i64 top,
               i64 height, Array<double, 2> margins) {
  const RawRows<Value> rows =
      DENSE ? RawRows<Value>{given.values, nullptr, nullptr, given.members, given.n_features}
            : given;
  const u32* left_children = forest.left_children.data;
  const i64 width = forest.leaf_width(), n_outputs = margins.shape[1];
  u32 nodes[WALKED_ROWS];
  for (i64 tree = 0; tree < forest.n_trees(); ++tree) {
    if (tree % 1024 == 1023) check_interrupt();
    std::fill_n(nodes, height, forest.roots[tree]);
    for (int level = forest.depths[tree]; level > 0; --level) {
      for (i64 i = 0; i < height; ++i) {
        nodes[i] = left_children[nodes[i]] + goes_right(splits, nodes[i], rows, top + i);
      }
    }
    for (i64 k = 0; k < width; ++k) {
      double* sums = margins[top].data + forest.outputs[tree] + k;
      const double* values = forest.values.data + k;
      for (i64 i = 0; i < height; ++i) sums[i * n_outputs] += values[nodes[i] * width];
    }
  }
}

void score(Threads threads, Forest forest, Raw raw, Array<double, 2> margins) {
  require(margins.length() == raw.n_rows);
  forest.over(raw, margins.shape[1], [&](const Splits& splits, const auto& rows) {
    const i64 n_tiles = 1 + grain() / WALKED_ROWS / (forest.n_trees() + 1);
    threads.spread(raw.n_rows, n_tiles * WALKED_ROWS, [&](i64 start, i64 stop, i64) {
      for (i64 top = start; top < stop; top += WALKED_ROWS) {
        const i64 height = std::min(WALKED_ROWS, stop - top);
        rows.offsets ? walk_tile<false>(forest, splits, rows, top, height, margins)
                     : walk_tile<true>(forest, splits, rows, top, height, margins);
      }
    });
  });
}

// As in devices/cpu/small_trees.py.
template <typename Rank>
struct RankedSplits {
  Array<const i64> starts;
  Array<const u8, 2> nodes;
  Array<const i64> features;
  Array<const Rank, 2> ranks;
  Array<const Rank, 2> by_feature;  // of the rows
  FIELDS(starts, nodes, features, ranks, by_feature)

  std::vector<LaneSplit<Rank>> for_lanes() const {
    std::vector<LaneSplit<Rank>> splits(features.size());
    for (i64 i = 0; i < features.size(); ++i) {
      splits[i] = LaneSplit<Rank>::of(by_feature[features[i]].data, ranks[i][0], ranks[i][1],
                                      nodes[i][0], nodes[i][1]);
    }
    return splits;
  }
};

template <typename Rank>
void score_tile(const LaneSplit<Rank>* splits, Array<const i64> starts, const Forest& forest,
                i64 top, i64 height, Array<double, 2> margins) {
  const i64 width = forest.leaf_width(), n_outputs = margins.shape[1];
  const auto sums = scratch<double>(n_outputs * height);
  for (i64 i = 0; i < height; ++i) {
    for (i64 output = 0; output < n_outputs; ++output) {
      sums[output * height + i] = margins[top + i][output];
    }
  }
  for (i64 tree = 0; tree < forest.n_trees(); ++tree) {
    if (tree % 1024 == 1023) check_interrupt();
    alignas(64) Rank at[RANKED_ROWS] = {};
    descend(splits + starts[tree], starts[tree + 1] - starts[tree], top, height, at);
    for (i64 k = 0; k < width; ++k) {
      double* own = &sums[(forest.outputs[tree] + k) * height];
      const double* values = forest.values[forest.roots[tree]].data + k;
#pragma GCC unroll 4
      for (i64 i = 0; i < height; ++i) own[i] += values[at[i] * width];
    }
  }
  for (i64 i = 0; i < height; ++i) {
    for (i64 output = 0; output < n_outputs; ++output) {
      margins[top + i][output] = sums[output * height + i];
    }
  }
}

void score_ranks(Threads threads, std::variant<RankedSplits<u8>, RankedSplits<u16>> any,
                 Forest forest, Array<double, 2> margins) {
  const auto run = [&](const auto& ranked) {
    const i64 n_splits = ranked.features.size(), n_features = ranked.by_feature.length();
    forest.check(n_features, margins.shape[1]);
    check_offsets(ranked.starts, forest.n_trees(), n_splits);
    require(ranked.nodes.has_shape(n_splits, 2) && ranked.ranks.has_shape(n_splits, 2));
    require(ranked.by_feature.shape[1] == margins.length());
    const auto splits = ranked.for_lanes();
    threads.spread(margins.length(), RANKED_ROWS, [&](i64 start, i64 stop, i64) {
      score_tile(splits.data(), ranked.starts, forest, start, stop - start, margins);
    });
  };
  std::visit(run, any);
}

}  // namespace

EXPORT(score)
EXPORT(score_ranks)
