"""The terms of each metric's sum, and the step from sum to distance."""

import math

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper
from sparkml_gpu.devices.neighbor_kernels import COSINE, EUCLIDEAN, HAMMING, JACCARD, MANHATTAN


@helper
def term(metric: int, x: float, y: float) -> float:
    if metric in (EUCLIDEAN, COSINE):
        return (x - y) * (x - y)
    if metric == MANHATTAN:
        return abs(x - y)
    return 1.0 if x != y else 0.0


@helper
def finish(metric: int, sums: HostArray, mine: float, theirs: HostArray, n_columns: int) -> None:
    """Turns sums into distances. `mine` and `theirs` count non-zero values."""
    if metric == EUCLIDEAN:
        for lane in range(len(theirs)):
            sums[lane] = math.sqrt(sums[lane])
    elif metric == COSINE:
        for lane in range(len(theirs)):
            sums[lane] = 1.0 if (mine == 0) != (theirs[lane] == 0) else min(sums[lane] / 2, 2.0)
    elif metric == HAMMING:
        for lane in range(len(theirs)):
            sums[lane] /= n_columns
    elif metric == JACCARD:
        for lane in range(len(theirs)):
            sums[lane] /= max((mine + theirs[lane] + sums[lane]) / 2, 1.0)
