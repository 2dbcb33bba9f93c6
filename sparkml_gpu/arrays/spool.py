"""Holds blocks of rows for several passes: in memory up to a budget, then on disk."""

import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix, SparseMatrix
from sparkml_gpu.devices.base import HostArray

MEMORY_BYTES = 192 << 20


class Spool:
    """The file has no name, so nothing is left behind even if the process is killed."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._room = MEMORY_BYTES
        self._held: list[Matrix] = []
        self._spilled: list[tuple[type[Matrix], int]] = []  # kind and width
        self._file: IO[bytes] | None = None

    def append(self, block: Matrix) -> None:
        arrays = _arrays(block)
        self._room -= sum(array.nbytes for array in arrays)
        if self._room >= 0:
            self._held.append(block)
            return
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        for array in arrays:
            np.save(self._file, array)
        self._spilled.append((type(block), block.n_columns))

    def __iter__(self) -> Iterator[Matrix]:
        yield from self._held
        if (file := self._file) is None:
            return
        file.seek(0)
        for kind, width in self._spilled:
            if kind is DenseMatrix:
                yield DenseMatrix(np.load(file))
            else:
                yield SparseMatrix(np.load(file), np.load(file), np.load(file), width)

    def close(self) -> None:
        self._held.clear()
        if self._file:
            self._file.close()


def _arrays(block: Matrix) -> list[HostArray]:
    if isinstance(block, DenseMatrix):
        return [block.values]
    return [block.offsets, block.indices, block.values]
