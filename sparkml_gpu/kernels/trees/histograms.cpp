// Shares the building of histograms among threads.
#include <mutex>

#include "adders.h"
#include "steps.h"

namespace {

struct Request {
  Threads threads;
  const Span& span;
  const std::vector<Summand>& summands;
  const Partition& rows;
  Array<const i64> nodes;
  Maybe<const u8, 2> allowed;
  Array<i64, 4> histograms;

  i64 n_rows() const {
    i64 total = 0;
    for (i64 node : nodes) total += rows.of(node).size();
    return total;
  }
};

// Blocks of `width` features. A node is cut into runs of rows only as far as the threads need it.
std::vector<Task> plan(const Request& request, i64 width, double values_a_row, i64 runs_a_thread) {
  const Span& span = request.span;
  const i64 n_blocks = (span.stop - 1) / width - span.first / width + 1,
            n_threads = request.threads.count;
  const i64 n_rows = request.n_rows();
  const double merged = double(request.histograms[0].size()) * double(grain()) / 1024;
  const i64 longest = n_threads == 1 ? n_rows
                                     : std::max(n_rows * n_blocks / (runs_a_thread * n_threads),
                                                i64(merged / values_a_row));
  std::vector<Task> tasks;
  for (i64 slot = 0; slot < request.nodes.size(); ++slot) {
    const Range range = request.rows.of(request.nodes[slot]);
    const i64 n_runs = 1 + range.size() / (longest + 1);
    for (i64 first = span.first, stop; first < span.stop; first = stop) {
      stop = std::min(span.stop, (first / width + 1) * width);
      for (i64 run = 0; run < n_runs; ++run) {
        const Range own = {range.start + range.size() * run / n_runs,
                           range.start + range.size() * (run + 1) / n_runs};
        tasks.push_back({slot, first, stop, own, n_runs > 1});
      }
    }
  }
  if (n_threads > 1) {
    std::stable_sort(tasks.begin(), tasks.end(),
                     [](auto& a, auto& b) { return a.range.size() > b.range.size(); });
  }
  return tasks;
}

// On few rows, moving histograms between caches would cost as much as summing them. So each thread
// sums the features that it is going to search.
std::vector<Task> plan_by_features(const Request& request) {
  const i64 n_features = request.span.stop - request.span.first, n_shares = request.threads.count;
  std::vector<Task> tasks;
  for (i64 share = 0; share < n_shares; ++share) {
    const i64 first = request.span.first + n_features * share / n_shares,
              stop = request.span.first + n_features * (share + 1) / n_shares;
    for (i64 slot = 0; slot < request.nodes.size(); ++slot) {
      tasks.push_back({slot, first, stop, request.rows.of(request.nodes[slot]), false});
    }
  }
  return tasks;
}

template <typename Adder, typename Bins>
void run(const Request& request, const Bins& bins, const std::vector<Task>& tasks,
         bool from_home = false) {
  const Span& span = request.span;
  const i64 n_planes = request.histograms.shape[1];
  const Threads threads = request.threads.at_most(i64(tasks.size()));
  std::vector<std::unique_ptr<Adder>> adders(threads.count);
  std::vector<std::vector<u64>> spares(threads.count);
  std::vector<bool> begun(request.nodes.size() * (span.stop - span.first));
  std::mutex merging;
  const auto work = [&](i64 number, i64 thread) {
    const Task& task = tasks[number];
    const u8* allowed = request.allowed ? (*request.allowed)[task.slot].data : nullptr;
    const i64 edge = span.cell(task.first), n_cells = span.cell(task.stop) - edge;
    const Target final = {reinterpret_cast<Pair*>(request.histograms[task.slot].data) + edge,
                          span.n_cells()};
    Target target = final;
    if (task.shared) {
      spares[thread].assign(2 * n_planes * n_cells, 0);
      target = {reinterpret_cast<Pair*>(spares[thread].data()), n_cells};
    }
    for (i64 plane = 0; plane < n_planes && !task.shared; ++plane) {
      Pair* cells = final.cells + plane * final.plane_size;
      if (!allowed) memset(cells, 0, n_cells * sizeof(Pair));
      for (i64 feature = task.first; allowed && feature < task.stop; ++feature) {
        if (allowed[feature]) {
          memset(cells + span.cell(feature) - edge, 0, span.layout.n_cells(feature) * sizeof(Pair));
        }
      }
    }
    if (!adders[thread]) adders[thread].reset(new Adder(bins, span, n_planes));
    for (const Summand& summand : request.summands) {
      adders[thread]->add(task, allowed, request.rows.rows.data, summand, target);
    }
    if (!task.shared) return;
    const std::lock_guard lock(merging);
    auto has_sums = begun[task.slot * (span.stop - span.first) + task.first - span.first];
    for (i64 plane = 0; plane < n_planes; ++plane) {
      Pair *sums = final.cells + plane * final.plane_size, *own = target.cells + plane * n_cells;
      if (!has_sums) memcpy(sums, own, n_cells * sizeof(Pair));
      for (i64 i = 0, size = has_sums ? n_cells : 0; i < size; ++i) sums[i] += own[i];
    }
    has_sums = true;
  };
  from_home ? threads.each_from_home(i64(tasks.size()), work)
            : threads.each(i64(tasks.size()), work);
}

template <typename Bin>
void build(const Request& request, const DenseBins<const Bin>& bins) {
  const Span& span = request.span;
  require(bins.by_row.length() == request.rows.n_rows() &&
          bins.by_row.shape[1] >= span.layout.n_features());
  const i64 width = BLOCK_BYTES / sizeof(Bin), n_features = span.stop - span.first,
            n_threads = request.threads.count;
  const bool is_small = n_threads > 1 && request.n_rows() <= 2 * grain() * request.nodes.size() &&
                        4 * n_threads <= n_features && n_features <= width * n_threads;
  run<DenseAdder<Bin>>(
      request, bins,
      is_small ? plan_by_features(request) : plan(request, width, double(n_features), 4), is_small);
}

void build(Request request, const SparseBins& bins) {
  const i64 n_rows = request.rows.n_rows();
  check_offsets(bins.offsets, n_rows, bins.cells.size());
  request.allowed.reset();
  run<SparseAdder>(
      request, bins,
      plan(request, request.span.stop, 8.0 * (bins.cells.size() + 1) / (n_rows + 1), 1));
}

void complete_zero_bins(Threads threads, Array<i64, 4> histograms, Span span, NodeTable table,
                        Array<const i64> nodes) {
  span.check();
  require(histograms.has_shape(nodes.size(), table.n_planes, span.n_cells(), 2));
  threads.each(nodes.size() * table.n_planes, [&](i64 line, i64) {
    Pair* sums = reinterpret_cast<Pair*>(histograms.data) + line * span.n_cells();
    const Pair total = reinterpret_cast<const Pair*>(table[nodes[line / table.n_planes]] +
                                                     TOTALS)[line % table.n_planes];
    for (i64 feature = span.first; feature < span.stop; ++feature) {
      Pair absent = total, *own = sums + span.cell(feature);
      for (i64 bin = 0, n_cells = span.layout.n_cells(feature); bin < n_cells; ++bin) {
        absent -= own[bin];
      }
      own[span.layout.zero_bins[feature]] += absent;
    }
  });
}

}  // namespace

void build_histograms(Threads threads, SummedBins bins, Span span, std::vector<Summand> summands,
                      Partition rows, Array<const i64> nodes, Maybe<const u8, 2> allowed,
                      Array<i64, 4> histograms) {
  span.check();
  const i64 n_planes = histograms.shape[1];
  require(histograms.has_shape(nodes.size(), n_planes, span.n_cells(), 2));
  require(!allowed || allowed->has_shape(nodes.size(), span.layout.n_features()));
  for (const Summand& summand : summands) summand.check(rows.n_rows(), n_planes);
  if (!histograms.size()) return;
  std::visit(
      [&](const auto& own) {
        build({threads, span, summands, rows, nodes, allowed, histograms}, own);
      },
      bins);
}

EXPORT(build_histograms)
EXPORT(complete_zero_bins)
