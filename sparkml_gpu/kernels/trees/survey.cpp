// The passes before binning, and keys. But for `survey_rows`, they serve either device.
#include "survey.h"

#include "nodes.h"
#include "views.h"

namespace {

// Each is by feature.
struct Facts {
  Array<i64> n_nonzero, n_missing;
  Array<double> lowest, highest;
  FIELDS(n_nonzero, n_missing, lowest, highest)
};

template <typename Value>
void note_dense(const Value* values, i64 n_rows, const Facts& facts) {
  const i64 n_features = facts.lowest.size();
  Threads().spread(n_rows, 1 + grain() / n_features, [&](i64 start, i64 stop, i64) {
    vectorised<AVX2>([=] {
      for (const Value* own = values + start * n_features; own < values + stop * n_features;
           own += n_features) {
#pragma GCC ivdep
        for (i64 i = 0; i < n_features; ++i) {
          note(own[i], facts.n_nonzero[i], facts.n_missing[i], facts.lowest[i], facts.highest[i]);
        }
      }
    });
  });
}

// Of values whose features are `feature_at(0)`, `feature_at(1)`, ...
template <typename Value, typename FeatureAt>
FORMULA void hash_row(const Value* values, i64 size, FeatureAt feature_at, u64* hashes) {
  u64 one = 0, other = 0;
  for (i64 i = 0; i < size; ++i) add_to_hashes(values[i], feature_at(i), one, other);
  hashes[0] = one, hashes[1] = other;
}

template <typename Value>
i64 survey(Threads threads, const Value* values, const Raw& raw, Array<const i64> code_starts,
           Array<u64, 2> hashes, const Facts& facts, Array<i64> code_counts) {
  const i64 n_features = raw.n_features, *offsets = data_or_null(raw.offsets);
  const i32* indices = data_or_null(raw.indices);
  const auto count_code = [&](i64 feature, double value) {
    const i64 n_codes = code_starts[feature + 1] - code_starts[feature];
    if (!n_codes || value == 0 || value != value) return true;
    return is_code(value, n_codes) && ++code_counts[code_starts[feature] + i64(value)];
  };
  if (offsets) {
    for (i64 entry = offsets[0]; entry < offsets[raw.n_rows]; ++entry) {
      const i64 i = indices[entry];
      require(0 <= i && i < n_features);
      note(values[entry], facts.n_nonzero[i], facts.n_missing[i], facts.lowest[i],
           facts.highest[i]);
      if (code_counts.size() && !count_code(i, values[entry])) return entry;
    }
  } else {
    std::vector<i64> coded;
    for (i64 i = 0; i < n_features; ++i) {
      if (code_starts[i + 1] > code_starts[i]) coded.push_back(i);
    }
    for (i64 row = 0; row < raw.n_rows && !coded.empty(); ++row) {
      for (i64 i : coded) {
        if (!count_code(i, values[row * n_features + i])) return row * n_features + i;
      }
    }
  }

  // The first task notes the facts of dense rows, while the others hash.
  const i64 rows_a_task = 1 + 4 * grain() * raw.n_rows / (raw.n_values() + 1);
  threads.each(2 + raw.n_rows / rows_a_task, [&](i64 task, i64) {
    const i64 start = (task - 1) * rows_a_task, stop = std::min(raw.n_rows, task * rows_a_task);
    if (task == 0) return offsets ? void() : note_dense(values, raw.n_rows, facts);
    vectorised([=] {
      for (i64 row = start; row < stop; ++row) {
        if (!offsets) {
          hash_row(
              values + row * n_features, n_features, [](i64 i) { return i; }, hashes[row].data);
          continue;
        }
        const i64 first = offsets[row];
        hash_row(
            values + first, offsets[row + 1] - first, [=](i64 i) { return indices[first + i]; },
            hashes[row].data);
      }
    });
  });
  return -1;
}

// Writes each row's two hashes, adds to the facts, and counts category codes. Returns the position
// of a value that is not a code of its feature, or -1.
i64 survey_rows(Threads threads, Raw raw, Array<const i64> code_starts, Array<u64, 2> hashes,
                Facts facts, Array<i64> code_counts) {
  raw.check();
  const i64 n = raw.n_features;
  require(hashes.has_shape(raw.n_rows, 2) && code_starts.size() == n + 1 &&
          code_counts.size() == code_starts[n]);
  require(facts.n_nonzero.size() == n && facts.n_missing.size() == n);
  require(facts.lowest.size() == n && facts.highest.size() == n);
  return std::visit(
      [&](auto values) {
        return survey(threads, values.data, raw, code_starts, hashes, facts, code_counts);
      },
      raw.values);
}

// Folds a column into both hashes of each row.
void hash_column(Array<u64, 2> hashes, Array<const u64> column) {
  require(hashes.has_shape(column.size(), 2));
  for (i64 i = 0; i < hashes.size(); ++i) hashes.data[i] = mix(hashes.data[i] + column[i / 2]);
}

// For each row, the copies in the earlier rows of the same hashes, and the first such row.
void count_copies(Array<const u64, 2> hashes, Array<const i64> copies, Array<i64> before,
                  Array<i64> firsts) {
  const i64 n_rows = copies.size();
  require(hashes.has_shape(n_rows, 2) && before.size() == n_rows && firsts.size() == n_rows &&
          n_rows < 1ll << 32);
  u64 n_slots = 2;
  while (n_slots < 2 * u64(n_rows)) n_slots *= 2;
  std::vector<u32> latest(n_slots);  // 1 + the last row of some hashes
  for (i64 row = 0; row < n_rows; ++row) {
    if (row % 65'536 == 0) check_interrupt();
    __builtin_prefetch(&latest[hashes[std::min(row + 16, n_rows - 1)][0] & (n_slots - 1)]);
    u64 slot = hashes[row][0] & (n_slots - 1);
    while (latest[slot] && memcmp(hashes[latest[slot] - 1].data, hashes[row].data, 16))
      slot = (slot + 1) & (n_slots - 1);
    const i64 last = i64(latest[slot]) - 1;
    before[row] = last < 0 ? 0 : i64(u64(before[last]) + u64(copies[last]));
    firsts[row] = last < 0 ? row : firsts[last];
    latest[slot] = u32(row + 1);
  }
}

void derive_keys(Array<u64> keys, Array<const i64> numbers) {
  require(keys.size() == numbers.size());
  for (i64 i = 0; i < keys.size(); ++i) keys[i] = derived_key(keys[i], u64(numbers[i]));
}

// The key for a tree's rows (0) or its features (1), as the bits of an int64.
i64 tree_key(u64 seed, u64 tree, u64 purpose) {
  return i64(derived_key(derived_key(mix(seed), tree), purpose));
}

double between(double low, double high) {
  const double middle = low / 2 + high / 2;
  return low <= middle && middle < high ? middle : low;
}

// The weight of a bin, once each value of two strides or more has taken two bins.
double light_stride(const i64* weights, i64 size, i64 limit) {
  double stride = INFINITY;
  for (int round = 0; round < 8; ++round) {
    i64 light_weight = 0, n_heavy = 0;
    for (i64 i = 0; i < size; ++i) {
      const bool heavy = double(weights[i]) >= 2 * stride;
      n_heavy += heavy, light_weight += heavy ? 0 : weights[i];
    }
    if (light_weight == 0 || 2 * n_heavy >= limit) break;
    const double before = stride;
    stride = double(light_weight) / double(limit - 2 * n_heavy);
    if (stride == before) break;
  }
  return stride;
}

// Missing values come last.
void sort_by_value(double* values, i64* weights, i64 size) {
  const auto ascending = [](double one, double other) { return one == one && !(one >= other); };
  if (std::is_sorted(values, values + size, ascending)) return;
  std::vector<std::pair<double, i64>> entries(size);
  for (i64 i = 0; i < size; ++i) entries[i] = {values[i], weights[i]};
  std::sort(entries.begin(), entries.end(),
            [&](auto& one, auto& other) { return ascending(one.first, other.first); });
  for (i64 i = 0; i < size; ++i) std::tie(values[i], weights[i]) = entries[i];
}

// Returns how many cuts it wrote.
i64 cut_feature(double* values, i64* weights, i64 n_values, i64 limit, bool as_mllib,
                double* cuts) {
  sort_by_value(values, weights, n_values);
  i64 size = 0, total = 0, n_cuts = 0;
  for (i64 i = 0; i < n_values && values[i] == values[i]; ++i) {
    total += weights[i];
    if (size && values[i] == values[size - 1]) {
      weights[size - 1] += weights[i];
    } else {
      values[size] = values[i], weights[size] = weights[i];
      ++size;
    }
  }
  double stride = 0.0, cap = 0.0;  // a value at the cap is heavy
  if (size > limit) {
    stride = as_mllib ? double(total) / double(limit) : light_stride(weights, size, limit);
    cap = as_mllib ? INFINITY : 2 * stride;
  }
  double below = 0.0, target = stride;
  for (i64 i = 0; i + 1 < size && n_cuts < limit - 1; ++i) {
    below += std::min(double(weights[i]), cap);
    const bool heavy = double(std::max(weights[i], weights[i + 1])) >= cap;
    if (!heavy && !(fabs(below - target) < fabs(below + double(weights[i + 1]) - target))) continue;
    cuts[n_cuts++] = between(values[i], values[i + 1]);
    target = as_mllib ? target + stride : std::max(target + stride, below + stride / 2);
  }
  return n_cuts;
}

// Cuts each feature's values into at most its limit of bins of like weight. A heavy value
// gets a bin to itself, unless the rule is MLlib's. Writes the cuts end to end, and how many each
// feature has. Overwrites `values` and `weights`.
void choose_cuts(Array<const i64> starts, Array<double> values, Array<i64> weights,
                 Array<const i64> limits, bool as_mllib, Array<double> cuts, Array<i64> n_cuts) {
  check_offsets(starts, limits.size(), values.size());
  require(weights.size() == values.size() && cuts.size() == values.size() &&
          n_cuts.size() == limits.size());
  require(std::is_sorted(starts.begin(), starts.end()));
  for (i64 i = 0, end = 0; i < limits.size(); end += n_cuts[i++]) {
    n_cuts[i] = cut_feature(values.data + starts[i], weights.data + starts[i],
                            starts[i + 1] - starts[i], limits[i], as_mllib, cuts.data + end);
  }
}

}  // namespace

EXPORT(survey_rows)
EXPORT(hash_column)
EXPORT(count_copies)
EXPORT(derive_keys)
EXPORT(tree_key)
EXPORT(choose_cuts)
