// Folds tables of values. Each column has a lane of its own, so that the inner loop is vector code.
#include "core/simd.h"
#include "states.h"

namespace {

constexpr i64 MAX_LANES = 4096;
constexpr i64 MAX_PLACES = 1 << 24;  // of a piece, so that a float32 holds each exactly
constexpr i64 TURNED_ROWS = 256;
constexpr i64 ROWS_AHEAD = 4, PAGE_BYTES = 4096;

// x and y are (tables, pages, rows, columns), and a row is contiguous. Narrow rows that follow one
// another in memory are read `stack` at a time, as one wide row. With `run` 1, each column of a
// table is an output; with `run` the number of columns, each table is one. Tables of one short
// column are `turned`, to be folded side by side.
struct Tables {
  AnyValues x, y;
  i64 stack, run;
  bool turned;
  FIELDS(x, y, stack, run, turned)
};

struct Target {
  std::vector<AnyStates> states;  // by fold
  i64 first_output;
  FIELDS(states, first_output)
};

template <typename T>
struct Rows {
  const T* data;
  i64 table_step, page_step, row_step;

  const T* at(i64 table, i64 page, i64 row) const {
    return data + table * table_step + page * page_step + row * row_step;
  }
};

template <typename T>
struct Piece {
  Rows<T> x, y;
  i64 n_tables, n_pages, n_rows, n_columns, stack, run;
};

// The items may lie past the end of their array.
template <typename T>
FORMULA void prefetch(const T* items, i64 first, i64 count) {
  for (u64 byte = 0; byte < count * sizeof(T); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(u64(items) + first * sizeof(T) + byte));
  }
}

template <typename Fold>
constexpr bool HAS_PLACE = false;
template <typename A, bool HIGHEST>
constexpr bool HAS_PLACE<Arg<A, HIGHEST>> = true;

template <typename Fold>
class Lanes {
 public:
  using Slot = SlotOf<Fold>;

  // Lanes that are `per_place` apart start one place apart.
  Lanes(i64 n_lanes, i64 per_place) {
    for (i64 lane = 0; HAS_PLACE<Fold> && lane < n_lanes; ++lane) places_[lane] = lane / per_place;
  }

  Fold get(i64 lane) const { return load<Fold>(slots_ + lane, STRIDE); }

  void clear(i64 n_lanes) {
    for (i64 lane = 0; lane < n_lanes; ++lane) store(Fold(), slots_ + lane, STRIDE);
  }

  // Takes N_ROWS rows that are `gap` apart in x and y, and `place_gap` in places.
  template <int N_ROWS, typename T>
  void take(i64 n_lanes, const T* x, const T* y, i64 x_gap, i64 y_gap, i64 place, i64 place_gap) {
#pragma GCC ivdep
    for (i64 lane = 0; lane < n_lanes; ++lane) {
      Fold state = get(lane);
#pragma GCC unroll 4
      for (int row = 0; row < N_ROWS; ++row) {
        const T value = x[row * x_gap + lane];
        if constexpr (HAS_PLACE<Fold>) {
          state.take(value, Slot(place + row * place_gap) + places_[lane]);
        } else {
          state.step(value, y[row * y_gap + lane], 0);
        }
      }
      store(state, slots_ + lane, STRIDE);
    }
  }

  // Merges groups of `n_outputs` lanes into the first.
  void merge(i64 n_groups, i64 n_outputs) {
    for (i64 half; n_groups > 1; n_groups = half) {
      half = (n_groups + 1) / 2;
      const i64 n_lanes = (n_groups - half) * n_outputs;
#pragma GCC ivdep
      for (i64 lane = 0; lane < n_lanes; ++lane) {
        Fold state = get(lane);
        state.merge(get(lane + half * n_outputs));
        store(state, slots_ + lane, STRIDE);
      }
    }
  }

 private:
  static constexpr i64 STRIDE = MAX_LANES + 48;  // so that slots share no set of the cache
  alignas(64) Slot slots_[SLOTS<Fold> * STRIDE];
  alignas(64) Slot places_[HAS_PLACE<Fold> ? MAX_LANES : 1];
};

