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
from sparkml_gpu.spark.session.jvm_calls import call, constant
from sparkml_gpu.training.features import Features

_FUNCTION = "java.util.function.Function"
_NUMBERS = f"numbers_{uuid4().hex}"


class RowFunction(NamedTuple):
    name: str  # of the class
    owner: object  # whose numbers it has
    settings: Hashable  # all else that it depends on
    fill: Callable[[Any], None]  # gives them to a new object
    width: int
    kind: DataType  # of its value
    fields: Sequence[str] = ()  # of that value, one for each result; none if it is the only one


class _Rows(NamedTuple):
    frame: DataFrame
    name: str  # of a column of vectors or arrays
    are_floats: bool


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
    twin = twins.kept(function.owner, settings, lambda: _twin(function, rows, features.column))
    scored = twins.transform(rows.frame, twin, results)
    return scored if rows.frame is frame else scored.drop(rows.name)


def as_bytes(kind: type, *arrays: HostArray) -> list[bytes]:
    return [np.asarray(array, kind).tobytes() for array in arrays]


def _rows(frame: DataFrame, features: Features, packed: Sequence[Column]) -> _Rows:
    if features.types:
        numbers = frame.withColumn(_NUMBERS, packed[0])
        return _Rows(numbers, _NUMBERS, inputs.are_floats(features.types))
    kind = frame.schema[features.column].dataType
    if isinstance(kind, ArrayType):
        return _Rows(frame, features.column, isinstance(kind.elementType, FloatType))
    if not is_bridge_forced(frame.sparkSession) and (
        cells := find_cells(frame, features.column, may_narrow=True)
    ):
        return _Rows(cells.frame, cells.name, cells.are_floats)
    return _Rows(frame, features.column, False)


def _twin(function: RowFunction, rows: _Rows, shown: str) -> twins.Twin:
    faults = *checks.around_size(shown, function.width), checks.bad_indices(shown)
    made = jvm_classes.new(function.name, function.width, rows.are_floats, *faults)
    function.fill(made)
    row = bridge.column(rows.name)
    value = call(constant(made, _FUNCTION), "apply", function.kind, row)
    fault = call(constant(made.faults(), _FUNCTION), "apply", "string", row)
    # Spark counts a join as costly, and so copies no expression that has one into a filter.
    message = functions.array_join(functions.array(fault), "", str(null_row(shown)))
    value = functions.coalesce(value, functions.raise_error(message))
    return twins.Twin(value, [twins.value()[field] for field in function.fields])
