// Moves rows between the nodes of a `Partition`. They stay ascending within each, so that later
// passes go through memory in one direction.
#include <numeric>

#include "nodes.h"
#include "set_places.h"
#include "steps.h"

namespace {

constexpr i64 PIECE_ROWS = 2048;

// Some of one node's rows.
struct Piece {
  i64 slot;
  Range range;
  i64 n_left = 0, left = 0, right = 0;  // where its rows go
};

template <typename Wanted>
std::vector<Piece> pieces_of(const Partition& rows, Array<const i64> nodes, Wanted wanted) {
  std::vector<Piece> pieces;
  const i64 longest = std::min(PIECE_ROWS, grain());
  for (i64 slot = 0; slot < nodes.size(); ++slot) {
    if (nodes[slot] == NO_NODE || !wanted(nodes[slot])) continue;
    const Range range = rows.of(nodes[slot]);
    i64 start = range.start;
    do {
      pieces.push_back({slot, {start, std::min(start + longest, range.stop)}});
    } while ((start += longest) < range.stop);
  }
  return pieces;
}

// Visits pieces in the order of their rows, in which they share cache lines, where nodes are large.
template <typename Visit>
void for_pieces(Threads threads, const Partition& rows, std::vector<Piece>& pieces, Visit visit) {
  std::vector<std::pair<u32, Piece*>> order;
  i64 n_rows = 0;
  for (Piece& piece : pieces) {
    if (piece.range.size()) order.emplace_back(rows.rows[piece.range.start], &piece);
    n_rows += piece.range.size();
  }
  const i64 size = i64(order.size());
  if (n_rows > size * PIECE_ROWS / 2) std::sort(order.begin(), order.end());
  const i64 rows_a_task = std::clamp(n_rows / (4 * threads.count), grain(), 16 * grain());
  threads.spread(size, 1 + size * rows_a_task / (n_rows + 1), [&](i64 start, i64 stop, i64) {
    for (i64 i = start; i < stop; ++i) visit(*order[i].second);
  });
}

template <typename Bin>
void mark_left(const DenseBins<const Bin>& bins, const BinRoute& route, const u32* rows, i64 size,
               u8* left) {
  const Bin* column = bins.by_feature[route.feature].data;
  if (const i64* mask = route.mask) {
    for (i64 i = 0; i < size; ++i) left[i] = has_bit(mask, 0, column[rows[i]]);
    return;
  }
  Bin gathered[PIECE_ROWS];
  const Bin* own = column + rows[0];
  if (rows[size - 1] - rows[0] != size - 1) {
#pragma GCC unroll 8
    for (i64 i = 0; i < size; ++i) gathered[i] = column[rows[i]];
    own = gathered;
  }
  vectorised([own, route, left, size] {
#pragma GCC ivdep
    for (i64 i = 0; i < size; ++i) left[i] = route.below_threshold(own[i]);
  });
}

// A feature lies at much the same place in every row, so the search begins in a window there, which
// is all that is fetched.
void mark_left(const SparseBins& bins, const BinRoute& route, const u32* rows, i64 size, u8* left) {
  constexpr i64 WINDOW = 16, N_SAMPLED = 16, ROWS_AHEAD = 16;
  const i64* offsets = bins.offsets.data;
  const i32* cells = bins.cells.data;
  const i64 n_sampled = std::min(size, N_SAMPLED);
  i64 places = 0;
  for (i64 i = 0; i < n_sampled; ++i) {
    const i64 start = offsets[rows[i]];
    places += lower_bound(cells, start, offsets[rows[i] + 1], route.first_cell) - start;
  }
  const i64 skipped = std::max(places / n_sampled - WINDOW / 2, 0ll);
  for (i64 i = 0; i < size; ++i) {
    __builtin_prefetch(offsets + rows[std::min(i + 2 * ROWS_AHEAD, size - 1)]);
    const i32* later = cells + offsets[rows[std::min(i + ROWS_AHEAD, size - 1)]];
    __builtin_prefetch(later + skipped), __builtin_prefetch(later + skipped + WINDOW - 1);
    i64 start = offsets[rows[i]], end = offsets[rows[i] + 1];
    const i64 first = start + skipped, last = first + WINDOW - 1;
    if (first < end && cells[first] < route.first_cell) start = first;
    if (last < end && cells[last] >= route.first_cell) end = last + 1;
    left[i] = route.goes_left(route.sparse_bin(cells, start, end));
  }
}

template <typename Bin>
void check_shapes(const DenseBins<const Bin>& bins, i64 n_features, i64 n_rows) {
  require(bins.by_feature.has_shape(n_features, n_rows));
}

void check_shapes(const SparseBins& bins, i64, i64 n_rows) {
  check_offsets(bins.offsets, n_rows, bins.cells.size());
}

#ifdef __x86_64__
// Deals eight rows at a time while both sides have room for eight, and returns how many it dealt.
FOR_AVX2 i64 deal_eights(const u32* rows, const u8* flags, u32*& left, const u32* left_end,
                         u32*& right, const u32* right_end) {
  i64 i = 0;
  u32 *low = left, *high = right;
  for (; left_end - low >= 8 && right_end - high >= 8; i += 8) {
    u64 bytes;
    memcpy(&bytes, flags + i, 8);
    const u64 lefts = bytes * 0x0102040810204080 >> 56;
    const __m256i own = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows + i));
    const __m256i firsts = set_places(u8(lefts)), others = set_places(u8(~lefts));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(low), _mm256_permutevar8x32_epi32(own, firsts));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(high), _mm256_permutevar8x32_epi32(own, others));
    low += __builtin_popcountll(lefts), high += 8 - __builtin_popcountll(lefts);
  }
  left = low, right = high;
  return i;
}