template <typename Fold, typename T, typename Held>
void fold_lanes(const Piece<T> piece, Held* states, i64 slot_stride) {
  const auto [x, y, n_tables, n_pages, n_rows, n_columns, stack, run] = piece;
  const i64 per_table = n_columns / run;
  // Four distant rows at a time: the CPU prefetches all four streams, and reads a third faster.
  const i64 quarter = n_rows / (4 * stack) * stack;
  // It does not guess the next of short rows that lie apart.
  const bool has_gaps = x.row_step != n_columns && n_columns * sizeof(T) < PAGE_BYTES;
  Lanes<Fold> lanes(std::min(stack * n_columns, MAX_LANES), per_table);
  for (i64 table = 0; table < n_tables; ++table) {
    for (i64 left = 0; left < n_columns; left += MAX_LANES) {
      const i64 width = std::min(MAX_LANES, n_columns - left), n_outputs = run == 1 ? width : 1;
      lanes.clear(stack * width);
      for (i64 page = 0; page < n_pages; ++page) {
        for (i64 row = 0; row < quarter; row += stack) {
          for (i64 stream = 0; has_gaps && stream < 4; ++stream) {
            prefetch(x.at(table, page, row), (stream * quarter + ROWS_AHEAD) * x.row_step, width);
          }
          lanes.template take<4>(stack * width, x.at(table, page, row) + left,
                                 y.at(table, page, row) + left, quarter * x.row_step,
                                 quarter * y.row_step, (page * n_rows + row) * run, quarter * run);
        }
        for (i64 row = 4 * quarter; row < n_rows; row += stack) {
          lanes.template take<1>(std::min(stack, n_rows - row) * width,
                                 x.at(table, page, row) + left, y.at(table, page, row) + left, 0, 0,
                                 (page * n_rows + row) * run, 0);
        }
      }
      lanes.merge(stack * run, n_outputs);
      Held* outputs = states + table * per_table + left;
#pragma GCC ivdep
      for (i64 lane = 0; lane < n_outputs; ++lane) {
        store(lanes.get(lane), outputs + lane, slot_stride);
      }
    }
  }
}

template <typename T>
void fold_each(const std::vector<Name>& folds, const Piece<T>& piece, const Target& target,
               i64 skip) {
  const i64 n_outputs = piece.n_tables * (piece.n_columns / piece.run);
  for (size_t each = 0; each < folds.size(); ++each) {
    with_fold<T>(folds[each], [&](auto empty) {
      using Fold = decltype(empty);
      using Held = std::conditional_t<HAS_PLACE<Fold>, Wide<T>, SlotOf<Fold>>;
      const auto* states = std::get_if<Array<Held, 2>>(&target.states[each]);
      require(states && states->length() == SLOTS<Fold>);
      require(target.first_output <= states->shape[1] - n_outputs - skip);
      Held* first = states->data + target.first_output + skip;
      vectorised([&] { fold_lanes<Fold>(piece, first, states->shape[1]); });
    });
  }
}

// Turns over the square of items that is one vector wide.
template <typename T>
FORMULA void turn_square(const T* from, i64 from_step, T* to) {
  typedef T Vector __attribute__((vector_size(16), aligned(sizeof(T))));
  const auto in = [&](i64 line) {
    return *reinterpret_cast<const Vector*>(from + line * from_step);
  };
  const auto out = [&](i64 line, Vector items) {
    *reinterpret_cast<Vector*>(to + line * TURNED_ROWS) = items;
  };
  const Vector a = in(0), b = in(1);
  if constexpr (sizeof(T) == 8) {
    out(0, Vector{a[0], b[0]}), out(1, Vector{a[1], b[1]});
  } else {
    const auto low = [](Vector p, Vector q) { return Vector{p[0], q[0], p[1], q[1]}; };
    const auto high = [](Vector p, Vector q) { return Vector{p[2], q[2], p[3], q[3]}; };
    const Vector c = in(2), d = in(3);
    const Vector p = low(a, c), q = low(b, d), r = high(a, c), s = high(b, d);
    out(0, low(p, q)), out(1, high(p, q)), out(2, low(r, s)), out(3, high(r, s));
  }
}

