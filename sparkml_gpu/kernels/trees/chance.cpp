// Measures how far each node's rows lie from their mean.
#include "chance.h"

#include "steps.h"

namespace {

constexpr i64 TILE_ROWS = 256, ROWS_AHEAD = 48;

// As a cast, for which AVX2 has no instruction.
FORMULA double to_double(i64 value) {
  const double high = float_of(i64((u64(value) >> 32) ^ 0x4530000080000000)) - 0x1.00000801p84;
  return high + float_of((value & 0xFFFFFFFF) | 0x4330000000000000);
}

// Leaves of each node's gain on a set feature what is not chance. `sums` are by member, of all the
// node's rows. It runs on the host for either device.
void discount_masks(Array<const i64, 4> sums, Array<const i64, 2> totals,
                    Array<const i64, 2> squares, SplitRule rule, Array<double> gains) {
  const i64 n_nodes = sums.length(), n_bits = sums.shape[2], n_channels = 2 * sums.shape[1];
  require(n_channels > 0 && n_channels >= rule.n_classes && sums.shape[3] == 2 &&
          gains.size() == n_nodes);
  require(totals.has_shape(n_nodes, n_channels) && squares.has_shape(n_nodes, Squares::WORDS));
  for (i64 node = 0; node < n_nodes; ++node) {
    Evidence evidence(totals[node].data, squares[node].data, rule);
    for (i64 bit = 0; bit < n_bits; ++bit) evidence.take(sums[node][0][bit].data, n_bits, n_bits);
    gains[node] = evidence.beyond_chance(gains[node]);
  }
}

}  // namespace

void sum_squares(Threads threads, Summand summand, Partition rows, NodeTable table,
                 Array<const i64> nodes, SplitRule rule, Array<i64, 2> squares) {
  table.check(rule), summand.check(rows.n_rows(), table.n_planes);
  require(squares.has_shape(nodes.size(), Squares::WORDS));
  std::vector<std::pair<i64, Range>> tasks;
  i64 n_rows = 0;
  for (i64 slot = 0; slot < nodes.size(); ++slot) {
    const Range range = rows.of(nodes[slot]);
    for (i64 start = range.start; start < range.stop; start += grain()) {
      tasks.push_back({slot, {start, std::min(start + grain(), range.stop)}});
    }
    n_rows += range.size();
  }
  std::vector<Squares> parts(tasks.size());
  threads.at_most(n_rows / grain()).each(i64(tasks.size()), [&](i64 task, i64) {
    const auto [slot, range] = tasks[task];
    const SplitRule own_rule = rule;  // so that the loop keeps it in registers
    const Spread spread(table[nodes[slot]] + TOTALS, own_rule);
    Squares sum;
    for (i64 top = range.start; top < range.stop; top += TILE_ROWS) {
      const i64 height = std::min(TILE_ROWS, range.stop - top);
      const u32 *own = &rows.rows[top], *last = &rows.rows[range.stop - 1];
      const i64* pairs = summand.pairs.data;
      const i64 ahead = std::min<i64>(ROWS_AHEAD, last - (own + height - 1));
      i64 firsts[TILE_ROWS], seconds[TILE_ROWS];
      for (i64 i = 0; i < height; ++i) {
        __builtin_prefetch(pairs + 2 * i64(own[i + ahead]));
        firsts[i] = pairs[2 * i64(own[i])], seconds[i] = pairs[2 * i64(own[i]) + 1];
      }
      double squared[TILE_ROWS], weights[TILE_ROWS];
      for (i64 i = 0; own_rule.criterion != NEWTON && i < height; ++i) {
        const double first = double(firsts[i]), second = double(seconds[i]);
        require(summand.plane_of(own[i]) < table.n_planes);
        squared[i] = spread.square_of(first, second, summand.plane_of(own[i]));
        weights[i] = spread.weight_in(first, second);
      }
      sum = vectorised([&firsts, &seconds, &squared, &weights, spread, sum, height,
                        newton = own_rule.criterion == NEWTON] {
        for (i64 i = 0, size = newton ? height : 0; i < size; ++i) {
          weights[i] = to_double(seconds[i]);
          squared[i] = spread.of_gradient(to_double(firsts[i]), weights[i]);
        }
        Squares more = sum;
        for (i64 i = 0; i < height; ++i) spread.add_row(squared[i], weights[i], more);
        return more;
      });
    }
    parts[task] = sum;
  });
  for (size_t task = 0; task < tasks.size(); ++task) {
    i64* sum = squares[tasks[task].first].data;
    for (int i = 0; i < Squares::WORDS; ++i) sum[i] += parts[task].words[i];
  }
}

EXPORT(sum_squares)
EXPORT(discount_masks)
