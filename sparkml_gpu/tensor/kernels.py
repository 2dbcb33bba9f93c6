"""The loops of the column codec. They also run uncompiled, which lets a fuzzer see their branches.

Labels are one Arrow string array with a dimension's labels together: that of `block` in mapped
dimension `axis` is item `axis * n_blocks + block`.
"""

from typing import Any

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel
from sparkml_gpu.tensor.binary import HAS_CELL_ID, HAS_INDEXED, HAS_MAPPED
from sparkml_gpu.tensor.types import MAX_CELLS

BAD = -1

_KEY_BYTES = 7  # of a label in one sort key, which leaves room for their number
_RUN = 64  # so few keys sort fastest by counting the smaller ones, which vectorizes


@helper
def _byte(data: HostArray, at: int) -> Any:
    # Unsigned indices, here and below, spare Numba's test for negative ones.
    return np.int64(data[np.uint64(at)])


@helper
def _word(data: HostArray, at: int) -> Any:
    """Eight bytes, big-endian. LLVM makes this a single load."""
    word = np.int64(0)
    for step in range(8):
        word |= _byte(data, at + step) << 56 - 8 * step
    return word


@helper
def _append(source: HostArray, start: int, target: HostArray, at: int, count: int) -> None:
    """Copies `count` bytes, and may spoil those after them: whole words suit short labels."""
    if count <= 32 and start + 32 <= len(source) and at + 32 <= len(target):
        for done in range(0, count, 8):
            word = _word(source, start + done)
            for step in range(8):
                target[np.uint64(at + done + step)] = word >> 56 - 8 * step & 0xFF
    else:
        for step in range(count):
            target[np.uint64(at + step)] = source[np.uint64(start + step)]


@helper
def _read_int(data: HostArray, at: int, end: int) -> tuple[int, int]:
    """The value, or BAD if the row ends first, and the position after it."""
    value, after = BAD, end
    if at < end and _byte(data, at) < 0x80:
        value, after = _byte(data, at), at + 1
    elif at + 4 <= end:
        value, after = _byte(data, at) & 0x7F, at + 4
        for step in range(1, 4):
            value = value << 8 | _byte(data, at + step)
    return value, after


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
                if at < end and _byte(data, at) < 0x80:  # spares the call's reference counting
                    length, at = _byte(data, at), at + 1
                else:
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
        _append(data, starts[item], target, offsets[item], offsets[item + 1] - offsets[item])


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
        _append(header, 0, target, at, len(header))
        at += len(header)
        if n_mapped:
            at = _write_int(block_offsets[row + 1] - block_offsets[row], target, at)
        for block in range(block_offsets[row], block_offsets[row + 1]):
            for axis in range(n_mapped):
                start = label_offsets[axis * n_blocks + block]
                length = label_offsets[axis * n_blocks + block + 1] - start
                at = _write_int(length, target, at)
                _append(label_bytes, start, target, at, length)
                at += length
            _append(wire, block * block_bytes, target, at, block_bytes)
            at += block_bytes
        offsets[row + 1] = at
    return offsets


@helper
def _sort_key(label_bytes: HostArray, start: int, end: int) -> int:
    """Orders as the next bytes of a label do. The low bits count them, up to one too many."""
    first = min(start, len(label_bytes) - 8)
    key: int = _word(label_bytes, first) << 8 * min(start - first, 7) >> 8 & (1 << 56) - 1
    beyond = 8 * max(_KEY_BYTES - (end - start), 0)
    return key >> beyond << beyond + 4 | min(end - start, _KEY_BYTES + 1)


@helper
def _sort_by_key(keys: HostArray, items: HostArray, count: int, ties: HostArray) -> int:
    """Sorts the first `count` of keys[0] and items[0]. Returns the side, 0 or 1, they end on."""
    for low in range(0, count, _RUN):
        size = min(_RUN, count - low)
        ties[:size] = 0
        for at in range(low, low + size):
            key, rank = keys[0, np.uint64(at)], 0
            for other in range(size):
                rank += keys[0, np.uint64(low + other)] < key
            place = np.uint64(low + rank + ties[np.uint64(rank)])
            ties[np.uint64(rank)] += 1
            keys[1, place], items[1, place] = key, items[0, np.uint64(at)]
    side, width = 1, _RUN
    while width < count:
        for low in range(0, count, 2 * width):
            middle, high = min(low + width, count), min(low + 2 * width, count)
            left, right = low, middle
            for at in range(low, high):
                from_right = left == middle
                if left < middle and right < high:
                    from_right = keys[side, np.uint64(right)] < keys[side, np.uint64(left)]
                source = np.uint64(right if from_right else left)
                keys[1 - side, np.uint64(at)] = keys[side, source]
                items[1 - side, np.uint64(at)] = items[side, source]
                left, right = left + 1 - from_right, right + from_right
        side, width = 1 - side, 2 * width
    return side


@helper
def _push(pending: HostArray, at: int, low: int, high: int, axis: int, depth: int) -> int:
    pending[at, 0], pending[at, 1], pending[at, 2], pending[at, 3] = low, high, axis, depth
    return at + 1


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
    `label_bytes` has at least eight bytes.
    """
    n_blocks = block_offsets[-1]
    keys, items = np.empty((2, longest_row), np.int64), np.empty((2, longest_row), np.int64)
    ties = np.empty(_RUN, np.int64)
    pending = np.empty((longest_row // 2 + 1, 4), np.int64)  # disjoint runs of two or more
    for row in range(len(block_offsets) - 1):
        n_pending = _push(pending, 0, block_offsets[row], block_offsets[row + 1], 0, 0)
        while n_pending:
            n_pending -= 1
            low, count = pending[n_pending, 0], pending[n_pending, 1] - pending[n_pending, 0]
            axis, depth = pending[n_pending, 2], pending[n_pending, 3]
            rises, falls, previous = 0, 0, -1
            for at in range(count):
                block = order[np.uint64(low + at)]
                label = axis * n_blocks + block
                start, end = label_offsets[np.uint64(label)], label_offsets[np.uint64(label + 1)]
                key = _sort_key(label_bytes, start + depth, end)
                keys[0, at], items[0, at] = key, block
                rises, falls, previous = rises + (key > previous), falls + (key < previous), key
            side = 0
            if falls:
                side = _sort_by_key(keys, items, count, ties)
                for at in range(count):
                    order[np.uint64(low + at)] = items[side, at]
            elif rises == count:
                continue
            run = 0
            for after in range(1 if falls or rises > 1 else count, count + 1):
                key = keys[side, np.uint64(run)]
                if after < count and keys[side, after] == key:
                    continue
                if after - run > 1:
                    first, last = low + run, low + after
                    if key & 15 > _KEY_BYTES:
                        n_pending = _push(pending, n_pending, first, last, axis, depth + _KEY_BYTES)
                    elif axis + 1 < n_mapped:
                        n_pending = _push(pending, n_pending, first, last, axis + 1, 0)
                    else:
                        is_repeat[first + 1 : last] = True
                run = after
