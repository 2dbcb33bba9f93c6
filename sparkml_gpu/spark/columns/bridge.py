"""Column expressions in the forms that cross quickly from the JVM to Python.

Two things are slow there: a null list, which every dense vector has for `indices`, and many
scalar columns in place of one array. Each costs several times the rest of the transfer.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

from pyspark.errors import IllegalArgumentException
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DoubleType,
    FloatType,
    IntegerType,
    StructField,
    UserDefinedType,
)
from pyspark.sql.utils import is_remote

from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.session.shipping import include_own_wheel

_VECTOR_TYPE = "org.apache.spark.ml.linalg.VectorUDT"


class _AbsentColumn(IllegalArgumentException, InputError):
    """MLflow finds a model's inputs by dropping columns, and looks for what MLlib then raises:
    this type, with the words "does not exist"."""


def column(name: str) -> Column:
    """The column of exactly this name, dots and backticks included."""
    return _column(name, is_remote())


@lru_cache(256)
def _column(name: str, on_connect: bool) -> Column:
    """Kept, as it takes a dozen calls to the JVM. Classic Spark and Connect each have their own."""
    return functions.col(quoted(name))


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def suit_sql(frame: DataFrame, names: Iterable[str]) -> bool:
    """Whether the parser takes them, once quoted, as names: not as variables or patterns."""
    as_patterns = frame.sparkSession.conf.get("spark.sql.parser.quotedRegexColumnNames")
    return str(as_patterns).strip().lower() == "false" and not any("$" in name for name in names)


def find_field(frame: DataFrame, name: str, param: str) -> StructField:
    """The field that the Param `param` names, found as Spark would find it."""
    return find_fields(frame, [name], param)[0]


def find_fields(frame: DataFrame, names: Iterable[str], param: str) -> list[StructField]:
    include_own_wheel(frame.sparkSession)  # every stage comes by here before it starts a task
    key = _name_key(frame)
    by_key = defaultdict(list)
    for field in frame.schema:
        by_key[key(field.name)].append(field)
    found, absent = [], []
    for name in names:
        fields = by_key[key(name)]
        if len(fields) > 1:
            raise InputError(
                f"{param} names '{name}', and {len(fields)} columns match. Rename one."
            )
        found += fields
        absent += [f"'{name}'"] * (not fields)
    if absent:
        shown = ", ".join(frame.columns[:30]) + (", ..." if len(frame.columns) > 30 else "")
        raise _AbsentColumn(
            f"A column does not exist: {param} names {', '.join(absent)}, which "
            f"{'are' if absent[1:] else 'is'} not among the columns: {shown}."
        )
    return found


def require_new_columns(frame: DataFrame, names: Iterable[str]) -> None:
    key = _name_key(frame)
    taken = set(map(key, frame.columns))
    for name in names:
        if key(name) in taken:
            raise InputError(
                f"Output column '{name}' already exists. Drop it, or choose another output name."
            )
        taken.add(key(name))


def wrong_type(field: StructField, param: str, expected: str) -> InputError:
    return InputError(
        f"Column '{field.name}' ({param}) has type {field.dataType.simpleString()}; "
        f"it must be {expected}."
    )


def is_vector(kind: DataType) -> bool:
    """By name: tasks import this module, and `pyspark.ml` would add to each worker's start."""
    return isinstance(kind, UserDefinedType) and kind.scalaUDT() == _VECTOR_TYPE


def matrix_column(field: StructField, param: str) -> Column:
    """A column of vectors or float arrays, as `arrays.columns.read_matrix` takes it."""
    kind = field.dataType
    if isinstance(kind, ArrayType) and isinstance(kind.elementType, FloatType | DoubleType):
        return column(field.name)
    if not is_vector(kind):
        raise wrong_type(field, param, "a vector, array<float> or array<double>")
    return vector_struct(field.name, is_remote())


@lru_cache(256)
def vector_struct(name: str, on_connect: bool) -> Column:
    vector = functions.unwrap_udt(column(name))
    # Not as text, for which a new JVM would have to load its SQL parser.
    no_indices = functions.array().cast(ArrayType(IntegerType()))
    return functions.struct(
        vector["type"].alias("type"),
        vector["size"].alias("size"),
        functions.coalesce(vector["indices"], no_indices).alias("indices"),
        vector["values"].alias("values"),
    )


def _name_key(frame: DataFrame) -> Callable[[str], str]:
    return str if frame.sparkSession.conf.get("spark.sql.caseSensitive") == "true" else str.lower
