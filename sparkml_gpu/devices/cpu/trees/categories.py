"""Orders a feature's categories in one node, and writes the mask of a split on them."""

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper
from sparkml_gpu.devices.cpu.portable import log
from sparkml_gpu.devices.cpu.trees.criteria import BITS_A_NAT
from sparkml_gpu.devices.tree_data import BIN, GINI, MISSING, MISSING_LEFT, NEWTON, SplitRule


@helper
def _key(
    planes: HostArray, cell: int, n_bins: int, total: HostArray, rule: SplitRule
) -> tuple[bool, float]:
    """Whether a category takes part, and its leaf value, class 1's weight or its impurity."""
    if rule.criterion == NEWTON:
        hessian = planes[0, cell, 1] * rule.hessian_unit
        many = n_bins > rule.few_categories
        mean = total[0] * rule.gradient_unit / (total[1] * rule.hessian_unit)
        gradient = planes[0, cell, 0] * rule.gradient_unit + rule.category_smoothing * mean
        key = -gradient / (hessian + rule.category_smoothing)
        return hessian > 0 and not (many and hessian < rule.min_category_hessian), key
    weight = 0
    for label in range(int(rule.n_classes)):
        weight += planes[label >> 1, cell, label & 1]
    if rule.n_classes == 2:
        return weight > 0, float(planes[0, cell, 1])
    key = 1.0 if rule.criterion == GINI else 0.0
    for label in range(int(rule.n_classes)):
        share = planes[label >> 1, cell, label & 1] / weight
        if share > 0:
            key -= share * (share if rule.criterion == GINI else log(share) * BITS_A_NAT)
    return weight > 0, key


@helper
def order_categories(
    planes: HostArray,
    first: int,
    n_bins: int,
    total: HostArray,
    rule: SplitRule,
    keys: HostArray,
    orders: HostArray,
) -> int:
    """Sorts the bins that take part into `orders[0]` by key, ties by bin. Returns their number."""
    size = 0
    for bin_ in range(n_bins):
        takes_part, keys[bin_] = _key(planes, first + bin_, n_bins, total, rule)
        orders[0, size] = bin_
        size += takes_part
    run, source = 1, 0
    while run < size or source == 1:  # a merge sort that ends in orders[0]
        for low in range(0, size, 2 * run):
            middle, high = min(low + run, size), min(low + 2 * run, size)
            i, j = low, middle
            for k in range(low, high):
                if j == high or (i < middle and keys[orders[source, i]] <= keys[orders[source, j]]):
                    orders[1 - source, k] = orders[source, i]
                    i += 1
                else:
                    orders[1 - source, k] = orders[source, j]
                    j += 1
        run, source = 2 * run, 1 - source
    return size


@helper
def write_mask(
    record: HostArray, first_mask: int, n_bins: int, order: HostArray, size: int
) -> None:
    """Bins outside the order go the missing way; those in it that go the other way are flipped."""
    missing_left = record[MISSING] & MISSING_LEFT
    for bin_ in range(missing_left * (n_bins + 1)):
        record[first_mask + (bin_ >> 6)] |= 1 << (bin_ & 63)
    for step in range(size):
        if (step <= record[BIN]) != (missing_left == 1):
            record[first_mask + (order[step] >> 6)] ^= 1 << (order[step] & 63)
