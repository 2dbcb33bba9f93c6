"""Results that are computed from our numbers without leaving classic Spark's JVM."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary

from pyspark.sql import Column, DataFrame
from pyspark.sql.types import StructField

from sparkml_gpu.spark.columns import bridge
from sparkml_gpu.spark.columns.results import Result, named
from sparkml_gpu.spark.session import classic, compat, fences, jvm_calls

_VALUE, _UNFENCED = (f"twin_{uuid4().hex}" for _ in range(2))

T = TypeVar("T")


class Twin(NamedTuple):
    value: Column
    results: Sequence[Column] = ()  # made from `value()`; none if it is the only result


# Building a twin costs as much as scoring a million rows.
_kept: WeakKeyDictionary[object, tuple[Hashable, Any]] = WeakKeyDictionary()


def are_possible(frame: DataFrame, device: str) -> bool:
    return device.lower() != "cuda" and classic.is_classic(frame) and jvm_calls.are_possible()


def may_stay_in_jvm(frame: DataFrame, field: StructField, device: str) -> bool:
    """For MLlib's code, which takes only vectors."""
    return bridge.is_vector(field.dataType) and are_possible(frame, device)


def value() -> Column:
    return bridge.column(_VALUE)


def kept(owner: object, settings: Hashable, make: Callable[[], T]) -> T:
    """`settings` are all that `make` depends on, besides the numbers of `owner`."""
    found = _kept.get(owner)
    if found is None or found[0] != settings:
        found = _kept[owner] = settings, make()
    made: T = found[1]
    return made


def transform(frame: DataFrame, twin: Twin, results: Sequence[Result]) -> DataFrame:
    """The value is computed once for a row, whatever the query. Unnamed results are left out."""
    bridge.require_new_columns(frame, [result.name for result in results if result.name])
    is_fenced = compat.copies_costly_steps_into_filters(frame.sparkSession)
    if not (is_fenced or twin.results):
        return frame.select("*", *_named([twin.value], results))
    found = frame.withColumn(_UNFENCED if is_fenced else _VALUE, twin.value)
    if is_fenced:  # not around the expression, whose terms would then share nothing
        found = fences.with_column_once(found, _VALUE, bridge.column(_UNFENCED))
    return found.select("*", *_named(twin.results or [value()], results)).drop(_VALUE, _UNFENCED)


def with_fields(
    frame: DataFrame, quick: Column, fields: Sequence[str], results: Sequence[Result]
) -> DataFrame:
    """For a value that may be computed again for each field, which takes fewer steps to plan."""
    if not fields or compat.copies_costly_steps_into_filters(frame.sparkSession):
        return transform(frame, Twin(quick, [value()[field] for field in fields]), results)
    bridge.require_new_columns(frame, [result.name for result in results if result.name])
    return frame.select("*", *_named([quick[field] for field in fields], results))


def _named(columns: Sequence[Column], results: Sequence[Result]) -> list[Column]:
    return [named(*pair) for pair in zip(columns, results, strict=True) if pair[1].name]
