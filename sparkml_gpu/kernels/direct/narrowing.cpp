// Doubles to floats.
#include "core/binding.h"
#include "core/simd.h"

namespace {

constexpr i64 VALUES_A_TASK = 4096;

// Returns whether that changed any number, in which case it stops early.
i64 narrow_floats(Array<const double> values, Array<float> floats) {
  require(floats.size() == values.size());
  i64 n_changed = 0;
  Threads().spread(values.size(), VALUES_A_TASK, [&](i64 start, i64 stop, i64) {
    if (n_changed) return;
    n_changed = vectorised([=, from = values.data, to = floats.data] {
      i64 count = 0;
      for (i64 i = start; i < stop; ++i) {
        const double value = from[i], narrow = to[i] = float(value);
        count += (narrow != value) & (value == value);
      }
      return count;
    });
  });
  return n_changed > 0;
}

}  // namespace

EXPORT(narrow_floats)
