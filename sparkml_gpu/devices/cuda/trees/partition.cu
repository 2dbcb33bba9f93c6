// Moves rows between nodes. A node's rows are in no particular order, so a block reserves room at
// both ends of the children's range with one atomic each, and no scan crosses blocks.
// kernel: start_tree
// kernel: open_children
// kernel: split_rows<{u8,u16,u32,i32}>
// kernel: add_leaf_values
#include "shared.cuh"

// Where this thread's row goes: onwards from `*low` if `left`, backwards from `*high` if `right`.
// The whole block calls it.
__device__ inline i64 reserve(bool left, bool right, i64* low, i64* high) {
  constexpr int WARPS = BLOCK / WARP_SIZE;
  __shared__ i64 starts[2][WARPS];
  const int lane = threadIdx.x % WARP_SIZE, warp = threadIdx.x / WARP_SIZE;
  const u32 lefts = __ballot_sync(FULL_WARP, left), rights = __ballot_sync(FULL_WARP, right);
  __syncthreads();  // the last call's readers are done
  if (lane < 2) starts[lane][warp] = __popc(lane ? rights : lefts);
  __syncthreads();
  if (threadIdx.x < 2) {
    i64* counts = starts[threadIdx.x];
    i64 total = 0;
    for (int i = 0; i < WARPS; ++i) total += counts[i];
    i64 start = !total ? 0 : threadIdx.x ? atomic_add(high, -total) - total : atomic_add(low, total);
    for (int i = 0; i < WARPS; ++i) {
      const i64 count = counts[i];
      counts[i] = start;
      start += count;
    }
  }
  __syncthreads();
  return starts[right][warp] + __popc((right ? rights : lefts) & ((1u << lane) - 1));
}

// The root's range starts as (0, 0).
__global__ void start_tree(const u8* draws, bool drawn, i64 n_rows, u32* rows, i64* ranges) {
  if (!draws) {
    for (i64 row = first_item(); row < n_rows; row += item_stride()) rows[row] = u32(row);
    if (first_item() == 0) ranges[1] = n_rows;
    return;
  }
  for (i64 top = i64(blockIdx.x) * BLOCK; top < n_rows; top += item_stride()) {
    const i64 row = top + threadIdx.x;
    const bool chosen = row < n_rows && (draws[row] > 0) == drawn;
    const i64 position = reserve(chosen, false, ranges + 1, nullptr);
    if (chosen) rows[position] = u32(row);
  }
}

// Gives each pair of children empty ranges at the two ends of their parent's place.
__global__ void open_children(const i64* splits, i64 n_splits, i64 n_rows, i64* ranges) {
  for (i64 i = first_item(); i < n_splits; i += item_stride()) {
    const i64* parent = ranges + 2 * splits[i * SPLIT_COLUMNS + NODE];
    i64* children = ranges + 2 * splits[i * SPLIT_COLUMNS + LEFT_CHILD];
    const i64 shift = parent[0] < n_rows ? n_rows : -n_rows;
    children[0] = children[1] = parent[0] + shift;
    children[2] = children[3] = parent[1] + shift;
  }
}

// The grid is (splits, blocks a split). `bins` are dense by row if there are no `offsets`, and
// else sparse cells.
template <typename Bin>
__global__ void split_rows(const Bin* bins, const i64* offsets, const i64* members, i64 n_features,
                           const i64* cell_starts, const i64* zero_bins, const i64* member_starts,
                           const i64* splits, const i64* masks, u32* rows, i64* ranges) {
  const i64* split = splits + i64(blockIdx.x) * SPLIT_COLUMNS;
  const i64 feature = split[FEATURE], mask_start = split[MASK_START];
  const i64 first = cell_starts[feature], n_cells = cell_starts[feature + 1] - first;
  const i64 start = ranges[2 * split[NODE]], stop = ranges[2 * split[NODE] + 1];
  i64* children = ranges + 2 * split[LEFT_CHILD];
  for (i64 top = start + i64(blockIdx.y) * BLOCK; top < stop; top += i64(gridDim.y) * BLOCK) {
    const bool has_row = top + threadIdx.x < stop;
    const i64 row = rows[has_row ? top + threadIdx.x : top];
    i64 bin = zero_bins[feature];
    if (!offsets) {
      bin = bins[row * n_features + feature];
    } else {
      const i64 entry = lower_bound(bins, offsets[row], offsets[row + 1], first);
      if (entry < offsets[row + 1] && bins[entry] < first + n_cells) bin = bins[entry] - first;
    }
    bool left = bin == n_cells - 1 ? split[MISSING] & MISSING_LEFT : bin <= split[BIN];
    if (const i64 n_words = member_starts[feature + 1] - member_starts[feature]) {
      const i64* own = members + row * member_starts[n_features] + member_starts[feature];
      left = !meets_mask(own, masks + mask_start, n_words);
    } else if (mask_start >= 0) {
      left = has_bit(masks, mask_start, bin);
    }
    const i64 position = reserve(has_row && left, has_row && !left, children + 1, children + 2);
    if (has_row) rows[position] = u32(row);
  }
}

// The grid is (leaves, blocks a leaf).
__global__ void add_leaf_values(const u32* rows, const i64* ranges, const i64* leaves,
                                const double* values, double* margins) {
  const i64* range = ranges + 2 * leaves[blockIdx.x];
  const i64 start = range[0] + i64(blockIdx.y) * BLOCK + threadIdx.x;
  for (i64 position = start; position < range[1]; position += i64(gridDim.y) * BLOCK) {
    margins[rows[position]] += values[blockIdx.x];
  }
}
