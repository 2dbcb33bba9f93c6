// Applies many splits to the rows' nodes, a vector of rows at a time, which stays in a register.
#pragma once
#include <limits>

#include "views.h"

namespace {

// Bins are turned round so that one signed comparison decides, for the missing bin too.
template <typename Bin>
struct LaneSplit {
  const Bin* bins;
  Bin turn, last_left, parent, left;  // the right child follows the left

  // `also_left` is 0, or the highest bin that a row may have.
  static LaneSplit of(const Bin* bins, Bin last_left, Bin also_left, u8 parent, u8 left) {
    const Bin turn = Bin(std::numeric_limits<Bin>::max() / 2 + 1 - also_left);
    if (also_left) last_left = std::min(last_left, Bin(also_left - 1));
    return {bins, turn, Bin(last_left + turn), parent, left};
  }
};

// Takes as many whole blocks of COUNT vectors as there are from `done` on, and returns their end.
template <int BYTES, int COUNT, typename Bin>
FORMULA i64 descend_blocks(const LaneSplit<Bin>* splits, i64 n_splits, i64 top, i64 done,
                           i64 height, Bin* nodes) {
  typedef Bin Lanes __attribute__((vector_size(BYTES), aligned(sizeof(Bin))));
  typedef std::make_signed_t<Bin> Signed __attribute__((vector_size(BYTES)));
  constexpr i64 ROWS = COUNT * BYTES / sizeof(Bin);
  for (; done + ROWS <= height; done += ROWS) {
    Lanes at[COUNT], *stored = reinterpret_cast<Lanes*>(nodes + done);
#pragma GCC unroll 8
    for (int i = 0; i < COUNT; ++i) at[i] = stored[i];
    for (const LaneSplit<Bin>* split = splits; split < splits + n_splits; ++split) {
      const Lanes* bins = reinterpret_cast<const Lanes*>(split->bins + top + done);
      const Signed last_left = Signed(Lanes{} + split->last_left);
#pragma GCC unroll 8
      for (int i = 0; i < COUNT; ++i) {
        const Lanes child = split->left - Lanes(Signed(bins[i] + split->turn) > last_left);
        at[i] = at[i] == split->parent ? child : at[i];
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < COUNT; ++i) stored[i] = at[i];
  }
  return done;
}

// `nodes` are those of so many rows from `top` on. Parents' splits come before their children's.
template <typename Bin>
void descend(const LaneSplit<Bin>* splits, i64 n_splits, i64 top, i64 height, Bin* nodes) {
  with_vector_bytes([=](auto bytes) {
    i64 done = descend_blocks<bytes(), 8>(splits, n_splits, top, 0, height, nodes);
    done = descend_blocks<16, 1>(splits, n_splits, top, done, height, nodes);
    descend_blocks<sizeof(Bin), 1>(splits, n_splits, top, done, height, nodes);
  });
}

}  // namespace
