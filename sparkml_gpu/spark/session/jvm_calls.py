"""Columns that call a JVM object's method from classic Spark's generated code.

Unlike a UDF, such a call boxes no number and passes through no encoder.
"""

import functools
from typing import Any

import pyspark
from py4j.protocol import Py4JError
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, functions
from pyspark.sql.types import ArrayType, ByteType, DataType, IntegerType

from sparkml_gpu.spark.session.catalyst import EXPRESSIONS
from sparkml_gpu.spark.session.classic import is_spark_3

FUNCTION = "scala.Function1"
VECTOR = "org.apache.spark.ml.linalg.Vector"
_CONVERTER = "org.apache.spark.sql.classic.ExpressionUtils"


@functools.cache
def are_possible() -> bool:
    """A vendor's Spark may have changed these classes, or hide them."""
    try:
        as_object(_wrapped(as_costly(functions.lit(0), "integer")))
    except (Py4JError, TypeError):
        return False
    return True


def constant(value: Any, jvm_class: str) -> Column:
    """It travels with each query. `jvm_class` has the methods that are to be called."""
    return _column(_find(EXPRESSIONS + "Literal").fromObject(value, _type(jvm_class)))


def call(target: Column, method: str, result: str | DataType, *arguments: Column) -> Column:
    """Null if an argument is. `result` is a type, a simple one's name, "vector" or a JVM class."""
    invoke = _find(EXPRESSIONS + "objects.Invoke")
    given = _sequence(*map(_expression, arguments))
    kind = _type(result) if isinstance(result, str) else _parsed(result.json())
    return _column(invoke(_expression(target), method, kind, given, _sequence(), True, True, True))


def as_costly(column: Column, kind: str) -> Column:
    """The same values, of a simple type and never null, by way of a UDF.

    Spark copies no expression that has one into a filter, where it would be computed again and
    could meet rows that another condition drops. A UDF of the public API takes longer to send.
    """
    none, given = _find("scala.Option").empty(), _sequence(_expression(column))
    udf = _find(EXPRESSIONS + "ScalaUDF")
    return _column(udf(_same(), _type(kind), given, _sequence(), none, none, False, True))


def as_object(vector: Column) -> Column:
    """What MLlib's methods take. It can only be an argument, never a column of a frame."""
    return call(_codec(), "deserialize", VECTOR, vector)


def as_column(vector_object: Column) -> Column:
    return call(_codec(), "serialize", "vector", vector_object)


def dense_vector(values: Column) -> Column:
    """As `array_to_vector`, for doubles of which none is null."""
    return _wrapped(functions.struct(*_dense_head(), values))


@functools.cache
def _dense_head() -> list[Column]:
    cells = (1, ByteType()), (None, IntegerType()), (None, ArrayType(IntegerType()))
    return [functions.lit(cell).cast(kind) for cell, kind in cells]


def _wrapped(fields: Column) -> Column:
    """The opposite of `unwrap_udt`, which Spark lacks: an identity that has the vector's type."""
    return call(_identity(), "apply", "vector", fields)


@functools.cache
def _identity() -> Column:
    return constant(_same(), FUNCTION)


def _same() -> Any:
    return getattr(_find("scala.Predef"), "$conforms")()


@functools.cache
def _codec() -> Column:
    return constant(_type("vector"), f"{VECTOR}UDT")


@functools.cache
def _type(name: str) -> Any:
    if "." in name:
        return _find("org.apache.spark.sql.types.ObjectType")(_loaded(name))
    return _parsed(VectorUDT().json() if name == "vector" else f'"{name}"')


def _parsed(json: str) -> Any:
    return _find("org.apache.spark.sql.types.DataType").fromJson(json)


def _expression(column: Column) -> Any:
    held: Any = column._jc
    return held.expr() if is_spark_3() else _find(_CONVERTER).expression(held)


def _column(expression: Any) -> Column:
    if is_spark_3():
        return Column(_find("org.apache.spark.sql.Column")(expression))
    return Column(_find(_CONVERTER).column(expression))


def _sequence(*items: Any) -> Any:
    return _find("org.apache.spark.api.python.PythonUtils").toSeq(items)


@functools.cache
def _loaded(jvm_class: str) -> Any:
    return _find("java.lang.Class").forName(jvm_class)


@functools.cache
def _find(name: str) -> Any:
    gateway: Any = pyspark.SparkContext._gateway
    return getattr(gateway.jvm, name)
