// The commonest histogram: neighbouring features of one byte, and pairs that pack into a word.
//
// A processor makes one scattered store a cycle, and waits for only a dozen rows at once. So while
// a tile is added, the next one's rows are fetched at an even pace, in the shadow of those stores.
#pragma once
#include <array>
#include <utility>

#include "views.h"

namespace {

FORMULA u64 magnitude(u64 amount) { return i64(amount) < 0 ? -amount : amount; }

FORMULA Pair magnitude(Pair pair) {
  const Pair signs = -(pair >> 63);
  return (pair ^ signs) - signs;
}

// Stays in a register as it is. What GCC would make of it takes twice the instructions.
template <typename T>
FORMULA T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// A pair in one word, of which the second amount has so many low bits.
struct Packing {
  int low_bits;

  // No sum of magnitudes may reach these.
  Pair limits() const { return Pair{1ull << (63 - low_bits), 1ull << (low_bits - 1)}; }

  bool holds(Pair magnitudes) const {
    return magnitudes[0] < limits()[0] && magnitudes[1] < limits()[1];
  }

  FORMULA u64 word(u64 one, u64 other) const { return (one << low_bits) + other; }
  FORMULA i64 first(u64 word) const { return i64(word + (1ull << (low_bits - 1))) >> low_bits; }
  FORMULA i64 second(u64 word) const { return i64(word - (u64(first(word)) << low_bits)); }
};

constexpr Packing HALVES = {32};
constexpr Packing WITH_COUNT = {14};  // for a precise gradient beside a small whole weight

class NarrowRows {
 public:
  static constexpr i64 STRIDE = 257;  // words from one feature's cells to the next one's
  static constexpr i64 MOST_LANES = 64, ROWS_AHEAD = 32;
  static constexpr i64 HEIGHT = 1020;      // of a tile, which 1 to 6 passes share evenly
  static constexpr i64 COPIED_BYTES = 16;  // at least, of each row, however few are wanted

  struct Source {
    const u8* bins;  // of row 0, from the first feature on
    i64 row_bytes, n_lanes;
    const Pair* pairs;
    Packing packing;
  };

  void start(Source source, const u32* rows, const u32* end) {
    copier_ = {source, source.packing.word(1, 0), 8 + (source.n_lanes + 7) / 8 * 8, rows};
    end_ = end;
    begin_tile(), finish_tile();
  }

  // Of the tile that is to be added next. It is 0 after the last.
  i64 height() const { return height_; }

  // The tile's two sums of magnitudes, or the limits if an amount has no room.
  Pair magnitudes() const {
    const Packing packing = copier_.source.packing;
    return packing.holds(copier_.bits) ? copier_.magnitudes : packing.limits();
  }

  void add_tile(u64* words) {
    static const auto passes = for_each_width(std::make_integer_sequence<int, PASS_LANES>());
    const i64 n_lanes = copier_.source.n_lanes, n_passes = (n_lanes + PASS_LANES - 1) / PASS_LANES;
    const i64 height = height_;
    const u8* lines = tiles_[side_];
    begin_tile();
    i64 n_left = std::min(height_, end_ - copier_.next - ROWS_AHEAD);
    for (i64 pass = 0, first = 0, stop; pass < n_passes; ++pass, first = stop) {
      stop = n_lanes * (pass + 1) / n_passes;
      const i64 n_copied = std::clamp(n_left, 0ll, height / n_passes);
      passes[stop - first - 1](lines, first, height, words + first * STRIDE, copier_, n_copied,
                               n_passes);
      n_left -= n_copied;
    }
    finish_tile();
  }

 private:
  static constexpr int PASS_LANES = 10;  // whose cells leave a third of the L1 cache to the rows

  // Writes a line for each row: its packed amount, and its bins.
  struct Copier {
    Source source;
    u64 factor;  // a shift would need a register of its own
    i64 line_bytes;
    const u32* next;
    u8* line = nullptr;
    Pair magnitudes = {}, bits = {};

    FORMULA void copy(i64 later_row) {
      __builtin_prefetch(source.bins + later_row * source.row_bytes);
      __builtin_prefetch(source.pairs + later_row);
      const i64 row = *next++;
      const Pair sizes = magnitude(source.pairs[row]);
      magnitudes += sizes, bits |= sizes;
      const u64* pair = opaque(reinterpret_cast<const u64*>(source.pairs + row));
      const u64 amount = pair[0] * factor + pair[1];
      memcpy(line, &amount, 8);
      const u8* bins = source.bins + row * source.row_bytes;
      const auto copy_from = [&](i64 lane) { memcpy(line + 8 + lane, bins + lane, COPIED_BYTES); };
      copy_from(0);
      if (source.n_lanes > COPIED_BYTES) copy_from(source.n_lanes - COPIED_BYTES);
      if (source.n_lanes > 2 * COPIED_BYTES) {
        copy_from(COPIED_BYTES), copy_from(source.n_lanes - 2 * COPIED_BYTES);
      }
      line += line_bytes;
    }
  };

  Copier copier_;
  const u32 *tile_end_, *end_;
  i64 height_;
  bool side_ = false;
  u8 tiles_[2][HEIGHT * (8 + MOST_LANES)];

  void begin_tile() {
    side_ = !side_, height_ = std::min(HEIGHT, i64(end_ - copier_.next));
    tile_end_ = copier_.next + height_;
    copier_.line = tiles_[side_], copier_.magnitudes = copier_.bits = Pair{0, 0};
  }

  void finish_tile() {
    Copier own = copier_;
    for (const u32 *stop = tile_end_, *last = end_ - 1; own.next < stop;) {
      own.copy(own.next[std::min<i64>(ROWS_AHEAD, last - own.next)]);
    }
    copier_ = own;
  }

  template <int LANES>
  static FORMULA void add_line(const u8* line, i64 first_lane, u64* words) {
    u64 amount;
    memcpy(&amount, line, 8);
    const u8* bins = line + 8 + first_lane;
    for (int lane = 0; lane + 1 < LANES; lane += 2) {
      u16 read;
      memcpy(&read, bins + lane, sizeof read);
      const u64 two = opaque(u64(read));
      words[lane * STRIDE + opaque(u64(u8(two)))] += amount;
      words[(lane + 1) * STRIDE + opaque(two >> 8)] += amount;
    }
    if (LANES % 2) words[(LANES - 1) * STRIDE + bins[LANES - 1]] += amount;
  }

  // Adds some lanes of a tile, and copies a row of the next for every `period` lines.
  template <int LANES>
  static void pass(const u8* line, i64 first_lane, i64 height, u64* words, Copier& copier,
                   i64 n_copied, i64 period) {
    Copier own = copier;
    const u8* end = line + height * own.line_bytes;
    for (const u32* stop = own.next + n_copied; own.next < stop;) {
      own.copy(own.next[ROWS_AHEAD]);
      const u8* due = line + period * own.line_bytes;
      do add_line<LANES>(line, first_lane, words);
      while ((line += own.line_bytes) < due);
    }
    for (; line < end; line += own.line_bytes) add_line<LANES>(line, first_lane, words);
    copier = own;
  }

  template <int... WIDTHS>
  static std::array<decltype(&pass<1>), PASS_LANES> for_each_width(
      std::integer_sequence<int, WIDTHS...>) {
    return {pass<WIDTHS + 1>...};
  }
};

}  // namespace
