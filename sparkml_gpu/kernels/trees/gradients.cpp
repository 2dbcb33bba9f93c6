// Gradients, their fixed point, and the passes over all rows that go with them.
#include <array>
#include <numeric>
#include <utility>

#include "losses.h"
#include "views.h"

namespace {

constexpr i64 TILE_ROWS = 256;  // short loops over a tile vectorise, and stay in the L1 cache

struct Targets {
  Array<const double> labels, weights;
  Array<const double, 2> margins;
  Maybe<const double> offsets;
  Array<double> log_sums;
  FIELDS(labels, weights, margins, offsets, log_sums)
};

// A tile's values on their way to a tally. Being narrower than a float, they also make the
// compiler work on four vectors at once, which hides the latency of the polynomials.
struct Entries {
  static constexpr i32 COPIES = 4;  // for neighbouring values, so that none waits for the last
  u16 places[TILE_ROWS];
  i32 amounts[TILE_ROWS];

  FORMULA void set(i32 i, double value) {
    places[i] = u16(COPIES * i32(tally_slot(value)) + (i & (COPIES - 1)));
    amounts[i] = i32(tally_amount(value));
  }
};

struct Tally {
  i64 sums[TALLY_SLOTS * Entries::COPIES] = {};

  void add(const Entries& entries, i64 size) {
#pragma GCC unroll 4
    for (i64 i = 0; i < size; ++i) sums[entries.places[i]] += entries.amounts[i];
  }

  void add_to(i64* totals) const {
    for (i64 slot = 0; slot < TALLY_SLOTS; ++slot) {
      totals[slot] +=
          std::accumulate(sums + slot * Entries::COPIES, sums + (slot + 1) * Entries::COPIES, 0ll);
    }
  }
};

struct Room {
  Entries gradients, hessians, losses, moments;
  double shifted[TILE_ROWS], terms[TILE_ROWS], squares[TILE_ROWS];
  i64 unwanted_pairs[2 * TILE_ROWS];
  Tally tallies[4];
};

// Some rows of one output.
struct Tile {
  i32 height;
  const double *labels, *weights, *margins;
  i64* pairs;
  Room& room;

