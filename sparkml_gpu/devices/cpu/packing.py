"""Packs the non-empty pairs of histograms for the wire: a bit for each cell, then the pairs."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import trailing_zeros
from sparkml_gpu.devices.cpu.jit import kernel


@kernel
def pack_pairs(pairs: HostArray, first: int, stop: int, packed: HostArray) -> int:
    """Packs `pairs[:, first:stop]`, and returns how much of `packed` it took."""
    word_at = 0
    end = np.uint64(len(pairs) * ((stop - first + 63) // 64))
    for line in range(len(pairs)):
        for start in range(first, stop, 64):
            word = 0
            for bit in range(min(64, stop - start)):
                cell = np.uint64(start + bit)
                one, other = pairs[line, cell, 0], pairs[line, cell, 1]
                packed[end] = one
                packed[end + np.uint64(1)] = other
                filled = np.int64((one | other) != 0)
                word |= filled << bit  # type: ignore[assignment]
                end += np.uint64(2 * filled)
            packed[word_at] = word
            word_at += 1
    return int(end)


@kernel
def add_packed_pairs(packed: HostArray, pairs: HostArray) -> None:
    word_at = 0
    at = len(pairs) * ((pairs.shape[1] + 63) // 64)
    for line in range(len(pairs)):
        for start in range(0, pairs.shape[1], 64):
            word = packed[word_at]
            word_at += 1
            while word:
                cell = np.uint64(start + trailing_zeros(word))
                pairs[line, cell, 0] += packed[np.uint64(at)]
                pairs[line, cell, 1] += packed[np.uint64(at + 1)]
                at += 2
                word &= word - 1
