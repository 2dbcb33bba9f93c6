"""Sends rows to Python in blocks, which classic Spark does sooner than value by value."""

from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, types

from sparkml_gpu.arrays.packed import count_buffers
from sparkml_gpu.spark.session import jvm_classes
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
    spark: Any = frame.sparkSession
    packer = jvm_classes.new(_CLASS, frame._jdf.schema(), _BLOCK_BYTES)
    blocks = frame._jdf.queryExecution().toRdd().toJavaRDD().mapPartitions(packer).rdd()
    names = (f"b{at}" for at in range(count_buffers(schema)))
    fields = [types.StructField(name, types.BinaryType(), False) for name in names]
    kind = spark._jsparkSession.parseDataType(types.StructType(fields).json())
    found = DataFrame(spark._jsparkSession.internalCreateDataFrame(blocks, kind, False), spark)
    return bounded(found, width, small_bytes(width) // _BLOCK_BYTES)


def _arrow(kind: types.DataType) -> pa.DataType:
    if isinstance(kind, types.StructType) and kind.fields:
        return pa.struct(pa.field(each.name, _arrow(each.dataType), each.nullable) for each in kind)
    if isinstance(kind, types.ArrayType):
        return pa.list_(pa.field("element", _arrow(kind.elementType), kind.containsNull))
    return _PLAIN[kind.simpleString()]
