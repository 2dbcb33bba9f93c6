// The commonest histogram: neighbouring features of one byte, and pairs that pack into a word.
//
// A processor makes one scattered store a cycle, which is all the time that adding takes. So rows
// are fetched in the shadow of those stores, and not in a pass of their own.
#pragma once
#include <array>
#include <utility>

#include "views.h"

namespace {

constexpr i64 TILE_ROWS = 512;

// Sums wrap, where signed ones would be undefined.
typedef u64 Pair __attribute__((vector_size(16), aligned(8)));

FORMULA u64 magnitude(u64 amount) { return i64(amount) < 0 ? -amount : amount; }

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

  static constexpr i64 ROWS_AHEAD = 64;

  struct Source {
    const u8* bins;  // of row 0, from the first feature on
    i64 row_bytes;
    const Pair* pairs;
    Packing packing;
    i64 rows_ahead;  // that are fetched
  };

  // Adds at most TILE_ROWS rows to the words of `n_lanes` features. Returns their two sums of
  // magnitudes, or the limits if an amount had no room.
  Pair add(Source source, const u32* rows, i64 height, i64 n_lanes, u64* words) {
    static const auto passes = for_each_width(std::make_integer_sequence<int, MOST_LANES>());
    Pair biased_bits = {0, 0};
    for (i64 n_left = (n_lanes + 2 * MOST_LANES - 1) / (2 * MOST_LANES); n_left; --n_left) {
      const i64 size = n_lanes / n_left, n_later = size < KEPT_BYTES ? 0 : size / 2;
      const i64 kept_from = n_later ? size - KEPT_BYTES : -1;
      biased_bits = passes[size - n_later - 1].first(*this, source, rows, height, kept_from, words);
      if (n_later) passes[n_later - 1].second(*this, height, words + (size - n_later) * STRIDE);
      source.bins += size, words += size * STRIDE, n_lanes -= size;
    }
    if (!source.packing.holds(biased_bits >> 1)) return source.packing.limits();
    return vectorised([height, amounts = amounts_, packing = source.packing] {
      u64 firsts = 0, seconds = 0;
      for (i64 i = 0; i < height; ++i) {
        firsts += magnitude(packing.first(amounts[i])),
            seconds += magnitude(packing.second(amounts[i]));
      }
      return Pair{firsts, seconds};
    });
  }

 private:
  static constexpr int MOST_LANES = 15;  // of a pass, whose cells stay in the L1 cache
  static constexpr i64 KEPT_BYTES = 16;

  u64 amounts_[TILE_ROWS];
  u8 kept_[TILE_ROWS][KEPT_BYTES];  // the bins for the second pass, at the end of each line

  template <int LANES>
  static FORMULA void add_row(const u8* bins, u64 amount, u64* words) {
    for (int lane = 0; lane + 1 < LANES; lane += 2) {
      u16 read;
      memcpy(&read, bins + lane, sizeof read);
      const u64 two = opaque(u64(read));
      words[lane * STRIDE + opaque(u64(u8(two)))] += amount;
      words[(lane + 1) * STRIDE + opaque(two >> 8)] += amount;
    }
    if (LANES % 2) words[(LANES - 1) * STRIDE + bins[LANES - 1]] += amount;
  }

  // Returns the bits that its pairs have, when shifted up by the limits.
  template <int LANES>
  static Pair first_pass(NarrowRows& tile, Source source, const u32* rows, i64 height,
                         i64 kept_from, u64* words) {
    const auto [bins, row_bytes, pairs, packing, rows_ahead] = source;
    const Pair limits = packing.limits();
    const u64 factor = opaque(packing.word(1, 0));  // a shift would need a register of its own
    Pair biased_bits = {0, 0};
    for (i64 i = 0; i < height; ++i) {
      const i64 row = rows[i], ahead = rows[i + rows_ahead];
      __builtin_prefetch(bins + ahead * row_bytes), __builtin_prefetch(pairs + ahead);
      const u8* own = bins + row * row_bytes;
      if (kept_from >= 0) memcpy(tile.kept_[i], own + kept_from, KEPT_BYTES);
      biased_bits |= pairs[row] + limits;
      const u64* pair = opaque(reinterpret_cast<const u64*>(pairs + row));
      const u64 amount = tile.amounts_[i] = pair[0] * factor + pair[1];
      add_row<LANES>(own, amount, words);
    }
    return biased_bits;
  }

  template <int LANES>
  static void second_pass(const NarrowRows& tile, i64 height, u64* words) {
    for (i64 i = 0; i < height; ++i) {
      add_row<LANES>(tile.kept_[i] + KEPT_BYTES - LANES, tile.amounts_[i], words);
    }
  }

  struct Passes {
    decltype(&first_pass<1>) first;
    decltype(&second_pass<1>) second;
  };

  template <int... WIDTHS>
  static std::array<Passes, MOST_LANES> for_each_width(std::integer_sequence<int, WIDTHS...>) {
    return {Passes{first_pass<WIDTHS + 1>, second_pass<WIDTHS + 1>}...};
  }
};

}  // namespace
