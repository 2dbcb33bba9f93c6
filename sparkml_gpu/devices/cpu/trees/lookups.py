"""Small searches that several kernels share."""

from typing import Any

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import pick, prefetch
from sparkml_gpu.devices.cpu.jit import helper


@helper
def lower_bound(ascending: HostArray, start: int, stop: int, value: Any) -> int:
    """The first position in [start, stop) that holds at least `value`, or `stop`."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start = pick(ascending[np.uint64(start + half - 1)] < value, start + half, start)
        size -= half
    return start + int(size == 1 and ascending[np.uint64(start)] < value)


@helper
def category_bin(table: HostArray, start: int, stop: int, code: float) -> int:
    """-1 for anything but a code that training saw."""
    if 0 <= code < stop - start and code == int(code):
        return int(table[start + int(code)])
    return -1


@helper
def has_bit(masks: HostArray, first_word: int, bit: int) -> int:
    found: int = (masks[np.uint64(first_word + (bit >> 6))] >> (bit & 63)) & 1
    return found


@helper
def meets_mask(
    members: HostArray, row: int, start: int, stop: int, masks: HostArray, first_word: int
) -> int:
    """Whether the words [start, stop) of a row's members share a bit with a mask."""
    common = 0
    for word in range(stop - start):
        common |= members[row, start + word] & masks[first_word + word]
    return int(common != 0)


@helper
def fetch_sparse_rows(
    offsets: HostArray, cells: HostArray, rows: HostArray, position: int, stop: int
) -> None:
    """Prefetches for the rows after `position`: a far one's offset, and a nearer one's cells."""
    prefetch(offsets, rows[np.uint64(min(position + 16, stop - 1))])
    first = offsets[rows[np.uint64(min(position + 8, stop - 1))]]
    for line in range(4):
        prefetch(cells, first + 16 * line)
