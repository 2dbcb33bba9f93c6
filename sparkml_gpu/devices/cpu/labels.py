"""A small tree's rows by a byte for each, which has the number of its node.

Splitting is then a pass of vector instructions that moves no row, and only the nodes that get a
histogram, which hold under half of the rows, are ever listed: on many rows, all in one sweep.
"""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import NUMERIC, Bins, DenseBins, Layout, Partition

_OUTSIDE = 255  # the label of a row that is not in the tree
_MAX_DEPTH = 7  # at which a tree has 255 nodes
_FEWEST_ROWS = 1 << 15  # with fewer, the further call for each level costs more than it saves
_AVX2 = 1  # below it, listing a node's rows takes longer than moving them


class Labelled(Partition):
    """The labels lie in the second half of `rows`. The rest is room for `build_by_labels`."""

    @staticmethod
    def suits(bins: Bins, layout: Layout, max_depth: int) -> bool:
        if not isinstance(bins, DenseBins) or bins.by_feature.dtype != np.uint8:
            return False
        pays = len(bins.by_row) >= _FEWEST_ROWS and core.instructions() >= _AVX2
        return pays and max_depth <= _MAX_DEPTH and bool((layout.host.kinds == NUMERIC).all())

    @property
    def labels(self) -> HostArray:
        labels: HostArray = self.rows.view(np.uint8)[4 * self.n_rows : 5 * self.n_rows]
        return labels

    def start(self, draws: HostArray | None, drawn: bool) -> None:
        if draws is None:
            self.labels.fill(0)
        else:
            np.multiply((draws > 0) != drawn, np.uint8(_OUTSIDE), out=self.labels)

    def totals(self, threads: int, pairs: HostArray, nodes: HostArray) -> HostArray:
        """int64, (nodes, 2), with zeros for NO_NODE."""
        sums = np.zeros((_OUTSIDE + 1, 2), np.int64)
        core.sum_by_label(threads, self.labels, pairs, sums)
        sums[_OUTSIDE] = 0
        return sums.take(nodes, axis=0)
