// Builds histograms. The host never learns a node's size, so a node gets a fixed number of blocks
// (the grid's y), and those that find no tile of rows leave at once.
// kernel: add_dense<{u8,u16}>
// kernel: add_sparse
// kernel: sum_members
// kernel: complete_zero_bins
// kernel: with_siblings
#include "shared.cuh"

constexpr int HISTOGRAM_BLOCK = 1024;

__device__ __forceinline__ void add_pair(i64* sums, longlong2 pair) {
  if (pair.x) atomic_add(sums, pair.x);
  if (pair.y) atomic_add(sums + 1, pair.y);
}

// The grid is (nodes, blocks a node, groups of features). A group whose cells, in each of the
// `n_used` planes that rows add to, fit in `shared_cells` is summed in shared memory and flushed
// once. Neighbouring threads take neighbouring features of a row, so they read neighbouring bytes
// and seldom add to the same cell.
template <typename Bin>
__global__ void __launch_bounds__(HISTOGRAM_BLOCK)
    add_dense(const Bin* bins, i64 n_features, const i64* cell_starts, const i64* group_starts,
              i64 shared_cells, i64 n_used, const longlong2* pairs, const u16* row_planes,
              const u32* rows, const i64* ranges, const i64* nodes, i64 tile_rows, i64 first_cell,
              i64 n_cells, i32 plane, i32 n_planes, i64* histograms) {
  const i64 node = nodes[blockIdx.x];
  const i64 start = ranges[2 * node] + blockIdx.y * tile_rows, stop = ranges[2 * node + 1];
  if (start >= stop) return;  // the whole block

  const i64 first_feature = group_starts[blockIdx.z];
  const u32 width = u32(group_starts[blockIdx.z + 1] - first_feature);
  const i64 group_cell = cell_starts[first_feature];
  const i64 size = 2 * (cell_starts[first_feature + width] - group_cell);
  const bool on_chip = n_used * size <= 2 * shared_cells;
  const i64 line = i64(blockIdx.x) * n_planes + plane;
  i64* sums = histograms + 2 * (line * n_cells + group_cell - first_cell);
  i64* block_sums = dynamic_shared<i64>();
  if (on_chip) {
    for (i64 i = threadIdx.x; i < n_used * size; i += blockDim.x) block_sums[i] = 0;
    __syncthreads();
  }
  for (i64 top = start; top < stop; top += gridDim.y * tile_rows) {
    const u32 n_items = u32(min(tile_rows, stop - top)) * width;
    for (u32 item = threadIdx.x; item < n_items; item += blockDim.x) {
      const i64 row = rows[top + item / width], feature = first_feature + item % width;
      const i64 at = 2 * (cell_starts[feature] - group_cell + bins[row * n_features + feature]);
      const i64 row_plane = row_planes ? row_planes[row] : 0;
      const longlong2 pair = pairs[row];
      if (on_chip) {
        if (pair.x) shared_add(block_sums + row_plane * size + at, pair.x);
        if (pair.y) shared_add(block_sums + row_plane * size + at + 1, pair.y);
      } else {
        add_pair(sums + 2 * row_plane * n_cells + at, pair);
      }
    }
  }
  if (on_chip) {
    __syncthreads();
    for (u32 i = threadIdx.x; i < n_used * size; i += blockDim.x) {
      const u32 row_plane = i / u32(size), at = i % u32(size);
      if (block_sums[i]) atomic_add(sums + 2 * row_plane * n_cells + at, block_sums[i]);
    }
  }
}

// The grid is (nodes, blocks a node). A warp takes a row.
__global__ void add_sparse(const i64* offsets, const i32* cells, const longlong2* pairs,
                           const u16* row_planes, const u32* rows, const i64* ranges,
                           const i64* nodes, i64 first_cell, i64 n_cells, i32 plane, i32 n_planes,
                           i64* histograms) {
  constexpr int WARPS = BLOCK / WARP_SIZE;
  const i64 node = nodes[blockIdx.x];
  const i64 start = ranges[2 * node] + blockIdx.y * WARPS + threadIdx.x / WARP_SIZE;
  for (i64 position = start; position < ranges[2 * node + 1]; position += gridDim.y * WARPS) {
    const i64 row = rows[position];
    const i64 line = i64(blockIdx.x) * n_planes + plane + (row_planes ? row_planes[row] : 0);
    for (i64 i = offsets[row] + threadIdx.x % WARP_SIZE; i < offsets[row + 1]; i += WARP_SIZE) {
      const i64 cell = cells[i] - first_cell;
      if (cell >= 0 && cell < n_cells) add_pair(histograms + 2 * (line * n_cells + cell), pairs[row]);
    }
  }
}

// The grid is (nodes, blocks a node). A thread takes a row. `members` begin at the feature's words.
__global__ void sum_members(const i64* members, i64 row_words, const i64* masks, i64 n_words,
                            const longlong2* pairs, const u16* row_planes, const u32* rows,
                            const i64* ranges, const i64* nodes, i32 plane, i32 n_planes,
                            i64* histograms) {
  const i64* range = ranges + 2 * nodes[blockIdx.x];
  const i64 start = range[0] + i64(blockIdx.y) * BLOCK + threadIdx.x;
  for (i64 position = start; position < range[1]; position += i64(gridDim.y) * BLOCK) {
    const i64 row = rows[position];
    const i64* own = members + row * row_words;
    if (meets_mask(own, masks + blockIdx.x * n_words, n_words)) continue;
    const i64 line = i64(blockIdx.x) * n_planes + plane + (row_planes ? row_planes[row] : 0);
    for (i64 i = 0; i < n_words; ++i) {
      for (u64 word = own[i]; word; word &= word - 1) {
        add_pair(histograms + 2 * (64 * (line * n_words + i) + __ffsll(word) - 1), pairs[row]);
      }
    }
  }
}

// A thread takes one feature of one line, which is a plane of a node.
__global__ void complete_zero_bins(i64* histograms, i64 n_lines, const i64* cell_starts,
                                   const i64* zero_bins, i64 n_features, const i64* totals) {
  const i64 n_cells = cell_starts[n_features] - cell_starts[0];
  for (i64 item = first_item(); item < n_lines * n_features; item += item_stride()) {
    const i64 line = item / n_features, feature = item % n_features;
    i64* sums = histograms + 2 * (line * n_cells + cell_starts[feature] - cell_starts[0]);
    i64 one = totals[2 * line], other = totals[2 * line + 1];
    for (i64 bin = 0; bin < cell_starts[feature + 1] - cell_starts[feature]; ++bin) {
      one -= sums[2 * bin];
      other -= sums[2 * bin + 1];
    }
    sums[2 * zero_bins[feature]] += one;
    sums[2 * zero_bins[feature] + 1] += other;
  }
}

__global__ void with_siblings(const i64* built, const i64* parents, const i64* parent_slots,
                              i64 n_built, i64 size, i64* both) {
  for (i64 item = first_item(); item < n_built * size; item += item_stride()) {
    const i64 node = item / size, i = item % size;
    both[2 * node * size + i] = built[item];
    both[(2 * node + 1) * size + i] = parents[parent_slots[node] * size + i] - built[item];
  }
}
