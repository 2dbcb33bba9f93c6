"""Does small work in the driver of a local master, sooner than Python workers could start."""

from collections.abc import Generator
from contextlib import closing

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkml_gpu.arrays.spool import Scratch
from sparkml_gpu.collective.group import Alone
from sparkml_gpu.devices.selection import why_no_gpu
from sparkml_gpu.spark.run.group_tasks import Member, Task, log
from sparkml_gpu.spark.run.row_sources import DirectSource, RowSource
from sparkml_gpu.spark.session import classic, slots
from sparkml_gpu.spark.session.shipping import is_connect

# Of the files. Several processes take in more rows sooner than one, the more so the more cores
# there are. But they take seconds to start, which only a second fit would repay.
_MOST_BYTES, _MOST_FIRST_BYTES_TIMES_CORES = 256 << 20, 4 << 30
_MOST_STATISTIC_BYTES = 32 << 20
_HELD_BYTES = 256 << 20  # of rows, before they spill

Rows = Generator[pa.RecordBatch, None, None]


def rows_for_statistic(source: RowSource, device: str) -> Rows | None:
    return source.in_driver(_MOST_STATISTIC_BYTES) if _may_work(source.spark, device) else None


def rows_for_fit(source: RowSource, device: str, is_first: bool, is_asked: bool) -> Rows | None:
    """`is_asked` says that numWorkers is set: so many tasks are then to run Spark's own steps."""
    spark = source.spark
    if (is_asked and not isinstance(source, DirectSource)) or not _may_work(spark, device):
        return None
    first_bytes = _MOST_FIRST_BYTES_TIMES_CORES // classic.count_reading_cores(spark, 1)
    rows = source.in_driver(max(_MOST_BYTES, first_bytes if is_first else 0))
    return rows if rows and slots.can_be_held(spark) else None


def fit(spark: SparkSession, rows: Rows, task: Task, size: int) -> list[bytes]:
    """One worker has the threads of all `size`."""
    terms = task.terms._replace(room=task.terms.room._replace(planned_workers=1))
    threads = size * classic.count_task_cores(spark)
    scratch = Scratch(classic.scratch_folder(spark), terms.encrypts_files, _HELD_BYTES)
    with slots.held(spark, size) as require_wanted, closing(rows):

        def report(text: str) -> None:
            require_wanted()
            log.info(text)

        return list(task.work(rows, Member(Alone(), report, terms, threads, scratch)))


def _may_work(spark: SparkSession, device: str) -> bool:
    if is_connect(spark) or not classic.is_local(spark):
        return False
    return device.lower() == "cpu" or (device.lower() == "auto" and why_no_gpu(0) is not None)
