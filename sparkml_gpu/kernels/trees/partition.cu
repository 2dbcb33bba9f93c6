// Moves rows between nodes. A node's rows are in no particular order, so a block reserves room at
// both ends of the children's range with one atomic each, and no scan crosses blocks.
// kernel: line_up
// kernel: start_tree
// kernel: open_children
// kernel: split_rows<{u8,u16,u32,i32}>
// kernel: add_leaf_values
#include "nodes.h"
#include "shares.cuh"

constexpr int ROWS_A_THREAD = 8;
constexpr int TILE_ROWS = ROWS_A_THREAD * BLOCK;

enum Way { LEFT, RIGHT, NOWHERE };

// Sends the rows row_at(top), row_at(top + 1), ... of one tile, before `stop`, each to way_of(row):
// onwards from `ends[LEFT]`, or backwards from `ends[RIGHT]`. The whole block calls it.
template <typename RowAt, typename WayOf>
__device__ __forceinline__ void deal_tile(i64 top, i64 stop, RowAt row_at, WayOf way_of, i64* ends,
                                          u32* rows) {
  constexpr int WARPS = BLOCK / WARP_SIZE;
  __shared__ i64 starts[2][WARPS];
  const int lane = threadIdx.x % WARP_SIZE, warp = threadIdx.x / WARP_SIZE;
  const i64 first = top + warp * ROWS_A_THREAD * WARP_SIZE + lane;
  u32 own[ROWS_A_THREAD];
  Way ways[ROWS_A_THREAD];
#pragma unroll
  for (int i = 0; i < ROWS_A_THREAD; ++i) own[i] = row_at(min(first + i * WARP_SIZE, stop - 1));
#pragma unroll
  for (int i = 0; i < ROWS_A_THREAD; ++i) ways[i] = way_of(own[i]);
  int n_left = 0, n_right = 0, ranks[ROWS_A_THREAD];
#pragma unroll
  for (int i = 0; i < ROWS_A_THREAD; ++i) {
    if (first + i * WARP_SIZE >= stop) ways[i] = NOWHERE;
    const u32 lefts = __ballot_sync(FULL_WARP, ways[i] == LEFT);
    const u32 rights = __ballot_sync(FULL_WARP, ways[i] == RIGHT), lower = (1u << lane) - 1;
    ranks[i] = ways[i] == LEFT ? n_left + __popc(lefts & lower) : n_right + __popc(rights & lower);
    n_left += __popc(lefts), n_right += __popc(rights);
  }
  if (lane < 2) starts[lane][warp] = lane == LEFT ? n_left : n_right;
  __syncthreads();
  if (const int way = threadIdx.x; way < NOWHERE) {
    i64 total = 0;
    for (int i = 0; i < WARPS; ++i) total += starts[way][i];
    const i64 growth = way == LEFT ? total : -total;
    i64 start = total ? atomic_add(ends + way, growth) + min(growth, 0ll) : 0;
    for (int i = 0; i < WARPS; ++i) {
      const i64 count = starts[way][i];
      starts[way][i] = start;
      start += count;
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < ROWS_A_THREAD; ++i) {
    if (ways[i] != NOWHERE) rows[starts[ways[i]][warp] + ranks[i]] = own[i];
  }
  __syncwarp();  // the next tile overwrites this warp's starts
}

// It also clears the sums that the nodes' rows will be added to, which spares a launch.
__global__ void line_up(const i64* ranges, const i64* nodes, i64 n_nodes, i64* line, i64* sums,
                        i64 n_sums) {
  if (first_item() < WARP_SIZE) {
    write_line_up(ranges, n_nodes, [&](i64 slot) { return nodes[slot]; }, line);
  }
  for (i64 i = first_item(); i < n_sums; i += item_stride()) sums[i] = 0;
}

// With `draws`, the root's range starts as (0, 0).
__global__ void start_tree(const u8* draws, bool drawn, i64 n_rows, u32* rows, i64* ranges) {
  if (!draws) {
    for (i64 row = first_item(); row < n_rows; row += item_stride()) rows[row] = u32(row);
    if (first_item() == 0) ranges[0] = 0, ranges[1] = n_rows;
    return;
  }
  const auto way_of = [&](u32 row) { return (draws[row] > 0) == drawn ? LEFT : NOWHERE; };
  for (i64 top = i64(blockIdx.x) * TILE_ROWS; top < n_rows; top += i64(gridDim.x) * TILE_ROWS) {
    deal_tile(top, n_rows, [](i64 row) { return u32(row); }, way_of, ranges + 1, rows);
  }
}

// One warp lines up those of `nodes` that are split, and gives their children empty ranges at the
// two ends of the parent's place.
__global__ void open_children(const i64* table, i64 row_size, const i64* nodes, i64 n_nodes,
                              i64 n_rows, i64* ranges, i64* line) {
  const auto node_of = [&](i64 slot) {
    const i64 node = nodes[slot];
    return node != NO_NODE && table[node * row_size + LEFT_CHILD] > UNUSED ? node : NO_NODE;
  };
  write_line_up(ranges, n_nodes, node_of, line);
  for (i64 slot = threadIdx.x; slot < n_nodes; slot += WARP_SIZE) {
    if (node_of(slot) == NO_NODE) continue;
    const i64* parent = ranges + 2 * nodes[slot];
    i64* children = ranges + 2 * table[nodes[slot] * row_size + LEFT_CHILD];
    const i64 shift = parent[0] < n_rows ? n_rows : -n_rows;
    children[0] = children[1] = parent[0] + shift;
    children[2] = children[3] = parent[1] + shift;
  }
}

// `bins` are dense by feature if there are no `offsets`, and else sparse cells.
template <typename Bin>
__global__ void split_rows(const Bin* bins, const i64* offsets, const i64* members, i64 n_rows,
                           i64 n_features, const u8* kinds, const i64* cell_starts,
                           const i64* zero_bins, const i64* member_starts, const i64* table,
                           i64 row_size, i64 first_mask, const i64* nodes, const i64* line,
                           i64 n_nodes, u32* rows, i64* ranges) {
  for_own_rows(line, n_nodes, [&](i64 slot, i64 start, i64 stop) {
    const i64* split = table + nodes[slot] * row_size;
    const BinRoute route(split, first_mask, n_features, kinds, cell_starts, zero_bins,
                         member_starts);
    const auto dense_bin = [&](u32 row) { return u32(bins[route.feature * n_rows + row]); };
    const auto any_way = [&](u32 row) {
      if (route.n_words) return route.misses_mask(members, row) ? LEFT : RIGHT;
      return route.goes_left(offsets ? route.sparse_bin(bins, offsets[row], offsets[row + 1])
                                     : dense_bin(row))
                 ? LEFT
                 : RIGHT;
    };
    const auto deal = [&](auto way_of) {
      i64* ends = ranges + 2 * split[LEFT_CHILD] + 1;
      for (i64 top = start; top < stop; top += TILE_ROWS) {
        deal_tile(top, stop, [&](i64 at) { return rows[at]; }, way_of, ends, rows);
      }
    };
    if (offsets || route.mask) return deal(any_way);
    // No branch comes between its loads.
    deal([&](u32 row) { return route.below_threshold(dense_bin(row)) ? LEFT : RIGHT; });
  });
}

// Each row is added to once. The atomic only spares the wait for its margin.
__global__ void add_leaf_values(const u32* __restrict__ rows, const i64* line, i64 n_leaves,
                                const double* values, double* margins) {
  for_own_rows(line, n_leaves, [&](i64 slot, i64 start, i64 stop) {
    const double value = values[slot];
    for (i64 at = start + threadIdx.x; at < stop; at += BLOCK) atomicAdd(margins + rows[at], value);
  });
}
