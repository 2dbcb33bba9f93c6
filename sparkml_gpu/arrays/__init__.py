"""Arrow columns as arrays, and back. See docs/arrays.md."""

from sparkml_gpu.arrays.blocks import Masked, Ragged
from sparkml_gpu.arrays.buffers import Buffer
from sparkml_gpu.arrays.interface import describe, from_interface
from sparkml_gpu.arrays.matrices import SparseMatrix
from sparkml_gpu.arrays.reading import from_arrow
from sparkml_gpu.arrays.writing import VECTOR, to_arrow

__all__ = [
    "VECTOR",
    "Buffer",
    "Masked",
    "Ragged",
    "SparseMatrix",
    "describe",
    "from_arrow",
    "from_interface",
    "to_arrow",
]
