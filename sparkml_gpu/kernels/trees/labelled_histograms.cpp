// The histograms of nodes whose rows have labels. See devices/cpu/labels.py.
#include "adders.h"
#include "steps.h"

namespace {

constexpr i64 GRAINS_A_RUN = 4;

// One thread's share of a sweep.
struct Sweeper {
  NarrowRows narrow;
  std::unique_ptr<u32[]> listed = scratch<u32>(GRAINS_A_RUN * grain());
  std::vector<u64> spare;  // histograms, on all threads but the first
};

// Adds the rows of all nodes in one sweep through memory. A deep node's own rows lie so far apart
// that each would cost a walk of the page tables.
void sweep(Threads threads, const DenseBins<const u8>& bins, const Span& span,
           const Summand& summand, Packing packing, Array<const u8> labels, Array<const i64> nodes,
           Array<i64, 4> histograms) {
  const i64 n_cells = span.n_cells();
  const auto cells_of = [&](i64 slot) {
    return reinterpret_cast<Pair*>(histograms[slot][summand.plane].data);
  };
  LabelSet wanted;
  for (i64 node : nodes)
    require(0 <= node && node < 255 && !wanted.has(u8(node))), wanted.add(u8(node));
  const bool deals = nodes.size() > 1;
  std::vector<std::unique_ptr<Sweeper>> sweepers(threads.count);
  // Runs are long and few, so every thread has as many.
  const i64 n_runs = threads.count * (1 + labels.size() / (threads.count * GRAINS_A_RUN * grain()));
  threads.each_from_home(n_runs, [&](i64 run, i64 thread) {
    const i64 start = labels.size() * run / n_runs, stop = labels.size() * (run + 1) / n_runs;
    if (!sweepers[thread]) {
      Sweeper& own = *(sweepers[thread] = std::make_unique<Sweeper>());
      own.spare.resize(thread ? 2 * nodes.size() * n_cells : 0);
      for (i64 slot = 0; slot < nodes.size(); ++slot) {
        Pair* cells =
            thread ? reinterpret_cast<Pair*>(own.spare.data()) + slot * n_cells : cells_of(slot);
        own.narrow.slots.push_back({u8(deals * nodes[slot]), cells});
      }
      own.narrow.start({bins.by_row, span.first, span.stop - span.first,
                        &span.layout.cell_starts[span.first],
                        reinterpret_cast<const Pair*>(summand.pairs.data), packing,
                        deals ? labels.data : nullptr});
    }
    u32* listed = sweepers[thread]->listed.get();
    sweepers[thread]->narrow.add(listed, list_wanted(labels.data, start, stop, wanted, listed));
  });
  threads.each_from_home(threads.count, [&](i64 thread, i64) {
    if (!sweepers[thread]) return;
    sweepers[thread]->narrow.finish();
    const auto adder = std::make_unique<DenseAdder<u8>>(bins, span, 1);
    for (NarrowRows::Slot& slot : sweepers[thread]->narrow.slots) {
      std::sort(slot.refused.begin(), slot.refused.end());
      const Task task = {0, span.first, span.stop, {0, i64(slot.refused.size())}, false};
      adder->add(task, nullptr, slot.refused.data(), {summand.pairs, 0, {}, false},
                 {slot.cells, n_cells});
    }
  });
  threads.each(nodes.size(), [&](i64 slot, i64) {
    for (i64 thread = 1; thread < threads.count; ++thread) {
      if (!sweepers[thread]) continue;
      Pair *sums = cells_of(slot), *own = sweepers[thread]->narrow.slots[slot].cells;
      for (i64 i = 0; i < n_cells; ++i) sums[i] += own[i];
    }
  });
}

}  // namespace

void build_by_labels(Threads threads, DenseBins<const u8> bins, Span span,
                     std::vector<Summand> summands, Array<const u8> labels, Partition rows,
                     Array<const i64> nodes, Maybe<const u8, 2> allowed, Array<i64, 4> histograms) {
  span.check();
  const i64 n_rows = labels.size(), n_planes = histograms.shape[1], width = span.stop - span.first;
  require(histograms.has_shape(nodes.size(), n_planes, span.n_cells(), 2));
  require(bins.by_row.length() == n_rows && bins.by_row.shape[1] >= span.stop);
  std::vector<Packing> packings;
  for (const Summand& summand : summands) {
    summand.check(n_rows, n_planes);
    const Pair* pairs = reinterpret_cast<const Pair*>(summand.pairs.data);
    const auto packing = NarrowRows::packing_for(n_rows, [&](i64 row) { return pairs[row]; });
    if (packing && !summand.row_planes) packings.push_back(*packing);
  }
  // Each thread of a sweep has cells for every node, which few rows do not repay.
  const bool pays = n_rows >= threads.count * std::max(nodes.size(), GRAINS_A_RUN) * grain();
  const bool may_sweep = !allowed && 0 < width && width <= NarrowRows::MOST_LANES &&
                         packings.size() == summands.size() &&
                         !std::count(nodes.begin(), nodes.end(), NO_NODE);
  if (!pays || !may_sweep) {
    list_rows(threads, labels, nodes, rows);
    return build_histograms(threads, bins, span, summands, rows, nodes, allowed, histograms);
  }
  threads.spread(histograms.size(), grain(), [&](i64 start, i64 stop, i64) {
    std::fill(histograms.data + start, histograms.data + stop, 0);
  });
  for (size_t i = 0; i < summands.size(); ++i) {
    sweep(threads, bins, span, summands[i], packings[i], labels, nodes, histograms);
  }
}

EXPORT(build_by_labels)
