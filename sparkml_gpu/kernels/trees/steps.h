// The steps of a level, for `grow_tree`. Python calls them one by one where it has a say in
// between.
#pragma once
#include "views.h"

using SummedBins = std::variant<DenseBins<const u8>, DenseBins<const u16>, SparseBins>;
using AnyBins =
    std::variant<DenseBins<const u8>, DenseBins<const u16>, DenseBins<const u32>, SparseBins>;

// The histograms of a level: of all its nodes, or of the first and of the second of all siblings.
struct Kept {
  Array<const i64, 4> built;
  Maybe<const i64, 4> siblings;
  FIELDS(built, siblings)

  const i64* at(i64 slot) const {
    const Array<const i64, 4>& own = siblings && slot % 2 ? *siblings : built;
    require(0 <= slot && (slot >> bool(siblings)) < own.length() &&
            own[0].size() == built[0].size());
    return own[slot >> bool(siblings)].data;
  }
};

struct LabelSet {
  u8 bits[32] = {};

  void add(u8 label) { bits[label / 8] |= u8(1 << label % 8); }
  bool has(u8 label) const { return bits[label / 8] >> label % 8 & 1; }
};

// Writes to `rows`, which has room for all from `start` to `stop`, and returns the list's end.
u32* list_wanted(const u8* labels, i64 start, i64 stop, const LabelSet& wanted, u32* rows);

// Gives `nodes`, which are distinct, their ranges in the first half of `rows`.
void list_rows(Threads threads, Array<const u8> labels, Array<const i64> nodes, Partition rows);

// Where `allowed` is given, the cells of a node's other features may be left as they are.
void build_histograms(Threads threads, SummedBins bins, Span span, std::vector<Summand> summands,
                      Partition rows, Array<const i64> nodes, Maybe<const u8, 2> allowed,
                      Array<i64, 4> histograms);

// The same, of distinct nodes whose rows have their numbers as `labels`. `rows` is room.
void build_by_labels(Threads threads, DenseBins<const u8> bins, Span span,
                     std::vector<Summand> summands, Array<const u8> labels, Partition rows,
                     Array<const i64> nodes, Maybe<const u8, 2> allowed, Array<i64, 4> histograms);

// `squares` starts as zeros.
void sum_squares(Threads threads, Summand summand, Partition rows, NodeTable table,
                 Array<const i64> nodes, SplitRule rule, Array<i64, 2> squares);

// With `parents`, `built` has the first of each two nodes, and the second is the parent less that.
// It is written to `siblings`, if given. A record of `best` changes only for a better split.
void search(Threads threads, Array<const i64, 4> built, std::optional<Kept> parents,
            Maybe<const i64> parent_slots, Maybe<i64, 4> siblings, Span span, NodeTable table,
            Array<const i64> nodes, Maybe<const u8, 2> allowed, SplitRule rule,
            Maybe<const i8> directions, Maybe<const i64, 2> squares, Array<i64, 2> best);

void advance(NodeTable table, Array<const i64> nodes, Array<const i64, 2> best, i64 first_child,
             Maybe<const i8> directions, SplitRule rule, Array<i64> next_nodes,
             Array<i64> parent_slots, Array<i64> counts);

// `flags` is room for a byte a row.
void split_rows(Threads threads, AnyBins any_bins, BinLayout layout, Partition rows,
                NodeTable table, Array<const i64> nodes, Array<u8> flags);

void relabel_rows(Threads threads, Array<const u8, 2> by_feature, BinLayout layout, NodeTable table,
                  Array<const i64> nodes, Array<u8> labels);
