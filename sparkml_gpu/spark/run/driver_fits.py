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

_MOST_BYTES = 256 << 20  # of the files; several processes take in more rows sooner than one


def suits(source: RowSource, spark: SparkSession, device: str) -> TypeGuard[DirectSource]:
    is_small = isinstance(source, DirectSource) and source.file_bytes <= _MOST_BYTES
    if not (is_small and classic.is_local(spark)):
        return False
    is_on_cpu = device == "cpu" or (device == "auto" and why_no_gpu(0) is not None)
    return is_on_cpu and slots.can_be_held(spark)


def run(spark: SparkSession, source: DirectSource, task: Task, size: int) -> list[bytes]:
    """One worker has the threads of all `size`."""
    terms = task.terms._replace(room=task.terms.room._replace(planned_workers=1))
    threads = size * classic.count_task_cores(spark)
    scratch = Scratch(classic.scratch_folder(spark), terms.encrypts_files, _MOST_BYTES)
    batches = source.batches(classic.count_reading_cores(spark, 1))
    with slots.held(spark, size) as require_wanted, closing(batches):

        def report(text: str) -> None:
            require_wanted()
            log.info(text)

        return list(task.work(batches, Member(Alone(), report, terms, threads, scratch)))
