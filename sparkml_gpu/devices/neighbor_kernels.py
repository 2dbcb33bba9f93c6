"""What a device supplies to the neighbour search.

A distance is a sum of one term for each column, added in column order in float64, and then
finished. Two zeros add nothing, so dense and sparse rows and both devices give the same bits.
The shortcut |x|² + |y|² - 2xy would be faster, and would lose close points far from the origin.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from sparkml_gpu.devices.base import DeviceArray

# Cosine takes rows of length 1, and Jaccard rows of zeros and ones.
METRICS = ("euclidean", "manhattan", "cosine", "hamming", "jaccard")
EUCLIDEAN, MANHATTAN, COSINE, HAMMING, JACCARD = range(len(METRICS))

TILE = 256  # dense items that lie side by side, for vector lanes and coalesced reads


class Points(NamedTuple):
    """Finite rows on a device. Queries and items are both dense or both sparse."""

    # float64. Dense queries: (rows, columns). Dense items: (tiles, columns, TILE), padded with
    # zeros. Sparse: the stored values.
    values: DeviceArray
    offsets: DeviceArray | None  # int64, (rows + 1,), if sparse
    indices: DeviceArray | None  # int32, if sparse
    nonzeros: DeviceArray  # float64, (rows,)
    n_columns: int


class NeighborKernels(ABC):
    @abstractmethod
    def find_nearest(
        self, metric: int, queries: Points, items: Points, rows: DeviceArray, distances: DeviceArray
    ) -> None:
        """Fills `rows` (int32) and `distances` (float64), both (queries, k), with k <= items.

        Nearest first, and of equal distances the lower row.
        """
