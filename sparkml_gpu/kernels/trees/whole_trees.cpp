// All levels of a lone worker's tree in one call. On few rows, a call for each step takes as long
// as the step.
#include "chance.h"
#include "steps.h"

namespace {

// Items that the other steps see as an array.
template <int RANK = 1>
struct Room : Array<i64, RANK> {
  std::vector<i64> items;

  template <typename... Extents>
  explicit Room(Extents... extents) : Array<i64, RANK>{nullptr, {extents...}}, items(this->size()) {
    this->data = items.data();
  }
};

// Grows from node 0, and returns the number of nodes. `marks` are the labels of the rows if
// `is_labelled`, else room for flags. Levels take turns at the two halves of `histograms`. Those
// that had a split are written end to end to `opened`, and their sizes to `sizes`, which starts as
// zeros and is as long as the tree may be deep.
i64 grow_tree(Threads threads, std::variant<DenseBins<const u8>, DenseBins<const u16>> any_bins,
              Span span, std::vector<Summand> summands, Partition rows, Array<u8> marks,
              bool is_labelled, NodeTable table, SplitRule rule, Maybe<const i8> directions,
              bool tests_chance, Array<i64, 5> histograms, Array<i64> opened, Array<i64> sizes) {
  table.check(rule);
  require(histograms.length() == 2 && !summands.empty() && opened.size() > 0);
  require(table[0] && (!is_labelled || any_bins.index() == 0));
  i64 n_nodes = 1, n_opened = 0;
  std::optional<Kept> parents;
  Room<> parent_slots(0ll);
  Array<i64> nodes = opened.part(0, 1);
  nodes[0] = 0;
  for (i64 depth = 0; depth < sizes.size() && nodes.size(); ++depth) {
    const bool is_last = depth + 1 == sizes.size();
    const i64 size = nodes.size(), n_built = parents ? size / 2 : 1;
    Room<> lighter(n_built), children(2 * size), slots(size), counts(2ll);
    for (i64 i = 0; i < n_built; ++i) lighter[i] = nodes[2 * i];
    const Array<i64, 4> room = histograms[depth % 2], built = room.part(0, n_built);
    Maybe<i64, 4> siblings;
    if (parents && !is_last) siblings = room.part(n_built, size);

    const auto build = [&](auto& bins) {
      build_histograms(threads, bins, span, summands, rows, lighter, {}, built);
    };
    is_labelled ? build_by_labels(threads, std::get<0>(any_bins), span, summands, marks, rows,
                                  lighter, {}, built)
                : std::visit(build, any_bins);
    Room<2> best(size, table.record_size()), squares(size, i64(Squares::WORDS));
    if (tests_chance) sum_squares(threads, summands[0], rows, table, nodes, rule, squares);
    search(threads, built, parents, parent_slots.part(0, size / 2), siblings, span, table, nodes,
           {}, rule, directions, tests_chance ? Maybe<const i64, 2>(squares) : std::nullopt, best);
    advance(table, nodes, best, n_nodes, directions, rule, children, slots, counts);
    const i64 n_splits = counts[0], n_open = is_last ? 0 : 2 * counts[1];
    if (!n_splits) break;
    const auto split = [&](auto& bins) {
      split_rows(threads, bins, span.layout, rows, table, nodes, marks);
    };
    is_labelled
        ? relabel_rows(threads, std::get<0>(any_bins).by_feature, span.layout, table, nodes, marks)
        : std::visit(split, any_bins);

    n_nodes += 2 * n_splits, n_opened += sizes[depth] = size;
    nodes = opened.part(n_opened, n_opened + n_open);
    std::copy_n(children.data, n_open, nodes.data);
    parents = Kept{built, siblings}, parent_slots = std::move(slots);
  }
  return n_nodes;
}

}  // namespace

EXPORT(grow_tree)
