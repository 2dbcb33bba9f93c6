// Losses, their derivatives, and fixed point. The arithmetic is that of cpu/trees/gradients.py.
// kernel: tally_losses
// kernel: gradients
// kernel: quantise
// kernel: draw_rows
#include "shared.cuh"

constexpr double MIN_CURVATURE = 1e-16;

__device__ inline void clear_tally(i64* block_tally, int size) {
  for (int slot = threadIdx.x; slot < size; slot += blockDim.x) block_tally[slot] = 0;
  __syncthreads();
}

__device__ inline void add_to_tally(i64* block_tally, double value) {
  const i64 bits = bits_of(value);
  const i64 mantissa = (bits & ((1ll << 52) - 1)) | (1ll << 52);
  shared_add(block_tally + ((bits >> 52) & 0x7FF), mantissa >> (53 - TALLY_BITS));
}

__device__ inline void flush_tally(const i64* block_tally, int size, i64* tally) {
  __syncthreads();
  for (int slot = threadIdx.x; slot < size; slot += blockDim.x) {
    if (block_tally[slot]) atomic_add(tally + slot, block_tally[slot]);
  }
}

__global__ void tally_losses(i32 loss, const double* labels, const double* weights,
                             const double* margins, double* log_sums, i64 n_rows, i32 n_outputs,
                             i64* tally) {
  __shared__ i64 block_tally[TALLY_SLOTS];
  clear_tally(block_tally, TALLY_SLOTS);
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    const double label = labels[row], margin = margins[row];
    double value;
    if (loss == SQUARED || loss == GBT_SQUARED) {
      value = (margin - label) * (margin - label);
    } else if (loss == GBT_ABSOLUTE) {
      value = fabs(margin - label);
    } else if (loss == LOGISTIC || loss == GBT_LOGISTIC) {
      const double factor = loss == LOGISTIC ? 1.0 : 2.0;
      const double against = factor * margin * (1.0 - 2.0 * label);
      const double excess = against > 0 ? against : 0.0;
      value = factor * (excess + portable_log(1.0 + portable_exp(-fabs(against))));
    } else {
      double largest = margin, sum = 0.0;
      for (int output = 1; output < n_outputs; ++output) {
        const double other = margins[output * n_rows + row];
        largest = other > largest ? other : largest;
      }
      for (int output = 0; output < n_outputs; ++output) {
        sum += portable_exp(margins[output * n_rows + row] - largest);
      }
      log_sums[row] = largest += portable_log(sum);
      value = largest - margins[i64(label) * n_rows + row];
    }
    add_to_tally(block_tally, value * weights[row]);
  }
  flush_tally(block_tally, TALLY_SLOTS, tally);
}

__global__ void gradients(i32 loss, const double* labels, const double* weights,
                          const double* margins, const double* log_sums, i64 n_rows, i32 output,
                          longlong2* pairs, i64* tallies) {
  __shared__ i64 block_tallies[2 * TALLY_SLOTS];
  clear_tally(block_tallies, 2 * TALLY_SLOTS);
  const bool moments = loss & MOMENTS;
  loss &= ~MOMENTS;
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    const double label = labels[row], margin = margins[output * n_rows + row];
    double slope = margin - label, curvature = 1.0;
    if (loss == GBT_SQUARED) {
      slope = 2.0 * slope;
    } else if (loss == GBT_ABSOLUTE) {
      slope = label < margin ? 1.0 : -1.0;
    } else if (loss == GBT_LOGISTIC) {
      const double sign = 2.0 * label - 1.0;
      slope = -4.0 * sign / (1.0 + portable_exp(2.0 * sign * margin));
    } else if (loss == LOGISTIC) {
      const double chance = 1.0 / (1.0 + portable_exp(-margin));
      slope = chance - label;
      curvature = chance * (1.0 - chance);
    } else if (loss == SOFTMAX) {
      const double chance = portable_exp(margin - log_sums[row]);
      slope = chance - (label == output ? 1.0 : 0.0);
      curvature = 2.0 * chance * (1.0 - chance);
    }
    double gradient = slope * weights[row];
    double hessian = (curvature > MIN_CURVATURE ? curvature : MIN_CURVATURE) * weights[row];
    if (moments) {
      hessian = gradient * slope;
      gradient = 1.0;
    }
    pairs[row] = make_longlong2(bits_of(gradient), bits_of(hessian));
    add_to_tally(block_tallies, gradient);
    add_to_tally(block_tallies + TALLY_SLOTS, hessian);
  }
  flush_tally(block_tallies, 2 * TALLY_SLOTS, tallies);
}

__global__ void quantise(longlong2* pairs, i64 n_rows, double gradient_scale, double hessian_scale,
                         const u8* draws, i64* sums) {
  i64 gradient_sum = 0, hessian_sum = 0;
  for (i64 row = first_item(); row < n_rows; row += item_stride()) {
    const longlong2 pair = pairs[row];
    const double hessian = float_of(pair.y);
    const i64 copies = draws ? draws[row] : 1;
    const i64 gradient_fixed = i64(float_of(pair.x) * gradient_scale) * copies;
    const i64 hessian_fixed = max(i64(hessian * hessian_scale), i64(hessian > 0)) * copies;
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
    const u64 key = mix(row_keys[row] ^ tree_key);
    int copies = 0;
    for (int i = 0; i < n_limits; ++i) copies += key < limits[i];
    draws[row] = u8(copies);
  }
}
