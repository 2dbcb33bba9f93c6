// Gradients, their fixed point, and the passes that go with them.
// kernel: gradients
// kernel: sum_digits
// kernel: quantise
// kernel: draw_rows
#include "losses.h"
#include "shared.cuh"

__device__ inline void clear_tally(i64* block_tally, int size) {
  for (int slot = threadIdx.x; slot < size; slot += blockDim.x) block_tally[slot] = 0;
  __syncthreads();
}

__device__ inline void add_to_tally(i64* block_tally, double value) {
  u32* words = reinterpret_cast<u32*>(block_tally + tally_slot(value));
  shared_add(words, words + 1, tally_amount(value));
}

__device__ inline void flush_tally(const i64* block_tally, int size, i64* tally) {
  __syncthreads();
  for (int slot = threadIdx.x; slot < size; slot += blockDim.x) {
    if (block_tally[slot]) atomic_add(tally + slot, block_tally[slot]);
  }
}

__device__ inline double log_sum_of(const double* margins, i64 n_rows, i32 n_outputs) {
  double largest = margins[0], sum = 0.0;
  for (int output = 1; output < n_outputs; ++output) {
    const double other = margins[output * n_rows];
    largest = other > largest ? other : largest;
  }
  for (int output = 0; output < n_outputs; ++output) {
    sum += portable_exp(margins[output * n_rows] - largest);
  }
  return largest + portable_log(sum);
}

// Its three tallies take 48 KiB, so a T4 runs one block at a time, which must fill it. With
// `moments` it writes those in place of the pairs, and has only their tally.
__global__ void __launch_bounds__(COMBINING_BLOCK)
    gradients(i32 code, double parameter, const double* labels, const double* weights,
              const double* margins, const double* offsets, double* log_sums, i64 n_rows,
              i32 n_outputs, i32 output, longlong2* pairs, bool moments, i64* tallies) {
  __shared__ i64 block_tallies[3 * TALLY_SLOTS];
  clear_tally(block_tallies, 3 * TALLY_SLOTS);
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    const double label = labels[row], weight = weights[row], own = margins[output * n_rows + row];
    const double margin = offsets ? own + offsets[row] : own;
    Derivatives found;
    double loss;
    if (code == SOFTMAX) {
      if (output == 0) log_sums[row] = log_sum_of(margins + row, n_rows, n_outputs);
      found = softmax_derivatives(label == output, margin, log_sums[row]);
      loss = output == 0 ? log_sums[row] - margins[i64(label) * n_rows + row] : 0.0;
    } else {
      found = derivatives(code, parameter, label, margin);
      loss = row_loss(code, parameter, label, margin, found.term);
    }
    const Weighted own_pair = weighted(found, weight);
    if (moments) {
      pairs[row] = make_longlong2(bits_of(1.0), bits_of(own_pair.moment));
      add_to_tally(block_tallies, own_pair.moment);
      continue;
    }
    if (output == 0) add_to_tally(block_tallies + 2 * TALLY_SLOTS, loss * weight);
    if (!pairs) continue;
    pairs[row] = make_longlong2(bits_of(own_pair.gradient), bits_of(own_pair.hessian));
    add_to_tally(block_tallies, own_pair.gradient);
    add_to_tally(block_tallies + TALLY_SLOTS, own_pair.hessian);
  }
  flush_tally(block_tallies, (moments ? 1 : 3) * TALLY_SLOTS, tallies);
}

__global__ void __launch_bounds__(COMBINING_BLOCK)
    sum_digits(const double* values, const i64* weights, const double* groups, i64 n_rows,
               const u64* prefixes, i32 shift, i64* sums) {
  __shared__ Combiner<1> combiner;
  combiner.clear();
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    if (groups[row] < 0) continue;
    const i64 group = i64(groups[row]);
    const u64 digit = digit_of(values[row], prefixes[group], shift);
    if (digit < 1 << DIGIT_BITS) combiner.add(sums, (group << DIGIT_BITS) + digit, {weights[row]});
  }
  combiner.flush(sums);
}

// `pairs` may be `floats`.
__global__ void quantise(const longlong2* floats, i64 n_rows, double gradient_scale,
                         double hessian_scale, const u8* draws, longlong2* pairs, i64* sums) {
  i64 gradient_sum = 0, hessian_sum = 0;
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    const longlong2 pair = floats[row];
    const i64 copies = draws ? draws[row] : 1;
    const i64 gradient_fixed = fixed_gradient(float_of(pair.x), gradient_scale) * copies;
    const i64 hessian_fixed = fixed_hessian(float_of(pair.y), hessian_scale) * copies;
    pairs[row] = make_longlong2(gradient_fixed, hessian_fixed);
    gradient_sum += gradient_fixed;
    hessian_sum += hessian_fixed;
  }
  gradient_sum = warp_sum(gradient_sum);
  hessian_sum = warp_sum(hessian_sum);
  if (threadIdx.x % WARP_SIZE == 0) {
    atomic_add(sums, gradient_sum);
    atomic_add(sums + 1, hessian_sum);
  }
}

__global__ void draw_rows(const u64* row_keys, i64 n_rows, u64 tree_key, const u64* limits,
                          i32 n_limits, u8* draws) {
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    draws[row] = copies_drawn(row_keys[row], tree_key, limits, n_limits);
  }
}
