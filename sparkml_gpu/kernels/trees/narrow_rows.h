// The commonest histogram: neighbouring features of one byte, and pairs that pack into a word.
//
// A processor makes one scattered store a cycle, and waits for only a dozen rows at once. So rows
// are copied into tiles at an even pace, in the shadow of the stores that add an earlier tile.
#pragma once
#include <array>
#include <utility>

#include "packing.h"

namespace {

// One thread's sums for one or several nodes, each of which has a slot.
class NarrowRows {
 public:
  static constexpr i64 MOST_LANES = 64;

  struct Source {
    Array<const u8, 2> by_row;
    i64 first, n_lanes;      // the features
    const i64* cell_starts;  // of those, and of the next
    const Pair* pairs;
    Packing packing;
    const u8* labels = nullptr;  // each row's node, if there are several
  };

  struct Slot {
    u8 label;                       // 0 without labels
    Pair* cells;                    // from the first feature's on
    std::vector<u32> refused = {};  // rows that it did not add
    Pair held = {};                 // no magnitude in its words is more
    u8* lines = nullptr;            // of the tile that is being filled
  };

  std::vector<Slot> slots;

  // Judges by some of the pairs, from `pair_at(0)` to `pair_at(size - 1)`.
  template <typename PairAt>
  static std::optional<Packing> packing_for(i64 size, PairAt pair_at) {
    constexpr i64 N_SAMPLED = 32;
    Pair sum = {0, 0};
    for (i64 i = 0; size && i < N_SAMPLED; ++i) sum += magnitude(pair_at(i * size / N_SAMPLED));
    for (Packing packing : {HALVES, WITH_COUNT}) {
      if (packing.holds(sum) && packing.holds(sum * (2 * HEIGHT / N_SAMPLED))) return packing;
    }
    return {};
  }

  // For the labels and cells in `slots`.
  void start(const Source& source) {
    require(0 < source.n_lanes && source.n_lanes <= MOST_LANES);
    source_ = source;
    for (i64 lane = 0; lane < source.n_lanes; ++lane) require(n_cells(lane) <= STRIDE);
    const i64 line_bytes = (BINS_AT + std::max(source.n_lanes, COPIED_BYTES) + 7) / 8 * 8;
    if (line_bytes != copier_.line_bytes) rooms_.clear(), unused_.clear();
    copier_ = {source.by_row.data + source.first,
               source.by_row.shape[1],
               source.n_lanes,
               line_bytes,
               source.pairs,
               source.packing.word(1, 0),
               source.labels,
               tails_};
    words_.resize(std::max<size_t>(words_.size(), slots.size() * source.n_lanes * STRIDE));
    for (Slot& slot : slots) open(slot);
  }

  // The rows ascend.
  void add(const u32* rows, const u32* end) {
    if (!source_.labels && end - rows >= HEIGHT && end[-1] - rows[0] == end - rows - 1) {
      return add_in_place(rows[0], rows[0] + (end - rows));
    }
    const i64 last_start = source_.by_row.size() - source_.first - COPIED_BYTES;
    for (; rows < end && end[-1] * copier_.row_bytes > last_start; --end) {
      for (Slot& slot : slots) {  // its copy would reach past the array
        if (!source_.labels || source_.labels[end[-1]] == slot.label)
          slot.refused.push_back(end[-1]);
      }
    }
    copier_.next = rows;
    for (i64 n_tiles = 1; copier_.next < end; ++n_tiles) {
      if (n_tiles % 256 == 0) check_interrupt();
      const i64 lacking = HEIGHT - close_tiles(HEIGHT), n_left = end - copier_.next;
      if (!closed_.empty() && n_left > ROWS_AHEAD) {
        add_tile(std::min(HEIGHT + lacking, n_left - ROWS_AHEAD));
        continue;
      }
      const u32* stop = copier_.next + std::min(std::max(lacking, ROWS_AHEAD), n_left);
      source_.labels ? copy_only<true>(stop, end - 1) : copy_only<false>(stop, end - 1);
    }
  }

  void finish() {
    for (close_tiles(1); !closed_.empty();) add_tile(0);
    for (Slot& slot : slots) unpack(slot), unused_.push_back(slot.lines);
  }

 private:
  static constexpr i64 STRIDE = 257;     // words from one feature's cells to the next one's
  static constexpr int PASS_LANES = 10;  // whose cells leave a third of the L1 cache to the rows
  static constexpr i64 HEIGHT = 1020;    // at which a tile is closed; it has room for twice that
  static constexpr i64 ROWS_AHEAD = 32;
  // A tile has a line for each row: its packed amount, its number, and at least so many bins.
  static constexpr i64 ROW_AT = 8, BINS_AT = 12, COPIED_BYTES = 16;

  // Of a tile that is being filled.
  struct Tail {
    Pair magnitudes;
    u8* line;
  };

  struct Tile {
    Slot* slot;
    u8* lines;
    Tail tail;
  };

