"""Shares the queries among the CPU's threads."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.neighbors.search import search_dense, search_sparse, sort_heaps
from sparkml_gpu.devices.neighbor_kernels import NeighborKernels, Points


class CpuNeighborKernels(NeighborKernels):
    def __init__(self, device: CpuDevice) -> None:
        self._device = device

    def find_nearest(
        self, metric: int, queries: Points, items: Points, rows: HostArray, distances: HostArray
    ) -> None:
        rows.fill(np.iinfo(rows.dtype).max)  # a heap of entries that every item beats
        distances.fill(np.inf)

        def work(part: int, start: int, stop: int) -> None:
            nonzeros, heaps = (
                queries.nonzeros[start:stop],
                (rows[start:stop], distances[start:stop]),
            )
            if queries.offsets is None:
                values = queries.values[start:stop]
                search_dense(metric, values, nonzeros, items.values, items.nonzeros, *heaps)
            else:
                mine = queries._replace(
                    offsets=queries.offsets[start : stop + 1], nonzeros=nonzeros
                )
                search_sparse(metric, *mine[:-1], *items, *heaps)  # type: ignore[arg-type]
            sort_heaps(*heaps)

        self._device.spread(len(rows), work)
