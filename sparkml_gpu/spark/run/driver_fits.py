"""Runs a group's work in the driver of a local master, sooner than Python workers could start."""

from contextlib import closing
from typing import TypeGuard

from pyspark.sql import SparkSession

from sparkml_gpu.arrays.spool import Scratch
from sparkml_gpu.collective.group import Alone
from sparkml_gpu.devices.selection import why_no_gpu
from sparkml_gpu.spark.run.group_tasks import Member, Task, log
from sparkml_gpu.spark.run.row_sources import DirectSource, RowSource
from sparkml_gpu.spark.session import classic, slots

# Of the files. Several processes take in more rows sooner than one, the more so the more cores
# there are. But they take seconds to start, which only a second fit would repay.
_MOST_BYTES, _MOST_FIRST_BYTES_TIMES_CORES = 256 << 20, 4 << 30
_HELD_BYTES = 256 << 20  # of rows, before they spill


def suits(
    source: RowSource, spark: SparkSession, device: str, is_first: bool
) -> TypeGuard[DirectSource]:
    if not (isinstance(source, DirectSource) and classic.is_local(spark)):
        return False
    first_bytes = _MOST_FIRST_BYTES_TIMES_CORES // classic.count_reading_cores(spark, 1)
    if source.file_bytes > max(_MOST_BYTES, first_bytes if is_first else 0):
        return False
    is_on_cpu = device == "cpu" or (device == "auto" and why_no_gpu(0) is not None)
    return is_on_cpu and slots.can_be_held(spark)


def run(spark: SparkSession, source: DirectSource, task: Task, size: int) -> list[bytes]:
    """One worker has the threads of all `size`."""
    terms = task.terms._replace(room=task.terms.room._replace(planned_workers=1))
    threads = size * classic.count_task_cores(spark)
    scratch = Scratch(classic.scratch_folder(spark), terms.encrypts_files, _HELD_BYTES)
    batches = source.batches(classic.count_reading_cores(spark, 1))
    with slots.held(spark, size) as require_wanted, closing(batches):

        def report(text: str) -> None:
            require_wanted()
            log.info(text)

        return list(task.work(batches, Member(Alone(), report, terms, threads, scratch)))