  FORMULA void write(i32 i, const Derivatives& found) const {
    const Weighted own = weighted(found, weights[i]);
    pairs[2 * i] = bits_of(own.gradient), pairs[2 * i + 1] = bits_of(own.hessian);
    room.gradients.set(i, own.gradient), room.hessians.set(i, own.hessian);
    room.squares[i] = own.moment;
  }
};

template <int CODE>
void derive(double parameter, const Tile& given) {
  vectorised([tile = given, parameter] {
#pragma GCC ivdep
    for (i32 i = 0; i < tile.height; ++i) {
      const Derivatives found = derivatives(CODE, parameter, tile.labels[i], tile.margins[i]);
      tile.write(i, found), tile.room.terms[i] = found.term;
    }
#pragma GCC ivdep
    for (i32 i = 0; i < tile.height; ++i) {
      const double loss =
          row_loss(CODE, parameter, tile.labels[i], tile.margins[i], tile.room.terms[i]);
      tile.room.losses.set(i, loss * tile.weights[i]);
    }
  });
}

template <int... CODES>
constexpr auto for_each_loss(std::integer_sequence<int, CODES...>) {
  return std::array{derive<CODES>...};
}

void write_log_sums(Array<const double, 2> all_margins, i64 top, i64 height, double* log_sums) {
  vectorised([=] {
    double largest[TILE_ROWS], sums[TILE_ROWS] = {};
    std::fill_n(largest, height, -INFINITY);
    for (i64 output = 0; output < all_margins.length(); ++output) {
      const double* margins = all_margins[output].data + top;
      for (i64 i = 0; i < height; ++i) {
        largest[i] = margins[i] > largest[i] ? margins[i] : largest[i];
      }
    }
    for (i64 output = 0; output < all_margins.length(); ++output) {
      const double* margins = all_margins[output].data + top;
      for (i64 i = 0; i < height; ++i) sums[i] += portable_exp(margins[i] - largest[i]);
    }
    for (i64 i = 0; i < height; ++i) log_sums[i] = largest[i] + portable_log(sums[i]);
  });
}

// Output 0 also gets the losses, and the log-sums that the other outputs use.
void derive_softmax(const Targets& targets, i64 output, i64 top, const Tile& tile) {
  double* log_sums = targets.log_sums.data + top;
  if (output == 0) write_log_sums(targets.margins, top, tile.height, log_sums);
  for (i32 i = 0; output == 0 && i < tile.height; ++i) {
    require(is_code(tile.labels[i], targets.margins.length()));
    tile.room.losses.set(
        i, (log_sums[i] - targets.margins[i64(tile.labels[i])][top + i]) * tile.weights[i]);
  }
  vectorised([tile, log_sums, own = double(output)] {
#pragma GCC ivdep
    for (i32 i = 0; i < tile.height; ++i) {
      tile.write(i, softmax_derivatives(tile.labels[i] == own, tile.margins[i], log_sums[i]));
    }
  });
}

void write_moments(Room& room, i32 height, i64* moments) {
  vectorised([&room, height, moments] {
#pragma GCC ivdep
    for (i32 i = 0; i < height; ++i) {
      moments[2 * i] = bits_of(1.0), moments[2 * i + 1] = bits_of(room.squares[i]);
      room.moments.set(i, room.squares[i]);
    }
  });
  room.tallies[3].add(room.moments, height);
}

void gradients(Threads threads, i64 code, double parameter, Targets targets, i64 output,
               Maybe<i64, 2> pairs, Maybe<i64, 2> moments, Array<i64, 2> tallies) {
  static constexpr auto derivers = for_each_loss(std::make_integer_sequence<int, N_LOSSES>());
  const i64 n_rows = targets.labels.size();
  require(0 <= code && code < N_LOSSES && 0 <= output && output < targets.margins.length());
  require(targets.weights.size() == n_rows && targets.margins.shape[1] == n_rows);
  require((!targets.offsets || targets.offsets->size() == n_rows) &&
          (!pairs || pairs->has_shape(n_rows, 2)) && (!moments || moments->has_shape(n_rows, 2)));
  require((code != SOFTMAX || targets.log_sums.size() == n_rows) &&
          tallies.has_shape(moments ? 4 : 3, TALLY_SLOTS));
  threads = threads.at_most(n_rows / grain());
  std::vector<Room> rooms(threads.count);
  threads.spread_from_home(n_rows, grain(), [&](i64 start, i64 stop, i64 thread) {
    Room& room = rooms[thread];
    for (i64 top = start; top < stop; top += TILE_ROWS) {
      const i32 height = i32(std::min(TILE_ROWS, stop - top));
      const double* margins = &targets.margins[output][top];
      for (i64 i = 0; targets.offsets && i < height; ++i) {
        room.shifted[i] = margins[i] + (*targets.offsets)[top + i];
      }
      const Tile tile{height,
                      &targets.labels[top],
                      &targets.weights[top],
                      targets.offsets ? room.shifted : margins,
                      pairs ? (*pairs)[top].data : room.unwanted_pairs,
                      room};
      code == SOFTMAX ? derive_softmax(targets, output, top, tile)
                      : derivers[code](parameter, tile);
      if (pairs) {
        room.tallies[0].add(room.gradients, height), room.tallies[1].add(room.hessians, height);
      }
      if (output == 0) room.tallies[2].add(room.losses, height);
      if (moments) write_moments(room, height, (*moments)[top].data);
    }
  });
  for (const Room& room : rooms) {
    for (i64 i = 0; i < tallies.length(); ++i) room.tallies[i].add_to(tallies[i].data);
  }
}

void tally_values(Array<const double> values, Array<i64> tally) {
  require(tally.size() == TALLY_SLOTS);
  const auto own = std::make_unique<Tally>();
  Threads().spread(values.size(), TILE_ROWS, [&](i64 start, i64 stop, i64) {
    Entries entries;
    for (i32 i = 0; i < stop - start; ++i) entries.set(i, values[start + i]);
    own->add(entries, stop - start);
  });
  own->add_to(tally.data);
}

void sum_digits(Threads threads, Array<const double> values, Array<const i64> weights,
                Array<const double> groups, Array<const u64> prefixes, i64 shift,
                Array<i64, 2> sums) {
  require(weights.size() == values.size() && groups.size() == values.size() && 0 <= shift &&
          shift < 64);
  require(sums.has_shape(prefixes.size(), 1 << DIGIT_BITS));
  threads = threads.at_most(values.size() / std::max(grain(), sums.size()));
  std::vector<i64> parts(threads.count * sums.size());
  threads.spread(values.size(), grain(), [&](i64 start, i64 stop, i64 thread) {
    i64* own = parts.data() + thread * sums.size();
    for (i64 row = start; row < stop; ++row) {
      if (groups[row] < 0) continue;
      require(groups[row] < double(prefixes.size()));
      const i64 group = i64(groups[row]);
      const u64 digit = digit_of(values[row], prefixes[group], int(shift));
      if (digit < 1 << DIGIT_BITS) own[(group << DIGIT_BITS) + digit] += weights[row];
    }
  });
  for (i64 i = 0; i < i64(parts.size()); ++i) sums.data[i % sums.size()] += parts[i];
}

void quantise(Threads threads, Array<const i64, 2> floats, double gradient_scale,
              double hessian_scale, Maybe<const u8> draws, Array<i64, 2> pairs, Array<i64> sums) {
  const i64 n_rows = floats.length();
  require(floats.shape[1] == 2 && pairs.has_shape(n_rows, 2) && sums.size() == 2);
  require(!draws || draws->size() == n_rows);
  threads.spread_from_home(n_rows, grain(), [&](i64 start, i64 stop, i64) {
    const auto [gradient_sum, hessian_sum] = vectorised(
        [=, source = floats.data, target = pairs.data, all_copies = data_or_null(draws)] {
          u64 first = 0, second = 0;
#pragma GCC ivdep
          for (i64 row = start; row < stop; ++row) {
            const u64 copies = all_copies ? all_copies[row] : 1;
            const u64 gradient = fixed_gradient(float_of(source[2 * row]), gradient_scale) * copies;
            const u64 hessian =
                fixed_hessian(float_of(source[2 * row + 1]), hessian_scale) * copies;
            target[2 * row] = i64(gradient), target[2 * row + 1] = i64(hessian);
            first += gradient, second += hessian;
          }
          return std::pair(first, second);
        });
    __atomic_fetch_add(&sums[0], gradient_sum, __ATOMIC_RELAXED);
    __atomic_fetch_add(&sums[1], hessian_sum, __ATOMIC_RELAXED);
  });
}

void draw_rows(Threads threads, Array<const u64> row_keys, u64 tree_key, Array<const u64> limits,
               Array<u8> draws) {
  require(draws.size() == row_keys.size());
  threads.spread(draws.size(), grain(), [&](i64 start, i64 stop, i64) {
    vectorised([=] {
      for (i64 row = start; row < stop; ++row) {
        draws[row] = copies_drawn(row_keys[row], tree_key, limits.data, limits.size());
      }
    });
  });
}

// For where NumPy's last bit depends on the processor. They run on the host for either device.
void exponentials(Array<double> values) {
  vectorised([&] {
    std::transform(values.begin(), values.end(), values.data,
                   [](double x) { return portable_exp(x); });
  });
}

void logarithms(Array<double> values) {
  std::transform(values.begin(), values.end(), values.data,
                 [](double x) { return portable_log(x); });
}

}  // namespace

EXPORT(gradients)
EXPORT(tally_values)
EXPORT(sum_digits)
EXPORT(quantise)
EXPORT(draw_rows)
EXPORT(exponentials)
EXPORT(logarithms)
