// Adds the rows of one task of histograms.cpp to their cells.
#pragma once
#include "narrow_rows.h"

namespace {

// Of a row's bins: a cache line, and a histogram that stays in the L2.
constexpr i64 BLOCK_BYTES = 64;
constexpr i64 TILE_ROWS = 512;
constexpr i64 RUN_ROWS = 16;  // that are summed between two bursts of prefetches

// Some features of some rows of one node.
struct Task {
  i64 slot, first, stop;
  Range range;
  bool shared;  // other tasks have the node's other rows
};

// Where a task's sums go: `cells` is the first cell of its first feature, in plane 0.
struct Target {
  Pair* cells;
  i64 plane_size;
};

// Gathered rows. Their bins are in words of 8 bytes, of which each has a padded line.
struct Tile {
  i64 height;
  Pair pairs[TILE_ROWS];
  u64 packed[TILE_ROWS];
  u64 planes[TILE_ROWS];
  u64 words[BLOCK_BYTES / 8][TILE_ROWS + 8];
};

// Brings the next tile's rows into the cache, a few at a time, while this one is summed.
struct Fetcher {
  const u32 *next, *end;
  const char* bins;
  i64 row_bytes, burst;
  const Pair* pairs;

  FORMULA void fetch() {
    const u32 *row = next, *stop = next += std::min(burst, i64(end - next));
    for (; row < stop; ++row) {
      __builtin_prefetch(bins + *row * row_bytes, 0, 2);
      __builtin_prefetch(pairs + *row, 0, 2);
    }
  }
};

// Sums some neighbouring features of a tile, whose cells together fit in the L1 cache.
template <int LANES, bool PLANES, typename Bin, typename Cell>
__attribute__((noinline)) void add_lanes(const Tile& tile, const Bin* bins, const Cell* amounts,
                                         Cell* cells, const i64* starts, i64 plane_size,
                                         Fetcher& fetcher) {
  using Two =
      std::conditional_t<sizeof(Bin) == 1, u16, u32>;  // read at once, as loads are the limit
  Cell* lanes[LANES];
  for (int lane = 0; lane < LANES; ++lane) lanes[lane] = opaque(cells + starts[lane]);
  for (i64 top = 0, height = tile.height; top < height; top += RUN_ROWS) {
    fetcher.fetch();
    for (i64 i = top, stop = std::min(top + RUN_ROWS, height); i < stop; ++i) {
      const Bin* own = bins + i * (8 / sizeof(Bin));
      const Cell amount = amounts[i];
      const u64 plane = PLANES ? tile.planes[i] * plane_size : 0;
      if constexpr (LANES == 1) lanes[0][plane + own[0]] += amount;
      for (int lane = 0; lane + 1 < LANES; lane += 2) {
        Two read;
        memcpy(&read, own + lane, sizeof read);
        const u64 two = opaque(u64(read));
        lanes[lane][plane + Bin(two)] += amount;
        lanes[lane + 1][plane + (two >> 8 * sizeof(Bin))] += amount;
      }
    }
  }
}

// One thread's sums of dense bins.
//
// Where a tile's amounts are small, they are packed. The words move to the histogram before either
// half can overflow.
template <typename Bin>
class DenseAdder {
 public:
  DenseAdder(const DenseBins<const Bin>& bins, const Span& span, i64 n_planes)
      : by_row_(bins.by_row), span_(span), n_planes_(n_planes) {}

