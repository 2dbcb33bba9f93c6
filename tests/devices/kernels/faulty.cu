// Each kernel has a fault that the stand-in must expose. None is ever run on a GPU.
// kernel: {copy_at, write_dynamic_shared, write_static_shared, read_fresh_shared, read_pair}
// kernel: {barrier_in_branch, two_barriers, shuffle_against_barrier, mask_without_caller}
// kernel: {missing_barrier, missing_atomic, record_order, arithmetic, too_much_static_shared}
#include "common.cuh"

__global__ void copy_at(const i32* values, i64 from, i32* out, i64 to) { out[to] = values[from]; }

__global__ void __launch_bounds__(512) write_dynamic_shared(i32 place) {
  __shared__ volatile i32 last_place[256];
  last_place[threadIdx.x % 256] = place;
  dynamic_shared<i32>()[place] = last_place[0];
}

__global__ void write_static_shared(i32 place, i32* out) {
  __shared__ i32 cells[8];
  cells[place] = 1;
  *out = cells[0];
}

__global__ void read_fresh_shared(i32* out) {
  __shared__ i32 cell;
  out[2 * blockIdx.x] = cell;
  out[2 * blockIdx.x + 1] = *dynamic_shared<i32>();
  cell = *dynamic_shared<i32>() = 0;
}

__global__ void read_pair(const longlong2* pair, i64* out) { *out = pair->x + pair->y; }

__global__ void barrier_in_branch() {
  if (threadIdx.x < 16) __syncthreads();
}

__global__ void two_barriers() {
  if (threadIdx.x < 16)
    __syncthreads();
  else
    __syncthreads();
}

__global__ void shuffle_against_barrier() {
  if (threadIdx.x < 16) __shfl_down_sync(FULL_WARP, 1, 1);
  __syncthreads();
}

__global__ void mask_without_caller() { __ballot_sync(1u, true); }

__global__ void missing_barrier(i32* out) {
  __shared__ i32 cells[64];
  cells[threadIdx.x] = 1;
  out[threadIdx.x] = cells[threadIdx.x / 2];  // right if threads ran in order
}

__global__ void missing_atomic(i32* count) { *count += 1; }

__global__ void record_order(i32* count, i32* order) {
  order[atomicAdd(count, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

__global__ void arithmetic(i32 factor, i32 divisor, i32 shift, double real, i32* out) {
  *out = (factor * factor / divisor >> shift) + static_cast<i32>(real);
}

__global__ void too_much_static_shared(i32 place, u8* out) {
  __shared__ u8 cells[48 * 1024 + 1];
  cells[place] = 1;
  *out = cells[0];
}
