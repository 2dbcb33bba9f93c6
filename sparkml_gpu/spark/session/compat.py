"""What differs between Spark versions."""

import posixpath
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, cast

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

from sparkml_gpu.arrays.columns import field_names
from sparkml_gpu.arrays.writing import VECTOR
from sparkml_gpu.spark.session import classic, connect, fences
from sparkml_gpu.spark.session.batch_limits import apply_bounded
from sparkml_gpu.spark.session.shipping import is_connect, within_plan_limit

BatchFunction = Callable[[Iterator[pa.StructArray]], Iterator[pa.Array]]

_SINGLE_EVALUATION = "spark.sql.optimizer.avoidDoubleFilterEval"
_VECTOR_PARTS = field_names(VECTOR)


def metadata_handle(spark: SparkSession) -> Any:
    """What PySpark's readers and writers of metadata take: before Spark 4, only a SparkContext."""
    return spark.sparkContext if classic.is_spark_3() else spark


def default_parallelism(spark: SparkSession) -> int:
    return (
        connect.parallelism(spark) if is_connect(spark) else spark.sparkContext.defaultParallelism
    )


def collect_arrow(frame: DataFrame) -> pa.Table:
    if hasattr(DataFrame, "toArrow"):  # Spark 4.0
        return frame.toArrow()
    return pa.Table.from_pylist([row.asDict(recursive=True) for row in frame.collect()])


def has_arrow_udf() -> bool:
    """Spark 4.1. Before it, a UDF goes through pandas and cannot return vectors."""
    return hasattr(functions, "arrow_udf")


def copies_costly_steps_into_filters(spark: SparkSession) -> bool:
    """Whether a filter on a costly column computes it anew, once for each mention."""
    is_known = spark.conf.isModifiable(_SINGLE_EVALUATION)
    return not is_known or spark.conf.get(_SINGLE_EVALUATION) != "true"


def with_batch_column(
    frame: DataFrame,
    result: StructField,
    function: BatchFunction,
    columns: list[Column],
    width: int = 0,
    is_plain: bool = False,
) -> DataFrame:
    """Adds what `function` makes of each task's Arrow batches, which have `columns` as fields.

    It sees each row once, whatever the query. `width` is how many numbers a row has, if known.
    Before Spark 4.1 the frame's other columns cross to Python too, unless the values are plain
    enough for pandas, which spoils maps and NaN.
    """
    function = within_plan_limit(frame.sparkSession, function)
    if not (is_plain or has_arrow_udf()):
        return _with_mapped_column(frame, result, function, columns, width)
    udf = _batch_udf(frame, function, result.dataType, columns)
    if has_arrow_udf():
        # Straight after a scan or a cache, Spark 4.3 makes columnar batches of a UDF's results.
        # That is slow, and fails on any vector among or beside them.
        frame = fences.as_rows(frame)
    return apply_bounded(lambda rows: fences.with_column_once(rows, result.name, udf), frame, width)


def _batch_udf(
    frame: DataFrame, function: BatchFunction, result_type: DataType, columns: list[Column]
) -> Column:
    if has_arrow_udf():
        return _arrow_udf(frame, function, result_type, columns)

    rows = functions.struct(*columns)
    row_type = to_arrow_type(frame.select(rows).schema[0].dataType)

    def on_pandas(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        batches = (
            pa.RecordBatch.from_pandas(frame, preserve_index=False).to_struct_array()
            for frame in frames
        )
        return (array.to_pandas() for array in function(_typed(b, row_type) for b in batches))

    result: Column = pandas_udf(on_pandas, result_type)(rows)  # type: ignore[call-overload]
    return result


def _arrow_udf(
    frame: DataFrame, function: BatchFunction, result_type: DataType, columns: list[Column]
) -> Column:
    """The columns, and the parts of a vector, go one by one: a struct costs copies of each row."""
    schema = frame.select(*columns).schema
    names, are_vectors = schema.names, list(map(_is_unwrapped_vector, schema))
    arguments: list[Column] = []
    for column, is_vector in zip(columns, are_vectors, strict=True):
        arguments += [column[part] for part in _VECTOR_PARTS] if is_vector else [column]

    def joined(batch: tuple[pa.Array, ...]) -> pa.StructArray:
        arrays = iter(batch if isinstance(batch, tuple) else [batch])
        fields = [
            pa.StructArray.from_arrays([next(arrays) for _ in _VECTOR_PARTS], _VECTOR_PARTS)
            if is_vector
            else next(arrays)
            for is_vector in are_vectors
        ]
        return pa.StructArray.from_arrays(fields, names)

    def on_arrow(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        return function(map(joined, batches))

    return cast(Column, functions.arrow_udf(on_arrow, result_type)(*arguments))  # type: ignore[attr-defined]


def _is_unwrapped_vector(field: StructField) -> bool:
    kind = field.dataType
    return isinstance(kind, StructType) and kind.names == _VECTOR_PARTS and not field.nullable


def _with_mapped_column(
    frame: DataFrame,
    result: StructField,
    function: BatchFunction,
    columns: list[Column],
    width: int,
) -> DataFrame:
    names = [f"c{at}" for at in range(len(frame.columns) + 1)]  # mapInArrow trips on dots

    def on_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        waiting: deque[pa.RecordBatch] = deque()

        def arguments() -> Iterator[pa.StructArray]:
            for batch in batches:
                waiting.append(batch)
                yield batch.columns[-1]

        for rest in function(arguments()):  # results may be cut elsewhere than the batches
            while len(rest):
                batch = waiting.popleft()
                piece, rest = rest[: len(batch)], rest[len(batch) :]
                if len(piece) < len(batch):
                    waiting.appendleft(batch.slice(len(piece)))
                yield pa.record_batch([*batch.slice(0, len(piece)).columns[:-1], piece], names)

    fields = zip(names, [*frame.schema, result], strict=True)
    schema = StructType([StructField(n, f.dataType, f.nullable, f.metadata) for n, f in fields])
    sent = frame.select("*", functions.struct(*columns)).toDF(*names)
    mapped = apply_bounded(lambda rows: rows.mapInArrow(on_batches, schema), sent, width)
    return mapped.toDF(*frame.columns, result.name)


def local_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A small result. From Arrow it needs no Python task to be read."""
    if hasattr(DataFrame, "toArrow"):  # Spark 4.0
        return spark.createDataFrame(table)
    return spark.createDataFrame(table.to_pylist(), from_arrow_schema(table.schema))


def write_metadata(spark: SparkSession, line: str, path: str) -> None:
    """Of the stage in folder `path`, as Spark ML does, but with no Python worker to start."""
    frame = local_frame(spark, pa.table({"value": [line]}))
    frame.coalesce(1).write.text(posixpath.join(path, "metadata"))


def _typed(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """From pandas, a batch of only nulls or empty lists comes without its type."""
    if not pa.types.is_struct(kind):
        return array.cast(kind)
    fields = [_typed(array.field(field.name), field.type) for field in kind]
    return pa.StructArray.from_arrays(fields, [field.name for field in kind])