  void add(const Task& task, const u8* allowed, const u32* rows, const Summand& summand,
           Target target) {
    n_lanes_ = 0;
    i64 n_cells = 0;
    for (i64 feature = task.first; feature < task.stop; ++feature) {
      if (allowed && !allowed[feature]) continue;
      features_[n_lanes_] = feature;
      starts_[n_lanes_] = span_.cell(feature) - span_.cell(task.first);
      packed_starts_[n_lanes_++] = n_cells;
      n_cells += span_.layout.n_cells(feature);
    }
    if (!n_lanes_) return;
    packed_starts_[n_lanes_] = n_cells;
    target.cells += summand.plane * target.plane_size;
    const i64 n_used = summand.row_planes ? n_planes_ - summand.plane : 1;
    // For fewer rows, moving the words would cost more than they save.
    const bool may_pack = task.range.size() * n_lanes_ > 4 * n_used * n_cells;
    const Pair* pairs = reinterpret_cast<const Pair*>(summand.pairs.data);
    const u32 *top = rows + task.range.start, *end = rows + task.range.stop;
    if (n_cells == 1 && !summand.row_planes)
      return add_to_one(top, end, pairs, target.cells[starts_[0]]);
    if constexpr (sizeof(Bin) == 1) {
      if (may_pack && !summand.row_planes && are_neighbours()) {
        add_narrow(top, end, pairs, target);
      }
    }
    if (top == end) return;
    if (may_pack && i64(packed_.size()) < n_used * n_cells) packed_.resize(n_used * n_cells);

    const char* first_bin = reinterpret_cast<const char*>(by_row_.data + features_[0]);
    const i64 row_bytes = by_row_.shape[1] * sizeof(Bin);
    Fetcher{top, end, first_bin, row_bytes, 32, pairs}.fetch();
    Pair held = {0, 0};  // the magnitudes in `packed_`
    for (i64 n_tiles = 1; top < end; top += tile_.height, ++n_tiles) {
      if (n_tiles % 256 == 0) check_interrupt();
      tile_.height = std::min(TILE_ROWS, i64(end - top));
      gather(top, pairs, data_or_null(summand.row_planes), n_used);
      const Pair more =
          may_pack ? HALVES.pack(tile_.pairs, tile_.height, tile_.packed) : HALVES.limits();
      const bool packs = HALVES.holds(4 * more);
      const i64 widest = packs ? PER_WORD : 4, n_passes = (n_lanes_ + widest - 1) / widest;
      const u32* next = top + tile_.height;
      Fetcher fetcher{next,      next + std::min(TILE_ROWS, i64(end - next)), first_bin,
                      row_bytes, (RUN_ROWS + n_passes - 1) / n_passes,        pairs};
      if (!packs) {
        add_tile(tile_.pairs, target.cells, starts_, target.plane_size, n_used, fetcher);
        continue;
      }
      if (!HALVES.holds(held + more)) {
        unpack(target, n_used), held = Pair{0, 0};
      }
      held += more;
      add_tile(tile_.packed, packed_.data(), packed_starts_, n_cells, n_used, fetcher);
    }
    if (held[0] | held[1]) unpack(target, n_used);
  }

 private:
  static constexpr i64 PER_WORD = 8 / sizeof(Bin), MOST_LANES = BLOCK_BYTES / sizeof(Bin);

  const Array<const Bin, 2> by_row_;
  const Span span_;
  const i64 n_planes_;
  i64 n_lanes_, features_[MOST_LANES], starts_[MOST_LANES], packed_starts_[MOST_LANES + 1];
  std::vector<u64> packed_;  // zeros, but within `add`
  Tile tile_;
  NarrowRows narrow_;

  // A node's totals.
  static void add_to_one(const u32* row, const u32* end, const Pair* pairs, Pair& cell) {
    Pair sum = cell;
    for (; row < end; ++row) {
      if ((end - row) % (256 * TILE_ROWS) == 0) check_interrupt();
      __builtin_prefetch(pairs + row[std::min<i64>(64, end - 1 - row)]);
      sum += pairs[*row];
    }
    cell = sum;
  }

  bool are_neighbours() const { return features_[n_lanes_ - 1] - features_[0] < n_lanes_; }

  // Leaves between `top` and `end` the rows that it has not added.
  void add_narrow(const u32*& top, const u32*& end, const Pair* pairs, Target target) {
    const auto packing = NarrowRows::packing_for(end - top, [&](i64 i) { return pairs[top[i]]; });
    if (!packing) return;
    narrow_.slots = {{0, target.cells + starts_[0]}};
    narrow_.start({by_row_, features_[0], n_lanes_, packed_starts_, pairs, *packing});
    narrow_.add(top, end), narrow_.finish();
    top = narrow_.slots[0].refused.data(), end = top + narrow_.slots[0].refused.size();
  }

  Bin* lane(i64 number) {
    return reinterpret_cast<Bin*>(tile_.words[number / PER_WORD]) + number % PER_WORD;
  }

