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
constexpr u64 HALF_WORD = 1ull << 31;

// Sums wrap, where signed ones would be undefined.
typedef u64 Pair __attribute__((vector_size(16), aligned(8)));

// Stays in a register as it is. What GCC would make of it takes twice the instructions.
template <typename T>
FORMULA T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// Puts a pair into one word, and notes whether each half has room.
struct Packer {
  Pair biased_bits = {0, 0};

  FORMULA u64 pack(const Pair& pair) {
    biased_bits |= pair + HALF_WORD;
    return (pair[0] << 32) + pair[1];
  }

  bool fits() const { return (biased_bits[0] | biased_bits[1]) < 2 * HALF_WORD; }

  // The two sums of magnitudes of what it has packed, or more if something did not fit.
  Pair magnitudes(const u64* words, i64 size) const {
    if (!fits()) return Pair{HALF_WORD, HALF_WORD};
    return vectorised([=] {
      const auto magnitude = [](i32 half) { return u64(half < 0 ? -u32(half) : u32(half)); };
      u64 firsts = 0, seconds = 0;
      for (i64 i = 0; i < size; ++i) {
        firsts += magnitude(i32((words[i] + HALF_WORD) >> 32)), seconds += magnitude(i32(words[i]));
      }
      return Pair{firsts, seconds};
    });
  }
};

class NarrowRows {
 public:
  static constexpr i64 STRIDE = 257;  // words from one feature's cells to the next one's

  static constexpr i64 ROWS_AHEAD = 64;

  struct Source {
    const u8* bins;  // of row 0, from the first feature on
    i64 row_bytes;
    const Pair* pairs;
    i64 rows_ahead;  // that are fetched
  };

  // Adds at most TILE_ROWS rows to the words of `n_lanes` features. Returns their magnitudes.
  Pair add(Source source, const u32* rows, i64 height, i64 n_lanes, u64* words) {
    static const auto passes = for_each_width(std::make_integer_sequence<int, MOST_LANES>());
    Packer packer;
    for (i64 n_left = (n_lanes + 2 * MOST_LANES - 1) / (2 * MOST_LANES); n_left; --n_left) {
      const i64 size = n_lanes / n_left, n_later = size < KEPT_BYTES ? 0 : size / 2;
      const i64 kept_from = n_later ? size - KEPT_BYTES : -1;
      packer = passes[size - n_later - 1].first(*this, source, rows, height, kept_from, words);
      if (n_later) passes[n_later - 1].second(*this, height, words + (size - n_later) * STRIDE);
      source.bins += size, words += size * STRIDE, n_lanes -= size;
    }
    return packer.magnitudes(amounts_, height);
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

  template <int LANES>
  static Packer first_pass(NarrowRows& tile, Source source, const u32* rows, i64 height,
                           i64 kept_from, u64* words) {
    const auto [bins, row_bytes, pairs, rows_ahead] = source;
    Packer packer;
    for (i64 i = 0; i < height; ++i) {
      const i64 row = rows[i], ahead = rows[i + rows_ahead];
      __builtin_prefetch(bins + ahead * row_bytes), __builtin_prefetch(pairs + ahead);
      const u8* own = bins + row * row_bytes;
      if (kept_from >= 0) memcpy(tile.kept_[i], own + kept_from, KEPT_BYTES);
      const u64 amount = tile.amounts_[i] = packer.pack(pairs[row]);
      add_row<LANES>(own, amount, words);
    }
    return packer;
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
