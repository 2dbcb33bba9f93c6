"""Lays the items out for one of the CPU's searches."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from sparkml_gpu.devices.base import HostArray, stable_order
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.native import core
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
        self._threads, self._metric = device.threads, metric
        self._lay_out(items)

    def find_nearest(self, queries: Points, rows: HostArray, distances: HostArray) -> None:
        core.clear_heaps((rows, distances))
        self._search(queries, rows, distances)
        core.sort_heaps((rows, distances), self._threads)

    @abstractmethod
    def _lay_out(self, items: Points) -> None: ...

    @abstractmethod
    def _search(self, queries: Points, rows: HostArray, distances: HostArray) -> None: ...


class _Tiled(_CpuKernels):
    def _lay_out(self, items: Points) -> None:
        self._items = in_tiles(items.values), items.nonzeros

    def _search(self, queries: Points, rows: HostArray, distances: HostArray) -> None:
        mine = queries.values, queries.nonzeros
        core.search_tiles(self._metric, mine, *self._items, (rows, distances), self._threads)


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
        # Twice the worst case: 2^-24 for each addition in a product, and a few for the rest.
        error = (values.shape[1] + 16) * 2.0**-23
        floors = squares * (1 - error) - 1e-30  # products may underflow
        floors = np.where((squares < 1e37) & (error < 0.5), floors, np.nan)  # or overflow
        return rounded, floors.astype(np.float32)

    @np.errstate(all="ignore")
    def _search(self, queries: Points, rows: HostArray, distances: HostArray) -> None:
        for span in _spans(len(rows)):
            rounded, floors = self._round(queries.values[span])
            mine = (queries.values[span], queries.nonzeros[span]), floors
            heaps = rows[span], distances[span]
            for some in _spans(len(self._floors)):
                theirs = (self._items.values[some], self._items.nonzeros[some]), self._floors[some]
                products = rounded @ self._rounded[some].T
                core.search_screened(
                    self._metric, *mine, products, some.start, *theirs, heaps, self._threads
                )


def _spans(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + _PRODUCT_ROWS) for start in range(0, n_rows, _PRODUCT_ROWS))


class _Sparse(_CpuKernels):
    def _lay_out(self, items: Points) -> None:
        values, offsets, indices, nonzeros, n_columns = items
        order = stable_order(indices)
        rows = np.repeat(np.arange(len(nonzeros), dtype=np.int32), np.diff(offsets))
        by_column = indices[order], rows[order], values[order]
        sums, sizes = np.empty((2, len(nonzeros)))
        core.sum_to_origin(self._metric, items[:4], sums, sizes)
        self._items = items[:4], n_columns, by_column, sums, sizes

    def _search(self, queries: Points, rows: HostArray, distances: HostArray) -> None:
        heaps = rows, distances
        core.search_sparse(self._metric, queries[:4], *self._items, heaps, self._threads)
