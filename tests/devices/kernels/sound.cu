// Correct kernels. They must give the same results on a GPU and on the stand-in.
// kernel: convert<{float,double}, {float,double}>
// kernel: multiply_add
// kernel: histogram<{u8,u16}>
// kernel: block_sums
// kernel: coordinates
// kernel: warp_operations<{i32,i64,float,double}>
// kernel: votes
// kernel: swap_pairs
// kernel: fill_or_default
// kernel: bits_and_atomics
#include "common.cuh"

template <typename From, typename To>
__global__ void convert(const From* __restrict__ values, To* __restrict__ out) {
  out[threadIdx.x] = narrow<To>(widen(values[threadIdx.x]));
}

__global__ void multiply_add(double a, double b, double c, double* out) { *out = a * b + c; }

template <typename Bin>
__global__ void histogram(const Bin* bins, const i64* weights, i64 rows, i32 bin_count, i64* sums) {
  i64* local = dynamic_shared<i64>();
  for (i32 bin = threadIdx.x; bin < bin_count; bin += blockDim.x) local[bin] = 0;
  __syncthreads();
  for (i64 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x)
    atomic_add(&local[bins[row]], __ldg(&weights[row]));
  __syncthreads();
  for (i32 bin = threadIdx.x; bin < bin_count; bin += blockDim.x)
    atomic_add(&sums[bin], local[bin]);
}

__device__ i64 warp_sum(i64 value) {
  for (int step = WARP_SIZE / 2; step > 0; step /= 2)
    value += __shfl_xor_sync(FULL_WARP, value, step);
  return value;
}

__global__ void __launch_bounds__(1024) block_sums(const i64* values, i64* sums) {
  __shared__ i64 by_warp[WARP_SIZE];
  const i64 sum = warp_sum(values[blockIdx.x * blockDim.x + threadIdx.x]);
  if (threadIdx.x % WARP_SIZE == 0) by_warp[threadIdx.x / WARP_SIZE] = sum;
  __syncthreads();
  if (threadIdx.x >= WARP_SIZE) return;
  const i64 total = warp_sum(threadIdx.x < blockDim.x / WARP_SIZE ? by_warp[threadIdx.x] : 0);
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

__global__ void coordinates(i32* visits) {
  const u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  atomicAdd(&visits[block * blockDim.x * blockDim.y * blockDim.z + thread], 1);
}

template <typename T>
__global__ void warp_operations(const T* values, T* out) {
  const T value = values[threadIdx.x];
  out += 5 * threadIdx.x;
  out[0] = __shfl_sync(FULL_WARP, value, 3);
  out[1] = __shfl_sync(FULL_WARP, value, 11, 8);
  out[2] = __shfl_up_sync(FULL_WARP, value, 2);
  out[3] = __shfl_down_sync(FULL_WARP, value, 3, 16);
  out[4] = __shfl_xor_sync(FULL_WARP, value, 5);
}

__global__ void votes(const i32* values, u32* out) {
  const i32 value = values[threadIdx.x];
  out += 8 * threadIdx.x;
  out[0] = __syncthreads_count(value);
  out[1] = __syncthreads_or(value) != 0;
  out[2] = __syncthreads_and(value) != 0;
  out[3] = __ballot_sync(FULL_WARP, value);
  out[4] = __any_sync(FULL_WARP, value) != 0;
  out[5] = __all_sync(FULL_WARP, value) != 0;
  out[6] = __match_any_sync(FULL_WARP, value);
  __syncwarp();
  out[7] = __ballot_sync(threadIdx.x % 2 ? 0xaaaaaaaau : 0x55555555u, value);
}

__global__ void swap_pairs(longlong2* pairs) {
  const longlong2 pair = pairs[threadIdx.x];
  pairs[threadIdx.x] = make_longlong2(pair.y, pair.x);
}

__global__ void fill_or_default(const float* given, float fallback, bool negate, float* out) {
  const float value = given ? *given : fallback;
  *out = negate ? -value : value;
}

__global__ void bits_and_atomics(const i32* values, i32* bits, i32* extremes) {
  const i32 value = values[threadIdx.x];
  bits[3 * threadIdx.x] = __popc(value);
  bits[3 * threadIdx.x + 1] = __ffs(value);
  bits[3 * threadIdx.x + 2] = __clz(value);
  atomicMin(&extremes[0], value);
  atomicMax(&extremes[1], value);
  atomicOr(&extremes[2], value);
  for (i32 seen = 0, expected = 1; seen != expected;) {
    expected = seen;
    seen = atomicCAS(&extremes[3], expected, expected ^ value);
  }
}