  struct Stream {
    const u8* first;
    i64 step;
  };

  struct Copier {
    const u8* bins;
    i64 row_bytes, n_lanes, line_bytes;
    const Pair* pairs;
    u64 factor;  // a shift would need a register of its own
    const u8* labels;
    Tail* tails;  // by label
    const u32* next = nullptr;

    // Without DEALS, all rows go to `only`.
    template <bool DEALS>
    FORMULA void copy(i64 later_row, Tail& only) {
      __builtin_prefetch(bins + later_row * row_bytes), __builtin_prefetch(pairs + later_row);
      const u32 row = *next++;
      Tail& tail = DEALS ? tails[labels[row]] : only;
      u8* line = std::exchange(tail.line, tail.line + line_bytes);
      if (DEALS) __builtin_prefetch(line + 256, 1);
      tail.magnitudes += magnitude(pairs[row]);
      const u64* pair = opaque(reinterpret_cast<const u64*>(pairs + row));
      const u64 amount = pair[0] * factor + pair[1];
      memcpy(line, &amount, sizeof amount), memcpy(line + ROW_AT, &row, sizeof row);
      const auto copy_from = [line, own = bins + row * row_bytes](i64 lane) {
        memcpy(line + BINS_AT + lane, own + lane, COPIED_BYTES);
      };
      copy_from(0);
      if (n_lanes > COPIED_BYTES) copy_from(n_lanes - COPIED_BYTES);
      if (n_lanes > 2 * COPIED_BYTES)
        copy_from(COPIED_BYTES), copy_from(n_lanes - 2 * COPIED_BYTES);
    }
  };

  Source source_;
  Copier copier_ = {};
  Tail tails_[256];
  std::vector<Tile> closed_;
  std::vector<u64> words_;  // zeros, but between `start` and `finish`
  std::vector<std::unique_ptr<u8[]>> rooms_;
  std::vector<u8*> unused_;

  i64 n_cells(i64 lane) const { return source_.cell_starts[lane + 1] - source_.cell_starts[lane]; }

  u64* words_of(const Slot& slot) {
    return words_.data() + (&slot - slots.data()) * source_.n_lanes * STRIDE;
  }

  void open(Slot& slot) {
    if (unused_.empty()) {
      unused_.push_back(rooms_.emplace_back(scratch<u8>(2 * HEIGHT * copier_.line_bytes)).get());
    }
    slot.lines = unused_.back(), unused_.pop_back();
    tails_[slot.label] = {Pair{0, 0}, slot.lines};
  }

  // Closes those of so many rows or more, and returns the most that any other has.
  i64 close_tiles(i64 height) {
    i64 most_bytes = 0;
    for (Slot& slot : slots) {
      const i64 n_bytes = tails_[slot.label].line - slot.lines;
      if (n_bytes < height * copier_.line_bytes) {
        most_bytes = std::max(most_bytes, n_bytes);
      } else {
        closed_.push_back({&slot, slot.lines, tails_[slot.label]}), open(slot);
      }
    }
    return most_bytes / copier_.line_bytes;
  }

  void unpack(Slot& slot, i64 lane) {
    source_.packing.unpack(words_of(slot) + lane * STRIDE, n_cells(lane),
                           slot.cells + source_.cell_starts[lane] - source_.cell_starts[0]);
  }

  void unpack(Slot& slot) {
    for (i64 lane = 0; (slot.held[0] | slot.held[1]) && lane < source_.n_lanes; ++lane) {
      unpack(slot, lane);
    }
    slot.held = Pair{0, 0};
  }

  // Most features spread their rows over many words, and to look costs less than to unpack.
  void make_room(Slot& slot, Pair more) {
    const Packing packing = source_.packing;
    if (packing.holds(slot.held + more)) return;
    const Pair light = packing.limits() / 8;
    if (!packing.holds(light + more)) return unpack(slot);
    for (i64 lane = 0; lane < source_.n_lanes; ++lane) {
      if (!packing.are_within(words_of(slot) + lane * STRIDE, n_cells(lane), light)) {
        unpack(slot, lane);
      }
    }
    slot.held = light;
  }

  // Meanwhile it copies up to `n_wanted` rows.
  void add_tile(i64 n_wanted) {
    const auto [slot, lines, tail] = closed_.back();
    closed_.pop_back(), unused_.push_back(lines);
    if (!source_.packing.holds(tail.magnitudes)) {
      for (const u8* line = lines; line < tail.line; line += copier_.line_bytes) {
        memcpy(&slot->refused.emplace_back(), line + ROW_AT, sizeof(u32));
      }
      return;
    }
    make_room(*slot, tail.magnitudes);
    slot->held += tail.magnitudes;
    const i64 n_copied = std::min(n_wanted, (tail.line - lines) / copier_.line_bytes) / n_passes();
    for (i64 pass = 0; pass < n_passes(); ++pass) {
      const i64 first = first_lane(pass);
      const Loops& loops = loops_for(first_lane(pass + 1) - first);
      (source_.labels ? loops.dealing : loops.keeping)(
          lines, tail.line, first, words_of(*slot) + first * STRIDE, copier_, n_copied, n_passes());
    }
  }