  template <int WORDS>
  void gather_words(const u32* rows, const Pair* pairs, i64 n_words) {
    if constexpr (WORDS > 1) {
      if (n_words < WORDS) return gather_words<WORDS - 1>(rows, pairs, n_words);
    }
    const Bin* first = by_row_.data + features_[0];
    for (i64 i = 0, height = tile_.height, row_size = by_row_.shape[1]; i < height; ++i) {
      const i64 row = rows[i];
      tile_.pairs[i] = pairs[row];
      for (int k = 0; k < WORDS; ++k) {
        memcpy(&tile_.words[k][i], first + row * row_size + k * PER_WORD, 8);
      }
    }
  }

  void gather(const u32* rows, const Pair* pairs, const u16* row_planes, i64 n_used) {
    const i64 n_words = (n_lanes_ + PER_WORD - 1) / PER_WORD, row_size = by_row_.shape[1],
              height = tile_.height;
    if (are_neighbours() && features_[0] + n_words * PER_WORD <= row_size) {
      gather_words<BLOCK_BYTES / 8>(rows, pairs, n_words);
    } else {
      for (i64 i = 0; i < height; ++i) tile_.pairs[i] = pairs[rows[i]];
      for (i64 k = 0; k < n_lanes_; ++k) {
        const Bin* column = by_row_.data + features_[k];
        Bin* own = lane(k);
        for (i64 i = 0; i < height; ++i) own[i * PER_WORD] = column[rows[i] * row_size];
      }
    }
    for (i64 i = 0; row_planes && i < height; ++i) {
      tile_.planes[i] = row_planes[rows[i]];
      require(i64(tile_.planes[i]) < n_used);
    }
  }

  void unpack(Target target, i64 n_used) {
    for (i64 plane = 0; plane < n_used; ++plane) {
      for (i64 k = 0; k < n_lanes_; ++k) {
        HALVES.unpack(&packed_[plane * packed_starts_[n_lanes_] + packed_starts_[k]],
                      packed_starts_[k + 1] - packed_starts_[k],
                      target.cells + plane * target.plane_size + starts_[k]);
      }
    }
  }

  template <typename Cell, int LANES = sizeof(Cell) == 8 ? PER_WORD : 4>
  void add_tile(const Cell* amounts, Cell* cells, const i64* starts, i64 plane_size, i64 n_used,
                Fetcher& fetcher, i64 k = 0) {
    const auto add =
        n_used > 1 ? add_lanes<LANES, true, Bin, Cell> : add_lanes<LANES, false, Bin, Cell>;
    for (; k + LANES <= n_lanes_; k += LANES) {
      add(tile_, lane(k), amounts, cells, starts + k, plane_size, fetcher);
    }
    if constexpr (LANES > 1)
      add_tile<Cell, LANES / 2>(amounts, cells, starts, plane_size, n_used, fetcher, k);
  }
};

class SparseAdder {
 public:
  SparseAdder(const SparseBins& bins, const Span& span, i64 n_planes)
      : bins_(bins), span_(span), n_planes_(n_planes) {}

  void add(const Task& task, const u8*, const u32* rows, const Summand& summand,
           Target target) const {
    const Pair* pairs = reinterpret_cast<const Pair*>(summand.pairs.data);
    const i64 first_cell = span_.layout.cell_starts[task.first],
              stop_cell = span_.layout.cell_starts[task.stop];
    const i32* cells = bins_.cells.data;
    const bool is_whole = task.stop - task.first == span_.layout.n_features();
    for (i64 at = task.range.start, last = task.range.stop - 1; at <= last; ++at) {
      if (at % 4096 == 0) check_interrupt();
      bins_.prefetch(rows + at, rows + last);
      __builtin_prefetch(pairs + rows[std::min(at + 8, last)]);
      const i64 row = rows[at], plane = summand.plane_of(row), end = bins_.offsets[row + 1];
      require(plane < n_planes_);
      Pair* sums = target.cells + plane * target.plane_size;
      const Pair pair = pairs[row];
      i64 entry =
          first_cell ? lower_bound(cells, bins_.offsets[row], end, first_cell) : bins_.offsets[row];
      const i64 next = rows[std::min(at + 1, last)], next_end = bins_.offsets[next + 1];
      for (i64 later = bins_.offsets[next]; is_whole && later < next_end; ++later) {
        __builtin_prefetch(sums + cells[later], 1);
      }
      for (; entry < end && cells[entry] < stop_cell; ++entry) {
        sums[cells[entry] - first_cell] += pair;
      }
    }
  }

 private:
  const SparseBins bins_;
  const Span span_;
  const i64 n_planes_;
};

}  // namespace
