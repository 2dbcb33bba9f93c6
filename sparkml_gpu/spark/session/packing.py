"""Sends rows to Python in blocks, which classic Spark does sooner than value by value."""

import os
import tempfile
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, types

from sparkml_gpu.arrays.packed import count_buffers
from sparkml_gpu.spark.session import classic, jvm_classes
from sparkml_gpu.spark.session.batch_limits import bounded, small_bytes

_BLOCK_BYTES = 32 << 10  # each is copied several times, while it is in the processor's cache

_CLASS = "Packer"
_PLAIN = {
    "double": pa.float64(),
    "float": pa.float32(),
    "bigint": pa.int64(),
    "int": pa.int32(),
    "smallint": pa.int16(),
    "tinyint": pa.int8(),
    "boolean": pa.bool_(),
    "string": pa.string(),
}


def schema_of(frame: DataFrame) -> pa.Schema | None:
    """Of its unpacked batches; None if its rows cannot be packed."""
    try:
        schema = pa.schema(list(_arrow(frame.schema)))
    except KeyError:
        return None
    return schema if jvm_classes.provide(frame.sparkSession, _CLASS) else None


def packed(frame: DataFrame, schema: pa.Schema, width: int) -> DataFrame:
    """A row for each block, in the same partitions. As in `classic.planned`, shuffles run now."""
    packer = jvm_classes.new(_CLASS, frame._jdf.schema(), _BLOCK_BYTES)
    names = (f"b{at}" for at in range(count_buffers(schema)))
    fields = [types.StructField(name, types.BinaryType(), False) for name in names]
    blocks = _frame_of(frame, _rows(frame).mapPartitions(packer), fields)
    return bounded(blocks, width, small_bytes(width) // _BLOCK_BYTES)


def as_files(frame: DataFrame, width: int, most_bytes: int) -> list[pa.Buffer] | None:
    """A local master's blocks, by way of files that are gone once they are mapped.

    None as soon as the tasks have more than their shares of `most_bytes`.
    """
    spark = frame.sparkSession
    rows = _rows(frame).coalesce(classic.count_slots(spark))
    packer = jvm_classes.new(_CLASS, frame._jdf.schema(), small_bytes(width))
    scratch = classic.scratch_folder(spark)
    # A cancelled task may still make its file while the folder is being removed.
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        packer.writeTo(folder, most_bytes // max(1, rows.getNumPartitions()))
        # As a query, so that its tasks have the session's settings.
        fields = [types.StructField("name", types.StringType())]
        names = [name for (name,) in _frame_of(frame, rows.mapPartitions(packer), fields).collect()]
        return None if None in names else [_mapped(os.path.join(folder, each)) for each in names]


def _mapped(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


def _rows(frame: DataFrame) -> Any:
    return frame._jdf.queryExecution().toRdd().toJavaRDD()


def _frame_of(like: DataFrame, rows: Any, fields: list[types.StructField]) -> DataFrame:
    spark: Any = like.sparkSession
    kind = spark._jsparkSession.parseDataType(types.StructType(fields).json())
    return DataFrame(spark._jsparkSession.internalCreateDataFrame(rows.rdd(), kind, False), spark)


def _arrow(kind: types.DataType) -> pa.DataType:
    if isinstance(kind, types.StructType) and kind.fields:
        return pa.struct(pa.field(each.name, _arrow(each.dataType), each.nullable) for each in kind)
    if isinstance(kind, types.ArrayType):
        return pa.list_(pa.field("element", _arrow(kind.elementType), kind.containsNull))
    return _PLAIN[kind.simpleString()]
