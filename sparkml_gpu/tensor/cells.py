"""The four cell types: how numbers narrow to them, and their bytes.

In memory a double cell is a float64, and the others are float32, which holds them exactly.
"""

import numpy as np

from sparkml_gpu.devices.base import HostArray

# Widest first. The position is the cell id of the binary format.
CELL_TYPES = ("double", "float", "bfloat16", "int8")
CELL_BYTES = dict(zip(CELL_TYPES, (8, 4, 2, 1), strict=True))

_WIRE_DTYPES = dict(zip(CELL_TYPES, (">f8", ">f4", ">u2", "i1"), strict=True))


def memory_dtype(cell_type: str) -> type[np.floating]:
    return np.float64 if cell_type == "double" else np.float32


def narrow(numbers: HostArray, cell_type: str) -> HostArray:
    """Floats as Vespa's Java casts them, with one NaN. May return `numbers` itself."""
    with np.errstate(over="ignore", invalid="ignore"):
        cells: HostArray = numbers.astype(memory_dtype(cell_type), copy=False)
        if np.isnan(cells.max(initial=0)):  # one pass, and no array of flags
            for_nan = cells.dtype.type(0 if cell_type == "int8" else "nan")
            cells = np.where(np.isnan(cells), for_nan, cells)
    if cell_type == "bfloat16":
        cells = (cells.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    elif cell_type == "int8":
        whole = np.clip(cells, -(2.0**31), 2.0**31 - 1, dtype=np.float64).astype(np.int32)
        cells = whole.astype(np.int8).astype(np.float32)
    return cells


def to_wire(cells: HostArray, cell_type: str) -> HostArray:
    """The big-endian bytes of narrowed cells: uint8, flat."""
    if cell_type == "bfloat16":
        cells = cells.view(np.uint32) >> 16
    return cells.astype(_WIRE_DTYPES[cell_type]).reshape(-1).view(np.uint8)


def from_wire(data: bytes | HostArray, cell_type: str) -> HostArray:
    cells = np.frombuffer(data, _WIRE_DTYPES[cell_type])
    if cell_type == "bfloat16":
        return (cells.astype(np.uint32) << 16).view(np.float32)
    return cells.astype(memory_dtype(cell_type))
