"""The loops of the column codec. They also run uncompiled, which lets a fuzzer see their branches.

Labels are one Arrow string array with a dimension's labels together: that of `block` in mapped
dimension `axis` is item `axis * n_blocks + block`.
"""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.tensor.binary import HAS_CELL_ID, HAS_INDEXED, HAS_MAPPED
from sparkml_gpu.tensor.types import MAX_CELLS

BAD = -1

_KEY_BYTES = 7  # of a label in one sort key, which leaves room for their number


@helper
def _copy(source: HostArray, start: int, target: HostArray, at: int, count: int) -> None:
    # Unsigned indices spare Numba's test for negative ones, so the loop can be vectorized.
    for step in range(count):
        target[np.uint64(at + step)] = source[np.uint64(start + step)]


@helper
def _read_int(data: HostArray, at: int, end: int) -> tuple[int, int]:
    """The value, or BAD if the row ends first, and the position after it."""
    if at < end and data[at] < 0x80:
        return np.int64(data[at]), at + 1  # type: ignore[return-value]
    if at + 4 > end:
        return BAD, end
    value = 0
    for step in range(4):
        value = value << 8 | np.int64(data[at + step])  # type: ignore[assignment]
    return value & 0x7FFFFFFF, at + 4


@helper
def _write_int(value: int, target: HostArray, at: int) -> int:
    if value < 0x80:
        target[at] = value
        return at + 1
    for step in range(4):
        target[at + step] = (value | 0x80000000) >> (24 - 8 * step) & 0xFF
    return at + 4


@helper
def _read_dimensions(
    data: HostArray, at: int, end: int, dimensions: HostArray, has_sizes: bool
) -> int:
    """The position after a list of exactly these dimensions, in any order, or BAD."""
    count, at = _read_int(data, at, end)
    if count != len(dimensions):
        return BAD
    seen = 0
    for _ in range(count):
        length, name_at = _read_int(data, at, end)
        if length == BAD or name_at + length > end:
            return BAD
        size, at = _read_int(data, name_at + length, end) if has_sizes else (0, name_at + length)
        for axis in range(count):
            if dimensions[axis, 0] == size and dimensions[axis, 1] == length:
                same = 0
                while same < length and dimensions[axis, 2 + same] == data[name_at + same]:
                    same += 1
                if same == length:
                    seen |= 1 << axis
    return at if seen == (1 << count) - 1 else BAD


@kernel
def read_headers(
    data: HostArray,
    offsets: HostArray,
    mapped: HostArray,
    indexed: HostArray,
    block_size: int,
    widest_id: int,
) -> tuple[HostArray, HostArray, HostArray]:
    """For each row: its cell id, its block count or BAD, and where its blocks start.

    `mapped` and `indexed` have a row for each dimension: size or 0, the name's length, the name.
    No count exceeds what the row's bytes could hold.
    """
    n_rows = len(offsets) - 1
    cell_ids = np.empty(n_rows, np.int64)
    counts = np.empty(n_rows, np.int64)
    starts = np.empty(n_rows, np.int64)
    for row in range(n_rows):
        counts[row] = BAD
        end = offsets[row + 1]
        tag, at = _read_int(data, offsets[row], end)
        cell_id, at = _read_int(data, at, end) if tag & HAS_CELL_ID else (0, at)
        if not (0 < tag < 8 and tag != HAS_CELL_ID and widest_id <= cell_id < 4):
            continue
        if tag & HAS_MAPPED:
            at = _read_dimensions(data, at, end, mapped, False)
        elif len(mapped):
            continue
        if tag & HAS_INDEXED and at != BAD:
            at = _read_dimensions(data, at, end, indexed, True)
        elif len(indexed):
            continue
        if at == BAD:
            continue
        count, at = _read_int(data, at, end) if len(mapped) or not tag & HAS_INDEXED else (1, at)
        fits = count * (block_size * (8 >> cell_id) + len(mapped)) <= end - at
        if fits and count * block_size <= MAX_CELLS and (len(mapped) or count <= 1):
            cell_ids[row], counts[row], starts[row] = cell_id, count, at
    return cell_ids, counts, starts


@kernel
def find_blocks(
    data: HostArray,
    starts: HostArray,
    ends: HostArray,
    block_offsets: HostArray,
    block_bytes: HostArray,
    n_mapped: int,
) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """Whether each row's blocks fill it exactly; each label's start and length; each block's cells.

    `starts`, `ends` and `block_bytes` are by row.
    """
    n_blocks = block_offsets[-1]
    is_sound = np.empty(len(starts), np.bool_)
    label_starts = np.empty(n_mapped * n_blocks, np.int64)
    label_lengths = np.empty(n_mapped * n_blocks, np.int64)
    cell_starts = np.empty(n_blocks, np.int64)
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        for block in range(block_offsets[row], block_offsets[row + 1]):
            for axis in range(n_mapped):
                length, at = _read_int(data, at, end)
                label_starts[axis * n_blocks + block] = at
                label_lengths[axis * n_blocks + block] = length
                at = end + 1 if length == BAD else at + length
            cell_starts[block] = at
            at += block_bytes[row]
            if at > end:
                break
        is_sound[row] = at == end
    return is_sound, label_starts, label_lengths, cell_starts


