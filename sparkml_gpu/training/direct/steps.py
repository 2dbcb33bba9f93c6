"""Spark's projections and filters on Arrow arrays.

Each function gives Spark's own result or raises `NotPlainError`, whose text says why.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.arrays.columns import read_numbers, write_lists
from sparkml_gpu.arrays.matrices import side_by_side
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.training.assembling import as_vectors

_EXACT_AS_FLOAT = (pa.bool_(), pa.int8(), pa.int16(), pa.float32())


class RefusedCellError(NotPlainError):
    """Spark's own assembler would fail on some rows."""

    is_refused: HostArray  # for each row


class Table(NamedTuple):
    columns: Sequence[pa.Array]
    n_rows: int

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table":
        parts = zip(*(table.columns for table in tables), strict=True)
        return cls(list(map(pa.concat_arrays, parts)), sum(table.n_rows for table in tables))

    def slice(self, start: int, n_rows: int) -> "Table":
        return Table([each.slice(start, n_rows) for each in self.columns], n_rows)

    def take(self, rows: HostArray) -> "Table":
        return Table([each.take(rows) for each in self.columns], len(rows))


class Call(NamedTuple):
    """`function(*options, *arguments)`, with an array for each argument."""

    function: Callable[..., pa.Array]
    arguments: Sequence["Expression"]
    options: tuple[object, ...] = ()


Expression: TypeAlias = "int | pa.Scalar | Call"  # an int is the place of a column


class Select(NamedTuple):
    columns: Sequence[Expression]

    def apply(self, table: Table) -> Table:
        return Table([evaluate(each, table) for each in self.columns], table.n_rows)

    @property
    def places(self) -> set[int]:
        return {part for each in self.columns for part in _parts(each) if isinstance(part, int)}

    @property
    def may_overflow(self) -> bool:
        calls = (part for each in self.columns for part in _parts(each) if isinstance(part, Call))
        return any(call.function is cast and pa.types.is_integer(call.options[0]) for call in calls)


class Keep(NamedTuple):
    condition: Expression

    def apply(self, table: Table) -> Table:
        wanted = evaluate(self.condition, table)
        if wanted.true_count < table.n_rows:
            table = Table([each.filter(wanted) for each in table.columns], wanted.true_count)
        for part in _parts(self.condition):
            if isinstance(part, Call) and part.function is compare:
                _require_within_statistics(part.arguments, table)
        return table

    @property
    def places(self) -> set[int]:
        return {part for part in _parts(self.condition) if isinstance(part, int)}


Step: TypeAlias = Select | Keep


def evaluate(expression: Expression, table: Table) -> pa.Array:
    if isinstance(expression, int):
        return table.columns[expression]
    if isinstance(expression, Call):
        arguments = (evaluate(each, table) for each in expression.arguments)
        return expression.function(*expression.options, *arguments)
    return pa.repeat(expression, table.n_rows)


def cast(kind: pa.DataType, values: pa.Array) -> pa.Array:
    source, types = values.type, pa.types
    if source == kind:
        return values
    is_whole = types.is_integer(source) or types.is_boolean(source)
    if types.is_decimal(source) and types.is_float64(kind):
        return values.cast(pa.string()).cast(kind)  # Arrow's own cast can miss the nearest double
    if types.is_floating(kind) and (is_whole or types.is_floating(source)):
        return values.cast(kind, safe=False)
    if is_whole and (types.is_integer(kind) or types.is_string(kind)):
        return values.cast(kind)  # raises if a value does not fit
    raise NotPlainError(f"the plan casts {source} to {kind}")


def since_1970(times: pa.Array) -> pa.Array:
    """Days of a date, or microseconds of a timestamp."""
    return times.cast(pa.int32() if pa.types.is_date(times.type) else pa.int64())


def compare(name: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """To Spark, NaN equals itself and is above all numbers."""
    if left.type != right.type or pa.types.is_nested(left.type):
        raise NotPlainError(f"the plan compares {left.type} with {right.type}")
    result = pc.call_function(name, [left, right])
    if pa.types.is_floating(left.type):
        nans = [pc.is_nan(left), pc.is_nan(right)]
        result = pc.if_else(pc.or_(*nans), pc.call_function(name, nans), result)
    return result


def any_of(*conditions: pa.Array) -> pa.Array:
    return reduce(pc.or_kleene, conditions)


def is_nan(values: pa.Array) -> pa.Array:
    return pc.is_nan(values).fill_null(False)


def unless_nan(values: pa.Array, others: pa.Array) -> pa.Array:
    return pc.if_else(is_nan(values), others, values)


def has_values(at_least: int, *columns: pa.Array) -> pa.Array:
    """Whether so many of a row's values are neither null nor NaN."""
    missing = (each.is_null(nan_is_null=pa.types.is_floating(each.type)) for each in columns)
    n_missing = sum(each.to_numpy(zero_copy_only=False) for each in missing)
    return pa.array(len(columns) - n_missing >= at_least)


def as_lists(*columns: pa.Array) -> pa.Array:
    """A null becomes NaN, as it does wherever we read a list."""
    if not pa.types.is_floating(columns[0].type):
        raise NotPlainError(f"the plan makes an array of {columns[0].type}")
    return write_lists(_side_by_side(columns[0].type, columns))


def assemble(
    keeps_invalid: bool, dense_from: int, may_narrow: bool, *columns: pa.Array
) -> pa.Array:
    """`VectorAssembler`. With `may_narrow`, the values are float32 if all of the types fit."""
    is_narrow = may_narrow and all(each.type in _EXACT_AS_FLOAT for each in columns)
    cells = _side_by_side(pa.float32() if is_narrow else pa.float64(), columns)
    if not keeps_invalid and np.isnan(cells.min(initial=0)):
        error = RefusedCellError("the VectorAssembler meets a null or NaN")
        error.is_refused = np.asarray(np.isnan(cells).any(axis=1))
        raise error
    return as_vectors(cells, dense_from)


def _side_by_side(kind: pa.DataType, columns: Sequence[pa.Array]) -> HostArray:
    return side_by_side([read_numbers(cast(kind, each)) for each in columns])


def _parts(expression: Expression) -> Iterator[Expression]:
    yield expression
    for argument in expression.arguments if isinstance(expression, Call) else ():
        yield from _parts(argument)


def _is_column(side: Expression) -> bool:
    if isinstance(side, Call) and side.function is cast:
        return _is_column(side.arguments[0])
    return isinstance(side, int)


def _require_within_statistics(sides: Sequence[Expression], kept: Table) -> None:
    """Spark skips row groups by their statistics, which may leave out NaN and order the zeros.

    So whether it keeps a row with such a value depends on the rows around it.
    """
    for side, bound in (sides, sides[::-1]):
        if _is_column(side) and isinstance(bound, pa.Scalar) and pa.types.is_floating(bound.type):
            both = pa.concat_arrays([evaluate(side, kept), pa.repeat(bound, 1)])
            values = read_numbers(both.drop_null())
            if np.isnan(values).any():
                raise NotPlainError("a filter compares NaN")
            if bound.as_py() == 0 and np.signbit(values[values == 0]).any():
                raise NotPlainError("a filter compares -0.0 with zero")
