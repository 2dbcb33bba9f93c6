// Adds the leaves that rows reach to their margins.
#include "descent.h"
#include "forest.h"

namespace {

constexpr i64 WALKED_ROWS = 64;  // take one level together, so that their loads overlap
constexpr i64 RANKED_ROWS = 1024, JOINED_TREES = 4;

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

// For trees that add to the same outputs, so that a row's sum stays in a register.
template <int TREES, typename Rank>
void add_trees(const LaneSplit<Rank>* splits, const i64* starts, const Forest& forest, i64 first,
               i64 top, i64 height, double* sums) {
  alignas(64) Rank at[TREES][RANKED_ROWS] = {};
  for (i64 i = 0, tree = first; i < TREES; ++i, ++tree) {
    descend(splits + starts[tree], starts[tree + 1] - starts[tree], top, height, at[i]);
  }
  for (i64 k = 0, width = forest.leaf_width(); k < width; ++k) {
    double* own = sums + (forest.outputs[first] + k) * height;
    const double* values[TREES];
    for (int i = 0; i < TREES; ++i) values[i] = forest.values[forest.roots[first + i]].data + k;
    for (i64 row = 0; row < height; ++row) {
      double sum = own[row];
      for (int i = 0; i < TREES; ++i) sum += values[i][at[i][row] * width];
      own[row] = sum;
    }
  }
}

template <typename Rank>
void score_tile(const LaneSplit<Rank>* splits, Array<const i64> starts, const Forest& forest,
                i64 top, i64 height, Array<double, 2> margins) {
  const i64 n_outputs = margins.shape[1];
  const auto sums = scratch<double>(n_outputs * height);
  for (i64 i = 0; i < height; ++i) {
    for (i64 output = 0; output < n_outputs; ++output) {
      sums[output * height + i] = margins[top + i][output];
    }
  }
  const bool may_join = forest.leaf_width() == n_outputs;
  for (i64 tree = 0, size; tree < forest.n_trees(); tree += size) {
    if (tree % 1024 == 1020) check_interrupt();
    size = may_join && tree + JOINED_TREES <= forest.n_trees() ? JOINED_TREES : 1;
    const auto add = size == 1 ? add_trees<1, Rank> : add_trees<JOINED_TREES, Rank>;
    add(splits, starts.data, forest, tree, top, height, sums.get());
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
