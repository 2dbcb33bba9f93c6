// Sorts blocks by their labels: a few bytes at a time, going further only within runs that tie.
#include <numeric>

#include "bytes.h"
#include "core/simd.h"

namespace {

constexpr i64 KEY_BYTES = 7;  // of a label in one sort key, which leaves room for their number
constexpr i64 FEW = 64;  // so few keys sort fastest by counting the smaller ones, which vectorises
constexpr i64 KEYS_BETWEEN_CHECKS = 1 << 16;

// Orders as the next bytes of a label do. The low bits count them, up to one too many.
FORMULA i64 sort_key(Bytes bytes, i64 start, i64 end) {
  u64 word = 0;
  if (bytes.size() - start >= 8) {
    memcpy(&word, bytes.data + start, 8);
  } else if (end > start) {
    memcpy(&word, bytes.data + start, end - start);
  }
  const i64 beyond = 8 * std::max(KEY_BYTES - (end - start), 0ll);
  return __builtin_bswap64(word) >> 8 >> beyond << (beyond + 4) |
         std::min(end - start, KEY_BYTES + 1);
}

struct Keyed {
  i64 *keys, *blocks;
};

void sort_few(Keyed from, Keyed to, i64 low, i64 count) {
  u8 ties[FEW] = {};
  alignas(64) i64 keys[FEW];
  const i64 padded = (count + 7) & ~7;
  for (i64 at = 0; at < padded; ++at) keys[at] = at < count ? from.keys[low + at] : ~0ull >> 1;
  for (i64 at = 0; at < count; ++at) {
    i64 rank = 0;
    for (i64 other = 0; other < padded; ++other) rank += keys[other] < keys[at];
    const i64 place = low + rank + ties[rank]++;
    to.keys[place] = keys[at], to.blocks[place] = from.blocks[low + at];
  }
}

void merge(Keyed from, Keyed to, i64 low, i64 middle, i64 high) {
  i64 left = low, right = middle, at = low;
  const auto take = [&](i64 source) {
    to.keys[at] = from.keys[source], to.blocks[at++] = from.blocks[source];
  };
  while (left < middle && right < high) {
    const i64 from_right = from.keys[right] < from.keys[left];
    take(left + ((right - left) & -from_right));
    left += 1 - from_right, right += from_right;
  }
  while (left < middle) take(left++);
  while (right < high) take(right++);
}

// Stable. Returns whichever of the two holds the result.
Keyed sort_by_key(Keyed spare, Keyed sorted, i64 count) {
  vectorised([&] {
    for (i64 low = 0; low < count; low += FEW) {
      sort_few(spare, sorted, low, std::min(FEW, count - low));
    }
  });
  for (i64 width = FEW; width < count; width *= 2, std::swap(spare, sorted), check_interrupt()) {
    for (i64 low = 0; low < count; low += 2 * width) {
      merge(sorted, spare, low, std::min(low + width, count), std::min(low + 2 * width, count));
    }
  }
  return sorted;
}

// Blocks whose labels are equal before byte `depth` of dimension `axis`.
struct Run {
  i64 low, high, axis, depth;
};

// `order` gets each row's blocks by label. `is_repeat` marks where labels equal those before.
void sort_labels(Array<const i64> block_offsets, Labels labels, Array<i64> order,
                 Array<bool> is_repeat) {
  const i64 n_blocks = order.size();
  require(are_offsets(block_offsets, n_blocks) && is_repeat.size() == n_blocks);
  require(labels.n_mapped > 0 && labels.are_for(n_blocks));
  std::iota(order.begin(), order.end(), 0ll);
  std::fill(is_repeat.begin(), is_repeat.end(), false);
  std::vector<i64> room;
  std::vector<Run> pending;
  for (i64 row = 0, unchecked = 0; row + 1 < block_offsets.size(); ++row) {
    const i64 size = block_offsets[row + 1] - block_offsets[row];
    if (i64(room.size()) < 4 * size) room.resize(4 * size);
    const Keyed one{room.data(), room.data() + size},
        other{one.blocks + size, one.blocks + 2 * size};
    for (pending.push_back({block_offsets[row], block_offsets[row + 1], 0, 0}); !pending.empty();) {
      const auto [low, high, axis, depth] = pending.back();
      const i64 count = high - low;
      pending.pop_back();
      if ((unchecked += count) > KEYS_BETWEEN_CHECKS) unchecked = 0, check_interrupt();
      i64 rises = 0, falls = 0;
      for (i64 at = 0, previous = -1; at < count; ++at) {
        const i64 block = order[low + at], *bounds = &labels.offsets[axis * n_blocks + block];
        const i64 key = sort_key(labels.bytes, bounds[0] + depth, bounds[1]);
        one.keys[at] = key, one.blocks[at] = block;
        rises += key > previous, falls += key < previous, previous = key;
      }
      if (rises == count) continue;
      const Keyed sorted = falls ? sort_by_key(one, other, count) : one;
      if (falls) std::copy_n(sorted.blocks, count, &order[low]);
      for (i64 first = 0, after = falls || rises > 1 ? 1 : count; after <= count; ++after) {
        const i64 key = sorted.keys[first];
        if (after < count && sorted.keys[after] == key) continue;
        if (after - first == 1) {
          // In its place.
        } else if ((key & 15) > KEY_BYTES) {
          pending.push_back({low + first, low + after, axis, depth + KEY_BYTES});
        } else if (axis + 1 < labels.n_mapped) {
          pending.push_back({low + first, low + after, axis + 1, 0});
        } else {
          std::fill_n(&is_repeat[low + first + 1], after - first - 1, true);
        }
        first = after;
      }
    }
  }
}

}  // namespace

EXPORT(sort_labels)