@kernel
def gather(data: HostArray, starts: HostArray, offsets: HostArray, target: HostArray) -> None:
    """Copies the bytes at each start to `target`, from offsets[i] to offsets[i + 1]."""
    for item in range(len(starts)):
        _copy(data, starts[item], target, offsets[item], offsets[item + 1] - offsets[item])


@kernel
def write_rows(
    header: HostArray,
    block_offsets: HostArray,
    label_offsets: HostArray,
    label_bytes: HostArray,
    n_mapped: int,
    wire: HostArray,
    block_bytes: int,
    target: HostArray,
) -> HostArray:
    """Fills `target` with the rows, and returns their offsets."""
    n_blocks = block_offsets[-1]
    offsets = np.empty(len(block_offsets), np.int64)
    offsets[0] = at = 0
    for row in range(len(block_offsets) - 1):
        _copy(header, 0, target, at, len(header))
        at += len(header)
        if n_mapped:
            at = _write_int(block_offsets[row + 1] - block_offsets[row], target, at)
        for block in range(block_offsets[row], block_offsets[row + 1]):
            for axis in range(n_mapped):
                start = label_offsets[axis * n_blocks + block]
                length = label_offsets[axis * n_blocks + block + 1] - start
                at = _write_int(length, target, at)
                _copy(label_bytes, start, target, at, length)
                at += length
            _copy(wire, block * block_bytes, target, at, block_bytes)
            at += block_bytes
        offsets[row + 1] = at
    return offsets


@helper
def _sort_key(label_bytes: HostArray, start: int, end: int) -> int:
    """Orders as the next bytes of a label do. The low bits count them, up to one too many."""
    count = min(end - start, _KEY_BYTES)
    key = 0
    for step in range(count):
        key = key << 8 | np.int64(label_bytes[np.uint64(start + step)])  # type: ignore[assignment]
    return key << 8 * (_KEY_BYTES - count) + 4 | min(end - start, _KEY_BYTES + 1)


@helper
def _merge_sort(pairs: HostArray, count: int) -> int:
    """Sorts the (key, item) pairs in pairs[0, :count]. Returns the half that has the result."""
    side, width = 0, 1
    while width < count:
        for low in range(0, count, 2 * width):
            middle, high = min(low + width, count), min(low + 2 * width, count)
            left, right, at = low, middle, low
            while left < middle and right < high:  # no branch on the keys: it would mispredict
                from_right = pairs[side, np.uint64(right), 0] < pairs[side, np.uint64(left), 0]
                source = np.uint64(right if from_right else left)
                pairs[1 - side, np.uint64(at), 0] = pairs[side, source, 0]
                pairs[1 - side, np.uint64(at), 1] = pairs[side, source, 1]
                left, right, at = left + 1 - from_right, right + from_right, at + 1
            rest = left if left < middle else right
            for step in range(high - at):
                pairs[1 - side, np.uint64(at + step), 0] = pairs[side, np.uint64(rest + step), 0]
                pairs[1 - side, np.uint64(at + step), 1] = pairs[side, np.uint64(rest + step), 1]
        side, width = 1 - side, 2 * width
    return side


@kernel
def sort_labels(
    block_offsets: HostArray,
    label_offsets: HostArray,
    label_bytes: HostArray,
    n_mapped: int,
    longest_row: int,
    order: HostArray,
    is_repeat: HostArray,
) -> None:
    """Sorts each row's part of `order` by label, and marks where labels equal those before.

    It sorts by a few bytes at a time, and goes further only within runs that tie.
    """
    n_blocks = block_offsets[-1]
    pairs = np.empty((2, longest_row, 2), np.int64)
    pending = np.empty((longest_row // 2 + 1, 4), np.int64)  # disjoint runs of two or more
    for row in range(len(block_offsets) - 1):
        pending[0, 0], pending[0, 1] = block_offsets[row], block_offsets[row + 1]
        pending[0, 2], pending[0, 3] = 0, 0
        n_pending = 1
        while n_pending:
            n_pending -= 1
            low, count = pending[n_pending, 0], pending[n_pending, 1] - pending[n_pending, 0]
            axis, depth = pending[n_pending, 2], pending[n_pending, 3]
            in_order, previous = True, 0
            for at in range(count):
                block = order[low + at]
                label = np.uint64(axis * n_blocks + block)
                end = label_offsets[label + np.uint64(1)]
                key = _sort_key(label_bytes, label_offsets[label] + depth, end)
                pairs[0, at, 0], pairs[0, at, 1] = key, block
                in_order, previous = in_order & (previous <= key), key
            side = 0 if in_order else _merge_sort(pairs, count)
            run = 0
            for at in range(count):
                key, order[low + at] = pairs[side, at, 0], pairs[side, at, 1]
                if at + 1 < count and pairs[side, at + 1, 0] == key:
                    continue
                label_goes_on = key & 15 > _KEY_BYTES
                if at > run and (label_goes_on or axis + 1 < n_mapped):
                    pending[n_pending, 0], pending[n_pending, 1] = low + run, low + at + 1
                    pending[n_pending, 2] = axis if label_goes_on else axis + 1
                    pending[n_pending, 3] = depth + _KEY_BYTES if label_goes_on else 0
                    n_pending += 1
                else:
                    for tied in range(run + 1, at + 1):
                        is_repeat[low + tied] = True
                run = at + 1
