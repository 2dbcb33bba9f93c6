// Views of the arrays that Python passes to a kernel. The binding has checked their type, rank,
// strides and alignment; a kernel checks, with `require`, that their shapes agree.
#pragma once
#include <algorithm>
#include <optional>
#include <stdexcept>

#include "types.h"

// Raises ValueError in Python.
#define require(condition) \
  ((condition) ? void() : throw std::invalid_argument("its arguments must have " #condition))

// C-contiguous. It must be writable unless T is const.
template <typename T, int RANK = 1>
struct Array {
  using Item = std::remove_const_t<T>;

  T* data = nullptr;
  i64 shape[RANK] = {};

  i64 length() const { return shape[0]; }

  i64 size() const {
    i64 product = 1;
    for (i64 extent : shape) product *= extent;
    return product;
  }

  template <typename... Extents>
  bool has_shape(Extents... extents) const {
    static_assert(sizeof...(extents) == RANK);
    int axis = 0;
    return ((shape[axis++] == i64(extents)) && ...);
  }

  // An item or, as in NumPy, a view of one rank less.
  decltype(auto) operator[](i64 index) const {
    if constexpr (RANK == 1) {
      return data[index];
    } else {
      Array<T, RANK - 1> part;
      for (int axis = 1; axis < RANK; ++axis) part.shape[axis - 1] = shape[axis];
      part.data = data + index * part.size();
      return part;
    }
  }

  // As `[start:stop]` in NumPy.
  Array part(i64 start, i64 stop) const {
    require(0 <= start && start <= stop && stop <= length());
    Array some = *this;
    some.shape[0] = 1, some.data += start * some.size(), some.shape[0] = stop - start;
    return some;
  }

  template <typename Const, typename = std::enable_if_t<std::is_same_v<Const, const T>>>
  operator Array<Const, RANK>() const {
    Array<Const, RANK> same{data};
    std::copy_n(shape, RANK, same.shape);
    return same;
  }

  T* begin() const { return data; }
  T* end() const { return data + size(); }
};

// An array, or None.
template <typename T, int RANK = 1>
using Maybe = std::optional<Array<T, RANK>>;

template <typename T, int RANK>
T* data_or_null(const Maybe<T, RANK>& array) {
  return array ? array->data : nullptr;
}

// Whether `offsets` bound consecutive runs within `n_items` items.
inline bool are_offsets(Array<const i64> offsets, i64 n_items) {
  if (offsets.size() == 0 || offsets[0] < 0 || offsets[offsets.size() - 1] > n_items) return false;
  return std::is_sorted(offsets.begin(), offsets.end());
}

// Read-only, of any rank and strides.
template <typename T>
struct Strided {
  using Item = T;

  const T* data = nullptr;
  int rank = 0;
  const i64* shape = nullptr;
  const i64* strides = nullptr;  // in bytes, and multiples of the alignment of T
};