FOR_AVX512 i64 deal_sixteens(const u32* rows, const u8* flags, i64 size, u32*& left, u32*& right) {
  i64 i = 0;
  u32 *low = left, *high = right;
  for (; i + 16 <= size; i += 16) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(flags + i));
    const __mmask16 lefts = _mm_test_epi8_mask(bytes, bytes);
    const __m512i own = _mm512_loadu_si512(rows + i);
    const int n_left = __builtin_popcount(lefts);
    __builtin_prefetch(rows + i + 256), __builtin_prefetch(low + 128, 1),
        __builtin_prefetch(high + 128, 1);
    _mm512_mask_storeu_epi32(low, __mmask16((1 << n_left) - 1),
                             _mm512_maskz_compress_epi32(lefts, own));
    _mm512_mask_storeu_epi32(high, __mmask16(0xFFFF >> n_left),
                             _mm512_maskz_compress_epi32(__mmask16(~lefts), own));
    low += n_left, high += 16 - n_left;
  }
  left = low, right = high;
  return i;
}
#endif

void deal(const Piece& piece, const u8* flags, u32* all_rows) {
  const u32* rows = all_rows + piece.range.start;
  u32 *left = all_rows + piece.left, *right = all_rows + piece.right;
  i64 i = 0;
#ifdef __x86_64__
  if (instruction_set() == AVX512) {
    i = deal_sixteens(rows, flags, piece.range.size(), left, right);
  } else if (instruction_set() == AVX2) {
    i = deal_eights(rows, flags, left, left + piece.n_left, right,
                    right + piece.range.size() - piece.n_left);
  }
#endif
  for (i64 size = piece.range.size(); i < size; ++i) {
    const i64 goes_left = flags[i];
    right[(left - right) & -goes_left] = rows[i];  // no branch depends on the data
    left += goes_left, right += 1 - goes_left;
  }
}

