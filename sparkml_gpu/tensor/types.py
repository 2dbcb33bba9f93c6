"""Tensor types, such as `tensor<float>(user{},x[3])`, and the limits on them."""

import math
import re
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from sparkml_gpu.errors import InputError
from sparkml_gpu.tensor.cells import CELL_BYTES, CELL_TYPES

MAX_DIMENSIONS = 32  # NumPy 1's own limit
MAX_SIZE = 2**31 - 1
MAX_CELLS = 2**26  # 512 MiB of doubles, so that a tensor fits in one Spark value

_NAME = re.compile(r"\w+", re.ASCII)
_TYPE = re.compile(r"\s*tensor\s*(?:<\s*(\w+)\s*>\s*)?\(([^()]*)\)\s*", re.ASCII)
_DIMENSION = re.compile(r"\s*(\w+)\s*(?:(\{\s*\})|\[\s*(?:(\d{1,18})\s*)?\])\s*", re.ASCII)

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 80, 3


def shown(value: object) -> str:
    """Someone's value for an error message, cut short."""
    return _brief.repr(value)


@dataclass(frozen=True)
class Dimension:
    """Mapped (`x{}`), indexed (`x[3]`), or indexed with its size left to the data (`x[]`)."""

    name: str
    size: int | None = None
    is_mapped: bool = False

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InputError(
                f"The dimension name {shown(self.name)} must be ASCII letters, digits and _"
            )
        if self.size is not None and (self.is_mapped or not 1 <= self.size <= MAX_SIZE):
            raise InputError(
                f"Dimension {shown(self.name)} has size {self.size}; an indexed dimension has "
                f"1 to {MAX_SIZE}, and a mapped one none"
            )

    def __str__(self) -> str:
        return self.name + ("{}" if self.is_mapped else f"[{self.size or ''}]")


@dataclass(frozen=True, init=False, repr=False)
class TensorType:
    """Dimensions, always sorted by name, and a cell type."""

    dimensions: tuple[Dimension, ...]
    cell_type: str

    def __init__(self, dimensions: Iterable[Dimension] = (), cell_type: str = "double") -> None:
        ordered = tuple(sorted(dimensions, key=lambda dimension: dimension.name))
        check_dimension_count(len(ordered))
        if cell_type not in CELL_TYPES:
            raise InputError(
                f"The cell type {shown(cell_type)} must be one of {', '.join(CELL_TYPES)}"
            )
        for one, other in pairwise(ordered):
            if one.name == other.name:
                raise InputError(f"A tensor type has the dimension {shown(one.name)} twice")
        object.__setattr__(self, "dimensions", ordered)
        object.__setattr__(self, "cell_type", cell_type)

    @classmethod
    def parse(cls, text: str) -> "TensorType":
        return cls(*parse_as_written(text))

    @cached_property
    def mapped(self) -> tuple[Dimension, ...]:
        return tuple(dimension for dimension in self.dimensions if dimension.is_mapped)

    @cached_property
    def indexed(self) -> tuple[Dimension, ...]:
        return tuple(dimension for dimension in self.dimensions if not dimension.is_mapped)

    @cached_property
    def is_bound(self) -> bool:
        return all(dimension.size for dimension in self.indexed)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the indexed dimensions."""
        if not self.is_bound:
            raise InputError(f"The type {self} needs a size in every indexed dimension, as in x[3]")
        return tuple(dimension.size for dimension in self.indexed if dimension.size)

    @cached_property
    def block_size(self) -> int:
        """The number of cells for each combination of mapped labels."""
        size = math.prod(self.shape)
        check_cell_count(size)
        return size

    def is_assignable_to(self, other: "TensorType") -> bool:
        """Whether `other` has the same dimensions, or unbound ones, and cells at least as wide."""
        return (
            CELL_BYTES[self.cell_type] <= CELL_BYTES[other.cell_type]
            and len(self.dimensions) == len(other.dimensions)
            and all(
                (ours.name, ours.is_mapped) == (theirs.name, theirs.is_mapped)
                and theirs.size in (None, ours.size)
                for ours, theirs in zip(self.dimensions, other.dimensions, strict=True)
            )
        )

    def __str__(self) -> str:
        cell = "" if self.cell_type == "double" else f"<{self.cell_type}>"
        return f"tensor{cell}({','.join(map(str, self.dimensions))})"

    def __repr__(self) -> str:
        return f"TensorType.parse('{self}')"


class TypeMismatch(InputError):
    """The data is a sound tensor of some other type."""


def as_type(kind: TensorType | str) -> TensorType:
    return kind if isinstance(kind, TensorType) else TensorType.parse(kind)


def assigned(found: TensorType, wanted: TensorType | None) -> TensorType:
    """The type that a tensor of type `found` has once it is read as `wanted`."""
    if wanted is None or wanted == found:
        return found
    if not found.is_assignable_to(wanted):
        raise TypeMismatch(
            f"Type/instance mismatch: A tensor of type {found} cannot be assigned to type {wanted}"
        )
    return TensorType(found.dimensions, wanted.cell_type)


def bound(kind: TensorType, shape: Sequence[int]) -> TensorType:
    """`kind` with each missing size taken from `shape`, which has one an indexed dimension."""
    sized = (replace(d, size=d.size or n) for d, n in zip(kind.indexed, shape, strict=True))
    return TensorType((*kind.mapped, *sized), kind.cell_type)


def parse_as_written(text: str) -> tuple[list[Dimension], str]:
    """The dimensions in the order of the text, and the cell type."""
    whole = _TYPE.fullmatch(text)
    if not whole:
        raise InputError(f"{shown(text)} is not a tensor type such as tensor<float>(k{{}},x[3])")
    check_dimension_count(whole[2].count(",") + 1)
    dimensions = []
    for part in whole[2].split(",") if whole[2].strip() else ():
        match = _DIMENSION.fullmatch(part)
        if not match:
            raise InputError(f"{shown(part)} is not a dimension such as k{{}} or x[3]")
        dimensions.append(Dimension(match[1], int(match[3]) if match[3] else None, bool(match[2])))
    return dimensions, whole[1] or "double"


def check_dimension_count(count: int) -> None:
    if count > MAX_DIMENSIONS:
        raise InputError(f"A tensor has {count} dimensions, and the limit is {MAX_DIMENSIONS}")


def check_cell_count(count: int) -> None:
    if count > MAX_CELLS:
        raise too_many_cells(count)


def too_many_cells(count: int) -> InputError:
    return InputError(f"A tensor has {count} cells, and the limit is {MAX_CELLS}")