  // Rows with no gaps, as the root's, are tiles already.
  void add_in_place(i64 top, i64 stop) {
    Slot& slot = slots[0];
    u64 amounts[HEIGHT];
    for (i64 n_tiles = 1; top < stop; top += HEIGHT, ++n_tiles) {
      if (n_tiles % 256 == 0) check_interrupt();
      const i64 height = std::min(HEIGHT, stop - top), row_bytes = copier_.row_bytes;
      const Pair more = source_.packing.pack(source_.pairs + top, height, amounts);
      if (!source_.packing.holds(more)) {
        for (i64 row = top; row < top + height; ++row) slot.refused.push_back(u32(row));
        continue;
      }
      make_room(slot, more);
      slot.held += more;
      const i64 next = std::min(top + height, stop - height);
      const Stream later_bins = {copier_.bins + next * row_bytes, row_bytes},
                   later_pairs = {reinterpret_cast<const u8*>(source_.pairs + next), sizeof(Pair)};
      for (i64 pass = 0; pass < n_passes(); ++pass) {
        const i64 first = first_lane(pass);
        const Stream bins = {copier_.bins + top * row_bytes + first, row_bytes};
        loops_for(first_lane(pass + 1) - first)
            .in_place(amounts, height, bins, words_of(slot) + first * STRIDE,
                      pass ? later_pairs : later_bins);
      }
    }
  }

  i64 n_passes() const { return (source_.n_lanes + PASS_LANES - 1) / PASS_LANES; }
  i64 first_lane(i64 pass) const { return source_.n_lanes * pass / n_passes(); }

  template <bool DEALS>
  void copy_only(const u32* stop, const u32* last) {
    Copier own = copier_;
    Tail only = tails_[0];
    while (own.next < stop)
      own.copy<DEALS>(own.next[std::min<i64>(ROWS_AHEAD, last - own.next)], only);
    copier_.next = stop;
    if (!DEALS) tails_[0] = only;
  }

  template <int LANES>
  static FORMULA void add_line(const u8* line, i64 first_lane, u64* words) {
    u64 amount;
    memcpy(&amount, line, sizeof amount);
    add_row<LANES>(amount, line + BINS_AT + first_lane, words);
  }

  template <int LANES>
  static FORMULA void add_row(u64 amount, const u8* bins, u64* words) {
    for (int lane = 0; lane + 1 < LANES; lane += 2) {
      u16 read;
      memcpy(&read, bins + lane, sizeof read);
      const u64 two = opaque(u64(read));
      words[lane * STRIDE + opaque(u64(u8(two)))] += amount;
      words[(lane + 1) * STRIDE + opaque(two >> 8)] += amount;
    }
    if (LANES % 2) words[(LANES - 1) * STRIDE + bins[LANES - 1]] += amount;
  }

  // Adds some lanes of a tile, and copies a row for every `period` lines.
  template <bool DEALS, int LANES>
  static void pass(const u8* line, const u8* end, i64 first_lane, u64* words, Copier& copier,
                   i64 n_copied, i64 period) {
    Copier own = copier;
    Tail only = own.tails[0];
    for (const u32* stop = copier.next += n_copied; own.next < stop;) {
      own.copy<DEALS>(own.next[ROWS_AHEAD], only);
      const u8* due = line + period * own.line_bytes;
      do add_line<LANES>(line, first_lane, words);
      while ((line += own.line_bytes) < due);
    }
    if (!DEALS) own.tails[0] = only;
    for (; line < end; line += own.line_bytes) add_line<LANES>(line, first_lane, words);
  }

  template <int LANES>
  static void pass_in_place(const u64* amounts, i64 height, Stream bins, u64* words,
                            Stream fetched) {
    for (i64 i = 0; i < height; ++i) {
      __builtin_prefetch(fetched.first + i * fetched.step, 0, 2);
      add_row<LANES>(amounts[i], bins.first + i * bins.step, words);
    }
  }

  struct Loops {
    decltype(&pass<false, 1>) keeping, dealing;
    decltype(&pass_in_place<1>) in_place;
  };

  template <int... WIDTHS>
  static std::array<Loops, PASS_LANES> loops_of_each(std::integer_sequence<int, WIDTHS...>) {
    return {Loops{pass<false, WIDTHS + 1>, pass<true, WIDTHS + 1>, pass_in_place<WIDTHS + 1>}...};
  }

  static const Loops& loops_for(i64 n_lanes) {
    static const auto all = loops_of_each(std::make_integer_sequence<int, PASS_LANES>());
    return all[n_lanes - 1];
  }
};

}  // namespace
