"""Bounds the bytes of an Arrow batch by the width of its rows.

Spark 3.5 counts only rows. That count is a setting of the session, so wide rows are sent from a
copy of the session. Later ones count bytes too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import DataFrame

from sparkml_gpu.spark.session import classic

_ROW_LIMIT = "spark.sql.execution.arrow.maxRecordsPerBatch"
_BYTE_LIMIT = "spark.sql.execution.arrow.maxBytesPerBatch"
_SMALL_BYTES, _SMALL_ROWS = (2 << 20, 8 << 20), 8192
_MOST_BYTES = 256 << 20  # where only rows are counted
_SPARSE_WIDTH = 1 << 18  # from here on, a width tells nothing of a row's bytes
_ROWS_OF_UNKNOWN_SIZE = 1000
_LAZY_BATCH_BYTES = 1 << 30  # a bound costs a lazy result its pushed filters, so it starts later


def bounded(frame: DataFrame, width: int = 0, most_rows: int = 2**31) -> DataFrame:
    """For an action of ours on rows of `width` numbers; 0 if that is unknown."""
    is_known = 0 < width < _SPARSE_WIDTH
    rows = min(most_rows, _MOST_BYTES // (8 * width) if is_known else _ROWS_OF_UNKNOWN_SIZE)
    if not _counts_only_rows(frame) or rows >= _row_limit(frame):
        return frame
    session = frame._jdf.sparkSession().cloneSession()
    session.conf().set(_ROW_LIMIT, str(rows))
    return classic.of_plan(frame, frame._jdf.queryExecution().analyzed(), session)


def apply_bounded(
    step: Callable[[DataFrame], DataFrame], frame: DataFrame, width: int
) -> DataFrame:
    """`step(frame)`, for the user's own actions."""
    width = width or declared_width(frame)
    if not _counts_only_rows(frame) or not 0 < width < _SPARSE_WIDTH:
        return step(frame)
    if 8 * width * _row_limit(frame) <= _LAZY_BATCH_BYTES:
        return step(frame)
    result = step(bounded(frame, width))._jdf
    plans = getattr(getattr(_sql_package(frame).execution, "LogicalRDD$"), "MODULE$")
    fixed = plans.fromDataset(result.queryExecution().toRdd(), result, False)
    return classic.of_plan(frame, fixed)


def small_bytes(width: int) -> int:
    """Of a batch: few enough for the processor's cache, but more where they hold few rows."""
    fewest, most = _SMALL_BYTES
    return min(max(8 * width * _SMALL_ROWS, fewest), most) if width else most


@contextmanager
def small_batches(frame: DataFrame, width: int) -> Iterator[None]:
    """For this thread's jobs only. Spark puts a session's own setting before it."""
    if not classic.is_classic(frame) or has_python_function(frame):  # whose batches are its own
        yield
        return
    context = frame.sparkSession.sparkContext
    before: Any = context.getLocalProperty(_BYTE_LIMIT)
    context.setLocalProperty(
        _BYTE_LIMIT, before or str(small_bytes(width or declared_width(frame)))
    )
    try:
        yield
    finally:
        context.setLocalProperty(_BYTE_LIMIT, before)


def declared_width(frame: DataFrame) -> int:
    """Of the widest vector column that has its size in its metadata."""
    sizes = (field.metadata.get("ml_attr", {}).get("num_attrs", 0) for field in frame.schema)
    return int(max(sizes, default=0))


def has_python_function(frame: DataFrame) -> bool:
    pattern = _sql_package(frame).catalyst.trees.TreePattern.PYTHON_UDF()
    return bool(frame._jdf.queryExecution().analyzed().containsPattern(pattern))


def _counts_only_rows(frame: DataFrame) -> bool:
    return classic.is_spark_3() and classic.is_classic(frame) and not frame.isStreaming


def _row_limit(frame: DataFrame) -> int:
    limit = int(frame.sparkSession.conf.get(_ROW_LIMIT) or 0)
    return limit if limit > 0 else 2**31


def _sql_package(frame: DataFrame) -> Any:
    jvm: Any = frame.sparkSession.sparkContext._jvm
    return jvm.org.apache.spark.sql