// The contiguous column of each of some tables, as a lane of one table.
template <typename T>
Rows<T> turn(const Rows<T> from, i64 first, i64 n_tables, i64 n_rows, std::vector<T>& room) {
  constexpr i64 SIDE = 16 / sizeof(T), AT_ONCE = 4 * SIDE, AHEAD = 64;
  room.resize(n_rows * TURNED_ROWS);
  const i64 step = from.table_step;
  for (i64 top = 0; top < n_tables; top += AT_ONCE) {
    const T* source = from.at(first + top, 0, 0);
    T* lanes = room.data() + top;
    const i64 count = std::min(AT_ONCE, n_tables - top);
    i64 row = 0;
    for (; count == AT_ONCE && row + SIDE <= n_rows; row += SIDE) {
      prefetch(source, AHEAD * step + row * AT_ONCE, SIDE * AT_ONCE);
      for (i64 lane = 0; lane < AT_ONCE; lane += SIDE) {
        turn_square(source + lane * step + row, step, lanes + row * TURNED_ROWS + lane);
      }
    }
    for (; row < n_rows; ++row) {
      for (i64 lane = 0; lane < count; ++lane) {
        lanes[row * TURNED_ROWS + lane] = source[lane * step + row];
      }
    }
  }
  return {room.data(), 0, 0, TURNED_ROWS};
}

template <typename T>
Rows<T> checked_rows(const Strided<T>& values, const Tables& tables) {
  constexpr i64 ITEM = sizeof(T);
  const i64 *strides = values.strides, n_rows = values.shape[2], n_columns = values.shape[3];
  require(n_columns == 1 || strides[3] == ITEM);
  require(n_rows == 1 || (tables.stack == 1 && !tables.turned) || strides[2] == n_columns * ITEM);
  return {values.data, strides[0] / ITEM, strides[1] / ITEM, strides[2] / ITEM};
}

template <typename T>
void fold_tables(const std::vector<Name>& folds, Strided<T> x, const Tables& tables,
                 const Target& target) {
  const auto* y = std::get_if<Strided<T>>(&tables.y);
  require(y && x.rank == 4 && y->rank == 4 && std::equal(x.shape, x.shape + 4, y->shape));
  require(target.states.size() == folds.size() && target.first_output >= 0);
  const i64 n_tables = x.shape[0], n_pages = x.shape[1], n_rows = x.shape[2],
            n_columns = x.shape[3];
  const i64 stack = tables.stack, run = tables.run;
  require(n_columns > 0 && (run == 1 || run == n_columns) && n_pages * n_rows * run <= MAX_PLACES);
  require((stack == 1 && run == 1) || (1 <= stack && stack <= MAX_LANES / n_columns));
  const Rows<T> xs = checked_rows(x, tables), ys = checked_rows(*y, tables);
  if (!tables.turned) {
    return fold_each<T>(folds, {xs, ys, n_tables, n_pages, n_rows, n_columns, stack, run}, target,
                        0);
  }
  require(n_pages == 1 && n_columns == 1);
  const bool same = xs.data == ys.data && xs.table_step == ys.table_step;
  std::vector<T> x_room, y_room;
  for (i64 first = 0; first < n_tables; first += TURNED_ROWS) {
    const i64 count = std::min(TURNED_ROWS, n_tables - first);
    const Rows<T> x_lanes = turn(xs, first, count, n_rows, x_room);
    const Rows<T> y_lanes = same ? x_lanes : turn(ys, first, count, n_rows, y_room);
    fold_each<T>(folds, {x_lanes, y_lanes, 1, 1, n_rows, count, 1, 1}, target, first);
  }
}

// Overwrites each target's states with those of its tables.
void fold_pieces(const std::vector<Name>& folds, const std::vector<Tables>& pieces,
                 const std::vector<Target>& targets, Threads threads) {
  require(pieces.size() == targets.size());
  threads.each(pieces.size(), [&](i64 piece, i64) {
    std::visit([&](auto x) { fold_tables(folds, x, pieces[piece], targets[piece]); },
               pieces[piece].x);
  });
}

}  // namespace

EXPORT(fold_pieces)
