"""Spark counts the bytes of a fit's batches only where they could grow large."""

import pyspark
import pytest
from pyspark import TaskContext
from pyspark.sql import functions

from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run.row_sources import over_rows
from sparkml_gpu.spark.run.worker_groups import run_group
from sparkml_gpu.spark.session.batch_limits import byte_limit

LIMIT = "spark.sql.execution.arrow.maxBytesPerBatch"

pytestmark = pytest.mark.skipif(pyspark.__version__.startswith("3."), reason="it counts no bytes")


def _limit_and_largest_batch(batches, member):
    yield (TaskContext.get().getLocalProperty(LIMIT) or "default").encode()
    yield str(max(map(len, batches))).encode()


def fit(frame, width):
    def run(source):
        return run_group(frame.sparkSession, source, _limit_and_largest_batch, 1, 1, "cpu")

    limit, n_rows = over_rows(Selection(frame), run, width)
    return limit.decode(), int(n_rows)


def numbers(spark):
    return spark.range(0, 12_000, 1, 1).selectExpr("array_repeat(1d * id, 4) x")


def test_narrow_rows_go_uncounted_and_only_in_the_fit(spark):
    assert fit(numbers(spark), 4) == (str(2**31 - 1), 10_000)
    assert spark.sparkContext.getLocalProperty(LIMIT) is None


@pytest.mark.parametrize("width", [0, 600])
def test_rows_that_may_be_wide_are_counted(spark, width):
    assert fit(numbers(spark), width)[0] == "default"


@pytest.mark.parametrize("text", ["'a'", "array('a')"])
def test_text_is_counted(spark, text):
    assert fit(numbers(spark).selectExpr("x", f"{text} y"), 4)[0] == "default"


def test_a_callers_udf_keeps_its_limit(spark):
    frame = numbers(spark)
    same = functions.pandas_udf(lambda rows: rows, "array<double>")
    mapped = frame.mapInArrow(lambda batches: batches, frame.schema)
    hidden = spark.createDataFrame(mapped.rdd, frame.schema)
    for each in (frame.select(same("x")), mapped, hidden):
        assert fit(each, 4)[0] == "default"


def test_a_limit_of_the_session_or_the_thread_holds(spark):
    with byte_limit(numbers(spark), 36_000):
        assert fit(numbers(spark), 4)[1] <= 1200
    spark.conf.set(LIMIT, "36000")
    try:
        assert fit(numbers(spark), 4)[1] <= 1200
    finally:
        spark.conf.unset(LIMIT)
