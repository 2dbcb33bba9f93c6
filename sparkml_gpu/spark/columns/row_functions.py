"""Results that a class of `kernels/jvm/` computes from each row, inside classic Spark's JVM."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import ArrayType, DataType, FloatType

from sparkml_gpu.arrays.columns import null_row
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.spark.columns import bridge, checks, inputs, twins
from sparkml_gpu.spark.columns.results import Result
from sparkml_gpu.spark.columns.selections import is_bridge_forced
from sparkml_gpu.spark.session import jvm_classes
from sparkml_gpu.spark.session.assemblers import find_cells
from sparkml_gpu.spark.session.jvm_calls import as_costly, call, constant
from sparkml_gpu.training.features import Features

_FUNCTION = "java.util.function.Function"
_ROWS = f"rows_{uuid4().hex}"


class Value(NamedTuple):
    kind: DataType
    fields: Sequence[str] = ()  # one for each result; none if the value is the only one


class RowFunction(NamedTuple):
    name: str  # of the class
    owner: object  # whose numbers it has
    settings: Hashable  # all else that it depends on
    fill: Callable[[Any], None]  # gives them to a new object
    width: int
    value: Value


class _Rows(NamedTuple):
    frame: DataFrame
    name: str  # of a column of vectors or arrays
    are_floats: bool


class _Made(NamedTuple):
    function: Any  # in the JVM
    failure: Column  # for a null row
    twin: twins.Twin


def is_possible(frame: DataFrame, name: str, device: str) -> bool:
    return twins.are_possible(frame, device) and jvm_classes.provide(frame.sparkSession, name)


def transform(
    frame: DataFrame,
    features: Features,
    packed: Sequence[Column],
    function: RowFunction,
    results: Sequence[Result],
) -> DataFrame:
    """`features` and `packed` are from `inputs`, and have only numbers."""
    rows = _rows(frame, features, packed)
    settings = function.settings, features.column, rows.name, rows.are_floats
    made = twins.kept(function.owner, settings, lambda: _make(function, rows, features.column))
    twin = made.twin
    if function.value.fields:  # an object reuses its row, and a query may have several transforms
        own = _checked(made.function.another(), function.value, rows.name, made.failure)
        twin = twin._replace(value=own)
    scored = twins.transform(rows.frame, twin, results)
    return scored if rows.frame is frame else scored.drop(rows.name)


def of_places(
    frame: DataFrame, place: Sequence[Column], made: Any, value: Value, results: Sequence[Result]
) -> DataFrame:
    """For a new object that looks its rows up, by the columns of `row_places`."""
    path, size, row = place
    found = _call(made, value, functions.struct(path, as_costly(size, "long"), row))
    return twins.with_fields(frame, found, value.fields, results)


def as_bytes(kind: type, *arrays: HostArray) -> list[bytes]:
    return [np.asarray(array, kind).tobytes() for array in arrays]


def _rows(frame: DataFrame, features: Features, packed: Sequence[Column]) -> _Rows:
    if features.types:
        numbers = frame.withColumn(_ROWS, packed[0])
        return _Rows(numbers, _ROWS, inputs.are_floats(features.types))
    kind = frame.schema[features.column].dataType
    if isinstance(kind, ArrayType):
        return _Rows(frame, features.column, isinstance(kind.elementType, FloatType))
    if not is_bridge_forced(frame.sparkSession) and (
        cells := find_cells(frame, features.column, may_narrow=True)
    ):
        return _Rows(cells.frame, cells.name, cells.are_floats)
    return _Rows(frame, features.column, False)


def _make(function: RowFunction, rows: _Rows, shown: str) -> _Made:
    made = jvm_classes.new(function.name)
    faults = *checks.around_size(shown, function.width), checks.bad_indices(shown)
    made.setRows(function.width, rows.are_floats, *faults)
    function.fill(made)
    failure = functions.raise_error(as_costly(functions.lit(str(null_row(shown))), "string"))
    results = [twins.value()[field] for field in function.value.fields]
    found = _checked(made, function.value, rows.name, failure)
    return _Made(made, failure, twins.Twin(found, results))


def _checked(made: Any, value: Value, rows: str, failure: Column) -> Column:
    return functions.coalesce(_call(made, value, bridge.column(rows)), failure)


def _call(made: Any, value: Value, row: Column) -> Column:
    return call(constant(made, _FUNCTION), "apply", value.kind, row)
