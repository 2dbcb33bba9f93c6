// Finds most dense rows' nearest centre in float32, and knows which rows it cannot be sure of.
// devices/cpu/kmeans.py makes the bounds.
#pragma once
#include "core/binding.h"
#include "core/simd.h"

constexpr int SCREENED_AT_ONCE = 4;  // centres; with two vectors of rows, eight sums in registers
constexpr int WIDEST_TILE = 32;      // rows
constexpr i32 UNSURE = -1;

struct Screen {
  Array<const double> pivot;
  Array<const float, 2> factors;
  Array<const float> floors;
  Array<const double> slacks;
  double error;
  FIELDS(pivot, factors, floors, slacks, error)

  void check(i64 k, i64 n_features) const {
    const i64 padded = (k + SCREENED_AT_ONCE - 1) / SCREENED_AT_ONCE * SCREENED_AT_ONCE;
    require(pivot.size() == n_features && factors.has_shape(padded, n_features));
    require(floors.size() == padded && slacks.size() == k);
  }
};

typedef double Doubles __attribute__((vector_size(32)));

template <int LANES>
struct Lanes {
  typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
};

// Each of up to 2 * LANES rows has a lane, so that no step compares across a vector.
template <int LANES, typename Value>
void screen_tile(const Screen& screen, const Value* rows, i64 n_rows, float* tile, i32* labels) {
  using Floats = typename Lanes<LANES>::Floats;
  constexpr int ROWS = 2 * LANES;
  const i64 n_features = screen.pivot.size();
  for (int top = 0; top < ROWS; top += 4) {  // four rows make a vector to store
    const Value* own[4];
    for (int i = 0; i < 4; ++i) own[i] = rows + std::min<i64>(top + i, n_rows - 1) * n_features;
    for (i64 j = 0; j < n_features; ++j) {
      const Doubles four = {own[0][j], own[1][j], own[2][j], own[3][j]};
      *reinterpret_cast<Lanes<4>::Floats*>(tile + j * ROWS + top) =
          __builtin_convertvector(four - screen.pivot[j], Lanes<4>::Floats);
    }
  }
  const Floats* columns = reinterpret_cast<const Floats*>(tile);
  Floats squares[2] = {};
  for (i64 j = 0; j < 2 * n_features; j += 2) {
    squares[0] += columns[j] * columns[j], squares[1] += columns[j + 1] * columns[j + 1];
  }

  alignas(64) float lowest[ROWS], second[ROWS], bounds[SCREENED_AT_ONCE][ROWS];
  alignas(64) i32 best[ROWS] = {};
  std::fill_n(lowest, ROWS, INFINITY), std::fill_n(second, ROWS, INFINITY);
  for (i32 first = 0; first < screen.floors.size(); first += SCREENED_AT_ONCE) {
    const float* factors = screen.factors[first].data;
    Floats left[SCREENED_AT_ONCE] = {}, right[SCREENED_AT_ONCE] = {};
    for (i64 j = 0; j < n_features; ++j) {
      for (int i = 0; i < SCREENED_AT_ONCE; ++i) {
        const float factor = factors[i * n_features + j];
        left[i] += columns[2 * j] * factor, right[i] += columns[2 * j + 1] * factor;
      }
    }
    for (int i = 0; i < SCREENED_AT_ONCE; ++i) {
      *reinterpret_cast<Floats*>(bounds[i]) = left[i] + screen.floors[first + i];
      *reinterpret_cast<Floats*>(bounds[i] + LANES) = right[i] + screen.floors[first + i];
    }
#pragma GCC unroll 1
    for (int lane = 0; lane < ROWS; ++lane) {
      float one = lowest[lane], other = second[lane];
      i32 centre = best[lane];
      for (int i = 0; i < SCREENED_AT_ONCE; ++i) {
        const float bound = bounds[i][lane], higher = bound < one ? one : bound;
        centre = bound < one ? first + i : centre;
        other = higher < other ? higher : other;
        one = bound < one ? bound : one;
      }
      lowest[lane] = one, second[lane] = other, best[lane] = centre;
    }
  }

  for (i64 lane = 0; lane < n_rows; ++lane) {
    const double square = squares[lane / LANES][lane % LANES];
    const bool is_sure =
        square < 1e37 && best[lane] < screen.slacks.size() &&
        double(second[lane]) - lowest[lane] > screen.slacks[best[lane]] + 2 * screen.error * square;
    labels[lane] = is_sure ? best[lane] : UNSURE;
  }
}

// `tile` has room for WIDEST_TILE rows.
template <typename Value>
void screen_rows(const Screen& screen, const Value* rows, i64 n_rows, float* tile, i32* labels) {
  with_vector_bytes([=](auto bytes) {
    constexpr int LANES = bytes() / sizeof(float);
    for (i64 row = 0; row < n_rows; row += 2 * LANES) {
      screen_tile<LANES>(screen, rows + row * screen.pivot.size(),
                         std::min<i64>(2 * LANES, n_rows - row), tile, labels + row);
    }
  });
}
