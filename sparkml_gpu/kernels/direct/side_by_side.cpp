// Columns to rows.
#include "core/binding.h"

namespace {

constexpr i64 TILE_ROWS = 64, ROWS_A_TASK = 64 * TILE_ROWS;  // a tile's rows stay in the L1 cache

template <typename Value>
struct Table {
  std::vector<Array<const Value>> columns;
  Array<Value, 2> rows;
  FIELDS(columns, rows)
};

// Four columns at a time, so that a row gets them in one store.
template <typename Value>
void fill_four(const Array<const Value>* columns, i64 top, i64 height, Value* target, i64 width) {
  typedef Value Four __attribute__((vector_size(4 * sizeof(Value))));
  const Value *a = columns[0].data, *b = columns[1].data, *c = columns[2].data,
              *d = columns[3].data;
  for (i64 i = top; i < top + height; ++i) {
    const Four cells = {a[i], b[i], c[i], d[i]};
    memcpy(target + i * width, &cells, sizeof cells);
  }
}

template <typename Value>
void fill_rows(const Table<Value>& table) {
  const i64 n_rows = table.rows.length(), width = i64(table.columns.size());
  require(table.rows.has_shape(n_rows, width));
  for (const auto& column : table.columns) require(column.size() == n_rows);
  Threads().spread(n_rows, ROWS_A_TASK, [&](i64 start, i64 stop, i64) {
    for (i64 top = start; top < stop; top += TILE_ROWS) {
      const i64 height = std::min(TILE_ROWS, stop - top);
      i64 place = 0;
      for (; place + 4 <= width; place += 4) {
        fill_four(&table.columns[place], top, height, table.rows.data + place, width);
      }
      for (; place < width; ++place) {
        const Value* source = table.columns[place].data + top;
        Value* target = table.rows.data + top * width + place;
        for (i64 i = 0; i < height; ++i) target[i * width] = source[i];
      }
    }
  });
}

void side_by_side(std::variant<Table<float>, Table<double>> any_table) {
  std::visit([](const auto& table) { fill_rows(table); }, any_table);
}

}  // namespace

EXPORT(side_by_side)
