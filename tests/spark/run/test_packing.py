"""Rows that cross in blocks are those that Spark's own Arrow writer gives."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import types

from sparkml_gpu.arrays.packed import unpacked, unpacked_files
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run.row_sources import over_rows
from sparkml_gpu.spark.run.worker_groups import run_group
from sparkml_gpu.spark.session import packing
from tests.support.frames import bridge_of
from tests.support.parquet_plans import settings_of

CELLS = {
    types.DoubleType(): [0.0, -0.0, 0.1, np.nan, -np.inf, 5e-324],
    types.FloatType(): [0.0, -0.0, 0.5, np.nan, np.inf],
    types.LongType(): [0, -(2**63), 2**63 - 1],
    types.IntegerType(): [0, -(2**31), 7],
    types.ShortType(): [0, -(2**15), 300],
    types.ByteType(): [0, -128, 127],
    types.BooleanType(): [True, False],
    types.StringType(): ["", "é\0", "long " * 20],
}


def _drawn_type(rng, depth):
    shape = rng.integers(4) if depth else 0
    if shape == 2:
        return types.ArrayType(_drawn_type(rng, depth - 1), bool(rng.integers(2)))
    return _drawn_struct(rng, depth - 1, 2) if shape == 3 else rng.choice(list(CELLS))


def _drawn_struct(rng, depth, size):
    fields = [(f"f{at}", _drawn_type(rng, depth), bool(rng.integers(2))) for at in range(size)]
    return types.StructType([types.StructField(*field) for field in fields])


def _drawn_cell(rng, kind, is_nullable=False):
    if is_nullable and rng.random() < 0.2:
        return None
    if isinstance(kind, types.StructType):
        return tuple(_drawn_cell(rng, each.dataType, each.nullable) for each in kind)
    if isinstance(kind, types.ArrayType):
        size = rng.choice([0, 1, 3, 70], p=[0.3, 0.3, 0.35, 0.05])
        return [_drawn_cell(rng, kind.elementType, kind.containsNull) for _ in range(size)]
    return CELLS[kind][rng.integers(len(CELLS[kind]))]


@pytest.mark.parametrize("seed", range(6))
def test_any_schema_of_plain_types(spark, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    kind = _drawn_struct(rng, 2, 12)
    frame = spark.createDataFrame([_drawn_cell(rng, kind) for _ in range(150)], kind)
    frame = frame.coalesce(2).localCheckpoint()
    monkeypatch.setattr(packing, "_BLOCK_BYTES", int(rng.choice([1, 2000, 10**6])))
    settings = {
        "spark.sql.execution.arrow.maxRecordsPerBatch": "7",
        "spark.sql.execution.arrow.useLargeVarTypes": str(seed % 2 == 1),
    }
    with settings_of(spark, settings):
        blocks = packing.packed(frame, schema := packing.schema_of(frame), 0)._collect_as_arrow()
    found = pa.Table.from_batches(unpacked(schema, blocks))
    found.validate(full=True)
    wanted = pa.Table.from_batches(frame._collect_as_arrow())
    assert repr(found.to_pylist()) == repr(wanted.to_pylist())  # in which NaN equals itself

    monkeypatch.setattr(packing, "small_bytes", lambda width: packing._BLOCK_BYTES)
    filed = pa.Table.from_batches(unpacked_files(schema, packing.as_files(frame, 0, 2**30)))
    filed.validate(full=True)
    assert repr(filed.to_pylist()) == repr(wanted.to_pylist())


@pytest.mark.parametrize("cell", ["current_date()", "1.5", "map(1, 2)", "array(null)"])
def test_other_types_cross_as_rows(spark, cell):
    frame = spark.range(0, 4, 1, 2).selectExpr("id", f"{cell} other")
    assert bridge_of(frame).spread(2, barrier=False).frame.columns == ["id", "other"]


def test_only_rows_are_shuffled(spark):
    source = bridge_of(spark.range(0, 4, 1, 2))
    assert source.spread(2, barrier=False).frame.dtypes == [("b0", "binary")]
    assert source.spread(3, barrier=False).frame.columns == ["id"]


def _sizes(batches, member):
    yield from (str(batch.nbytes).encode() for batch in batches)


def test_a_batch_has_few_megabytes_on_any_spark(spark):
    frame = spark.range(0, 200_000, 1, 1).selectExpr("array_repeat(1d * id, 8) x")
    sizes = over_rows(Selection(frame), lambda rows: run_group(spark, rows, _sizes, 1, 1, "cpu"), 8)
    assert 2**20 < max(map(int, sizes)) < 3 * 2**20


def test_a_callers_function_keeps_its_batches(spark):
    def sizes(batches):
        yield from (pa.record_batch([[len(batch)]], ["size"]) for batch in batches)

    def collected(rows):
        return run_group(spark, rows, _values, 1, 1, "cpu")

    wide = spark.range(0, 1000, 1, 1).selectExpr("array_repeat(1d * id, 1000) x")
    assert over_rows(Selection(wide.mapInArrow(sizes, "size long")), collected) == [b"[1000]"]


def _values(batches, member):
    yield from (str(batch["size"].to_pylist()).encode() for batch in batches)
