// A pair of small amounts in one word, which takes one addition and half the cache.
#pragma once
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

  // Returns the two sums of magnitudes, or more where they are too large to be packed.
  Pair pack(const Pair* pairs, i64 size, u64* words) const {
    return vectorised([=, own = *this, amounts = reinterpret_cast<const u64*>(pairs)] {
      u64 firsts = 0, seconds = 0, first_bits = 0, second_bits = 0;
#pragma GCC ivdep
      for (i64 i = 0; i < size; ++i) {
        const u64 one = amounts[2 * i], other = amounts[2 * i + 1];
        words[i] = own.word(one, other);
        firsts += magnitude(one), seconds += magnitude(other);
        first_bits |= magnitude(one), second_bits |= magnitude(other);
      }
      return own.holds(Pair{first_bits, second_bits}) ? Pair{firsts, seconds} : own.limits();
    });
  }

  // Whether no amount in these words has a magnitude over `most`, which are powers of two.
  bool are_within(const u64* words, i64 size, Pair most) const {
    const u64 bias = word(most[0], most[1]), inside = word(2 * most[0] - 1, 2 * most[1] - 1);
    return vectorised([=] {
      u64 all_bits = 0;
      for (i64 i = 0; i < size; ++i) all_bits |= words[i] + bias;
      return !(all_bits & ~inside);
    });
  }

  // Adds words to their cells, and clears them.
  void unpack(u64* words, i64 size, Pair* cells) const {
    vectorised([=, own = *this, sums = reinterpret_cast<u64*>(cells)] {
#pragma GCC ivdep
      for (i64 i = 0; i < size; ++i) {
        sums[2 * i] += own.first(words[i]), sums[2 * i + 1] += own.second(words[i]);
        words[i] = 0;
      }
    });
  }
};

constexpr Packing HALVES = {32};
constexpr Packing WITH_COUNT = {14};  // for a precise gradient beside a small whole weight

}  // namespace
