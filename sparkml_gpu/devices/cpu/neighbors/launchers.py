"""Lays the items out for one of the CPU's searches, and shares the queries among the threads."""

from abc import abstractmethod

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.neighbors import search
from sparkml_gpu.devices.cpu.neighbors.heaps import sort_heaps
from sparkml_gpu.devices.neighbor_kernels import (
    COSINE,
    EUCLIDEAN,
    NeighborKernels,
    Points,
    in_tiles,
)

_PRODUCT_ROWS = 512  # queries, and items, in one matrix product: 1 MiB of results stays in cache


def cpu_kernels(device: CpuDevice, metric: int, items: Points) -> NeighborKernels:
    if items.offsets is not None:
        return _Sparse(device, metric, items)
    return (_Screened if metric in (EUCLIDEAN, COSINE) else _Tiled)(device, metric, items)


class _CpuKernels(NeighborKernels):
    def __init__(self, device: CpuDevice, metric: int, items: Points) -> None:
        self._device, self._metric = device, metric
        self._lay_out(items)

    def find_nearest(self, queries: Points, rows: HostArray, distances: HostArray) -> None:
        rows.fill(np.iinfo(rows.dtype).max)  # a heap of entries that every item beats
        distances.fill(np.inf)

        def work(part: int, first: int, last: int) -> None:
            for start in range(first, last, _PRODUCT_ROWS):
                span = slice(start, min(start + _PRODUCT_ROWS, last))
                self._search(queries, span, rows[span], distances[span])
                sort_heaps(rows[span], distances[span])

        self._device.spread(len(rows), work)

    @abstractmethod
    def _lay_out(self, items: Points) -> None: ...

    @abstractmethod
    def _search(self, queries: Points, span: slice, *heaps: HostArray) -> None: ...


class _Tiled(_CpuKernels):
    def _lay_out(self, items: Points) -> None:
        self._items = in_tiles(items.values), items.nonzeros

    def _search(self, queries: Points, span: slice, *heaps: HostArray) -> None:
        mine = queries.values[span], queries.nonzeros[span]
        search.search_tiles(self._metric, *mine, *self._items, *heaps)


class _Screened(_CpuKernels):
    """A float32 matrix product of the centred points bounds each sum of squares from below."""

    def _lay_out(self, items: Points) -> None:
        self._items = items
        sample = items.values[:: 1 + len(items.values) // 256]
        self._centre = np.sort(sample, axis=0)[len(sample) // 2]  # which no outlier drags away
        self._rounded, self._floors = self._round(items.values)

    @np.errstate(all="ignore")
    def _round(self, values: HostArray) -> tuple[HostArray, HostArray]:
        """The centred rows, and their squared lengths less all that rounding could add to a sum."""
        rounded = np.empty(values.shape, np.float32)
        np.subtract(values, self._centre, out=rounded)
        squares = np.einsum("ij,ij->i", rounded, rounded, dtype=np.float64)
        # Twice the worst case: 2^-24 for each addition in a product, and a few for the inputs.
        error = (values.shape[1] + 16) * 2.0**-23
        floors = squares * (1 - error) - 1e-30  # products may underflow
        return rounded, np.where((squares < 1e37) & (error < 0.5), floors, np.nan)  # or overflow

    @np.errstate(all="ignore")
    def _search(self, queries: Points, span: slice, *heaps: HostArray) -> None:
        rounded, floors = self._round(queries.values[span])
        mine = queries.values[span], queries.nonzeros[span], floors
        for first in range(0, len(self._floors), _PRODUCT_ROWS):
            some = slice(first, first + _PRODUCT_ROWS)
            theirs = self._items.values[some], self._items.nonzeros[some], self._floors[some]
            products = rounded @ self._rounded[some].T
            search.search_screened(self._metric, *mine, products, first, *theirs, *heaps)


class _Sparse(_CpuKernels):
    def _lay_out(self, items: Points) -> None:
        values, offsets, indices, nonzeros, n_columns = items
        self._items = values, offsets, indices, nonzeros, n_columns
        order = np.argsort(indices, kind="stable")
        rows = np.repeat(np.arange(len(nonzeros), dtype=np.int32), np.diff(offsets))
        self._by_column = indices[order], rows[order], values[order]
        self._sums = search.sums_to_origin(self._metric, values, offsets)

    def _search(self, queries: Points, span: slice, *heaps: HostArray) -> None:
        values, offsets, indices, nonzeros, _ = queries
        mine = values, offsets[span.start : span.stop + 1], indices, nonzeros[span]
        search.search_sparse(self._metric, mine, self._items, self._by_column, self._sums, *heaps)
