"""Holds blocks of rows for several passes: in memory up to a budget, then on disk."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix, SparseMatrix, narrowest
from sparkml_gpu.devices.base import HostArray

MEMORY_BYTES = 8 << 20


class _Place(NamedTuple):
    """Of an array in the file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int


class Spool:
    """The file has no name, so nothing is left behind even if the process is killed."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._room = MEMORY_BYTES
        self._held: list[Matrix] = []
        self._spilled: list[tuple[list[_Place], int]] = []  # arrays and width
        self._file: IO[bytes] | None = None

    def append(self, block: Matrix) -> None:
        if isinstance(block, DenseMatrix):
            block = DenseMatrix(narrowest(block.values))
        arrays = _arrays(block)
        self._room -= sum(array.nbytes for array in arrays)
        if self._room >= 0:
            self._held.append(block)
            return
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        places = []
        for array in arrays:
            places.append(_Place(array.shape, array.dtype, self._file.tell()))
            self._file.write(np.ascontiguousarray(array).data)
            self._file.write(bytes(8 - array.nbytes % 8))  # aligns the next, and is never nothing
        self._spilled.append((places, block.n_columns))

    def __iter__(self) -> Iterator[Matrix]:
        yield from self._held
        if self._file is None:
            return
        self._file.flush()
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        for places, width in self._spilled:
            *index, values = (np.ndarray(*place[:2], mapped, place.offset) for place in places)
            yield (
                SparseMatrix(index[0].copy(), index[1], values, width)
                if index
                else DenseMatrix(values)
            )
            mapped.madvise(mmap.MADV_DONTNEED)  # or the pages would count as the worker's memory

    def close(self) -> None:
        self._held.clear()
        if self._file:
            self._file.close()


def _arrays(block: Matrix) -> list[HostArray]:
    if isinstance(block, DenseMatrix):
        return [block.values]
    return [block.offsets, block.indices, block.values]
