"""Set-valued features: sums by member, and the member that a mask should take next."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.intrinsics import trailing_zeros
from sparkml_gpu.devices.cpu.jit import kernel
from sparkml_gpu.devices.cpu.trees.criteria import any_channel, parent_score, split_gain
from sparkml_gpu.devices.cpu.trees.lookups import meets_mask
from sparkml_gpu.devices.tree_data import NEWTON, SplitRule


@kernel
def sum_members(
    members: HostArray,
    first_word: int,
    masks: HostArray,
    pairs: HostArray,
    plane: int,
    row_planes: HostArray,
    rows: HostArray,
    ranges: HostArray,
    sums: HostArray,
) -> None:
    n_words = masks.shape[1]
    for node in range(len(ranges)):
        mask = masks[node]
        for position in range(ranges[node, 0], ranges[node, 1]):
            row = rows[position]
            if meets_mask(members, row, first_word, first_word + n_words, mask, 0):
                continue
            to = plane + (int(row_planes[row]) if len(row_planes) else 0)
            for i in range(n_words):
                word = members[row, first_word + i]
                while word:
                    bit = 64 * i + trailing_zeros(word)
                    sums[node, to, bit, 0] += pairs[row, 0]
                    sums[node, to, bit, 1] += pairs[row, 1]
                    word &= word - 1


@kernel
def choose_members(
    sums: HostArray,
    left: HostArray,
    totals: HostArray,
    rule: SplitRule,
    gains: HostArray,
    bits: HostArray,
) -> None:
    """For each node, the bit whose rows gain most by leaving `left`, if that beats `gains`.

    It runs on the host for either device.
    """
    leaving = np.empty(totals.shape[1], np.int64)
    for node in range(len(sums)):
        parent, least = parent_score(totals[node], rule)
        for bit in range(sums.shape[2]):
            for channel in range(len(leaving)):
                leaving[channel] = sums[node, channel >> 1, bit, channel & 1]
            light = (
                rule.criterion == NEWTON
                and leaving[1] * rule.hessian_unit < rule.min_category_hessian
            )
            if (light and sums.shape[2] > rule.few_categories) or not any_channel(leaving):
                continue
            gain = split_gain(left[node], leaving, -1, totals[node], parent, rule)
            if gain > least and gain > gains[node]:
                gains[node], bits[node] = gain, bit