void start_tree(Partition rows, Maybe<const u8> draws, bool drawn) {
  const i64 n_rows = rows.n_rows();
  require(!draws || draws->size() == n_rows);
  i64 size = draws ? 0 : n_rows;
  u32* placed = rows.rows.data;
  if (!draws) vectorised([=] { std::iota(placed, placed + n_rows, 0u); });
  for (i64 row = 0; draws && row < n_rows; ++row) {
    placed[size] = u32(row), size += ((*draws)[row] > 0) == drawn;
  }
  rows.range_at(0)[0] = 0, rows.range_at(0)[1] = size;
}

void add_leaf_values(Threads threads, Partition rows, Array<const i64> leaves,
                     Array<const double> values, Array<double> margins) {
  require(values.size() == leaves.size() && margins.size() == rows.n_rows());
  std::vector<Piece> pieces = pieces_of(rows, leaves, [](i64) { return true; });
  for_pieces(threads, rows, pieces, [&](Piece& piece) {
    const double value = values[piece.slot];
    double* sums = margins.data;
    for (const u32 *row = &rows.rows[piece.range.start], *end = row + piece.range.size(); row < end;
         ++row) {
      __builtin_prefetch(sums + *std::min(row + 64, end - 1), 1);
      sums[*row] += value;
    }
  });
}

}  // namespace

void split_rows(Threads threads, AnyBins any_bins, BinLayout layout, Partition rows,
                NodeTable table, Array<const i64> nodes, Array<u8> flags) {
  layout.check();
  const i64 n_rows = rows.n_rows(), n_features = layout.n_features();
  require(flags.size() == n_rows);
  std::vector<Piece> pieces =
      pieces_of(rows, nodes, [&](i64 node) { return table[node][LEFT_CHILD] > UNUSED; });
  const auto flags_of = [&](const Piece& piece) { return flags.data + piece.range.start % n_rows; };
  const auto mark = [&](const auto& bins) {
    check_shapes(bins, n_features, n_rows);
    for_pieces(threads, rows, pieces, [&](Piece& piece) {
      const i64 *node = table[nodes[piece.slot]], size = piece.range.size();
      require(0 <= node[FEATURE] && node[FEATURE] < n_features);
      const BinRoute route(node, table.first_mask(), n_features, layout.kinds.data,
                           layout.cell_starts.data, layout.zero_bins.data,
                           layout.member_starts.data);
      require(!route.mask ||
              std::max<i64>(route.n_words - 1, route.missing_bin / 64) < table.mask_words());
      require(!route.n_words || (bins.members && bins.members->has_shape(n_rows, route.row_words)));
      const u32* own = &rows.rows[piece.range.start];
      u8* left = flags_of(piece);
      for (i64 i = 0; route.n_words && i < size; ++i) {
        left[i] = route.misses_mask(bins.members->data, own[i]);
      }
      if (!route.n_words) mark_left(bins, route, own, size, left);
      piece.n_left =
          vectorised([=] { return std::accumulate(left, left + size, u16(0), std::plus<u16>()); });
    });
  };
  std::visit(mark, any_bins);

  for (auto first = pieces.begin(), stop = first; first != pieces.end(); first = stop) {
    const Range range = rows.of(nodes[first->slot]);
    const i64 start = range.start + (range.start < n_rows ? n_rows : -n_rows);
    i64 end = start;
    for (; stop != pieces.end() && stop->slot == first->slot; ++stop) {
      stop->left = end, end += stop->n_left;
    }
    const i64 middle = end, child = table[nodes[first->slot]][LEFT_CHILD];
    for (auto piece = first; piece != stop; ++piece) {
      piece->right = end, end += piece->range.size() - piece->n_left;
    }
    i64 *left = rows.range_at(child), *right = rows.range_at(child + 1);
    left[0] = start, left[1] = right[0] = middle, right[1] = end;
  }
  for_pieces(threads, rows, pieces,
             [&](Piece& piece) { deal(piece, flags_of(piece), rows.rows.data); });
}

EXPORT(split_rows)
EXPORT(start_tree)
EXPORT(add_leaf_values)
