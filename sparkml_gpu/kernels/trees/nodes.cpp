// From a level's best splits to the next level.
#include "nodes.h"

#include "steps.h"

namespace {

void plant(NodeTable table, Array<const i64, 2> totals, u64 key, double longest_step,
           SplitRule rule) {
  table.check(rule);
  require(totals.has_shape(table.n_planes, 2));
  plant_root(table[0], totals.data, totals.size(), key, longest_step, rule);
}

// `allowed` starts as zeros.
void choose_features(Threads threads, NodeTable table, Array<const i64> nodes,
                     Array<const i64> features, i64 size, Array<u8, 2> allowed) {
  require(0 < size && size <= features.size() && allowed.length() == nodes.size());
  for (i64 feature : features) require(0 <= feature && feature < allowed.shape[1]);
  threads.spread(nodes.size(), grain() / features.size(), [&](i64 start, i64 stop, i64) {
    std::vector<u64> hashes(features.size()), sorted;
    for (i64 slot = start; slot < stop; ++slot) {
      const i64* node = table[nodes[slot]];
      for (i64 i = 0; i < features.size(); ++i) hashes[i] = feature_hash(node, i);
      sorted = hashes;
      std::nth_element(sorted.begin(), sorted.begin() + size - 1, sorted.end());
      for (i64 i = 0; i < features.size(); ++i) {
        allowed[slot][features[i]] = hashes[i] <= sorted[size - 1];
      }
    }
  });
}

void list_leaves(NodeTable table, double centre, double factor, Array<i64> leaves,
                 Array<double> values) {
  require(leaves.size() == table.rows.length() && values.size() == leaves.size());
  for (i64 node = 0; node < leaves.size(); ++node) {
    list_leaf(table[node], node, centre, factor, leaves.data, values.data);
  }
}

// The next two run on the host for either device.

// Says of each node whether `advance` would split it.
void mark_gaining(NodeTable table, Array<const i64> nodes, Array<const i64, 2> best, SplitRule rule,
                  Array<bool> gaining) {
  table.check(rule);
  require(best.has_shape(nodes.size(), table.record_size()) && gaining.size() == nodes.size());
  for (i64 slot = 0; slot < nodes.size(); ++slot) {
    gaining[slot] = gains_enough(table[nodes[slot]], best[slot].data, rule);
  }
}

// Bounds steps that were written into a grown tree, in which children come after their parents.
void bound_steps(NodeTable table, double longest_step, Array<const i8> directions) {
  i64* root = table[0];
  root[BOUNDS] = bits_of(-longest_step), root[BOUNDS + 1] = bits_of(longest_step);
  root[STEP] = bits_of(clipped(float_of(root[STEP]), root));
  for (i64 node = 0; node < table.rows.length(); ++node) {
    const i64 *parent = table[node], child = parent[LEFT_CHILD];
    if (child <= UNUSED) continue;
    require(0 <= parent[FEATURE] && parent[FEATURE] < directions.size());
    bound_children(parent, directions[parent[FEATURE]], table[child], table[child + 1]);
  }
}

}  // namespace

void advance(NodeTable table, Array<const i64> nodes, Array<const i64, 2> best, i64 first_child,
             Maybe<const i8> directions, SplitRule rule, Array<i64> next_nodes,
             Array<i64> parent_slots, Array<i64> counts) {
  table.check(rule);
  require(best.has_shape(nodes.size(), table.record_size()) && counts.size() == 2);
  require(next_nodes.size() == 2 * nodes.size() && parent_slots.size() == nodes.size());
  require(first_child > 0 && first_child <= table.rows.length() - 2 * nodes.size());
  i64 n_splits = 0, n_open = 0;
  for (i64 slot = 0; slot < nodes.size(); ++slot) {
    const i64* record = best[slot].data;
    if (!gains_enough(table[nodes[slot]], record, rule)) continue;
    require(!directions || (0 <= record[FEATURE] && record[FEATURE] < directions->size()));
    const i64 child = first_child + 2 * n_splits++;
    const i64 lighter = split_node(table.rows.data, table.row_size(), table.n_channels(),
                                   nodes[slot], record, child, data_or_null(directions), rule);
    if (lighter == NO_NODE) continue;
    next_nodes[2 * n_open] = lighter, next_nodes[2 * n_open + 1] = 2 * child + 1 - lighter;
    parent_slots[n_open++] = slot;
  }
  counts[0] = n_splits, counts[1] = n_open;
}

EXPORT(plant)
EXPORT(advance)
EXPORT(choose_features)
EXPORT(list_leaves)
EXPORT(mark_gaining)
EXPORT(bound_steps)
