"""Where the tasks of a fit or a statistic get their Arrow batches: the files, or the bridge."""

import logging
import sys
from collections.abc import Callable, Generator, Iterable
from functools import cached_property, partial
from typing import NamedTuple, Protocol, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkml_gpu.arrays.packed import unpacked, unpacked_files
from sparkml_gpu.errors import NotPlainError
from sparkml_gpu.spark.columns.selections import SOURCE_SETTING, Selection, Unpack, is_bridge_forced
from sparkml_gpu.spark.session import classic, connect, packing
from sparkml_gpu.spark.session.batch_limits import bounded, has_python_function, small_batches
from sparkml_gpu.spark.session.encryption import encrypts_files
from sparkml_gpu.spark.session.parquet_plans import direct_scan, listed_bytes
from sparkml_gpu.training.direct.scans import Scan
from sparkml_gpu.training.intake import KEY_FIELD
from sparkml_gpu.training.read_ahead import read_ahead

_log = logging.getLogger("sparkml_gpu.fit")

_CONNECT_TASKS = 200  # Spark Connect does not tell the number of partitions
_TASK_BYTES = 128 << 20  # as spark.sql.files.maxPartitionBytes
_FEWEST_TASK_BYTES = 4 << 20
_MOST_KEYED_READERS = 8  # in place of a shuffle, each reads all rows and keeps its own
# For the driver. Of larger inputs, workers that are already running take the rows in sooner.
_MOST_FETCHED_INPUT_BYTES, _MOST_FETCHED_BYTES = 32 << 20, 256 << 20

T = TypeVar("T")
Batches = Iterable[pa.RecordBatch]

# Runs in each task, and turns the batches that Spark gives it into those that it is to read.
# It has threads, so close it.
Read = Callable[[Batches], Generator[pa.RecordBatch, None, None]]


class Spread(NamedTuple):
    frame: DataFrame  # with a partition for each task
    read: Read


class RowSource(Protocol):
    spark: SparkSession

    @property
    def description(self) -> str:
        """Which source this is, and why."""

    @property
    def size_bytes(self) -> int:
        """As Spark estimates it."""

    @property
    def n_partitions(self) -> int:
        """As the rows lie; `sys.maxsize` if that is unknown."""

    def spread(self, size: int, barrier: bool) -> Spread:
        """For `size` workers, which may be the tasks of a barrier stage."""

    def in_tasks(self, keep_partitions: bool) -> tuple[Spread, int]:
        """For tasks that need not run at once, and a bound on their number."""

    def in_driver(self, most_file_bytes: int) -> Generator[pa.RecordBatch, None, None] | None:
        """All rows in the driver of a local master, or None if they are better left to tasks."""


def over_rows(
    selection: Selection, action: Callable[[RowSource], T], width: int = 0, is_keyed: bool = False
) -> T:
    """`action` on the quickest source of exactly Spark's rows.

    Some doubts arise only while the files are read. Then it is run again, over the bridge.
    """
    with small_batches(selection.frame, width):
        try:
            return _logged(action, DirectSource(selection, is_keyed))
        except NotPlainError as error:
            reason = str(error)
        return _logged(action, BridgeSource(selection, reason, width, is_keyed))


def reads_directly(selection: Selection, fewest_bytes: int) -> bool:
    """Whether the tasks of classic Spark would read so much of files themselves."""
    if selection.frame.is_cached or listed_bytes(selection.frame) < fewest_bytes:
        return False
    try:
        return DirectSource(selection).file_bytes >= fewest_bytes
    except NotPlainError:
        return False


def _logged(action: Callable[[RowSource], T], source: RowSource) -> T:
    _log.info("Rows: %s", source.description)
    return action(source)


class DirectSource:
    """The tasks read Parquet files themselves. It raises `NotPlainError` for any other frame."""

    def __init__(self, selection: Selection, is_keyed: bool = False) -> None:
        self.spark, self._is_keyed = selection.frame.sparkSession, is_keyed
        if is_bridge_forced(self.spark):
            raise NotPlainError(f"{SOURCE_SETTING} is bridge")
        if not classic.is_classic(selection.frame):
            raise NotPlainError("Spark Connect does not show its plans")
        self._frame = selection.plain()
        self._scan = direct_scan(self._frame, selection.may_narrow)
        self.file_bytes = sum(file.size for file in self._scan.files)

    @property
    def description(self) -> str:
        count = len(self._scan.files)
        return f"read directly from {count:,} Parquet file{'s' * (count > 1)}"

    @property
    def size_bytes(self) -> int:
        return classic.estimated_bytes(self._frame)

    @property
    def n_partitions(self) -> int:
        slots = min(classic.count_slots(self.spark), self.file_bytes // _FEWEST_TASK_BYTES)
        for_balance = 0 if classic.is_local(self.spark) else self.file_bytes // _TASK_BYTES
        return max(1, slots, for_balance)

    def spread(self, size: int, barrier: bool) -> Spread:
        if self._is_keyed and size > _MOST_KEYED_READERS:
            raise NotPlainError(f"the rows must be shuffled among {size} workers")
        threads = classic.count_reading_cores(self.spark, size)
        ranks = self.spark.range(0, size, 1, size)
        return Spread(ranks, partial(_read_files, self._scan, self._is_keyed, size, threads))

    def in_tasks(self, keep_partitions: bool) -> tuple[Spread, int]:
        if keep_partitions:
            raise NotPlainError("the result depends on Spark's order of the rows")
        size = self.n_partitions
        return self.spread(size, barrier=False), size

    def in_driver(self, most_file_bytes: int) -> Generator[pa.RecordBatch, None, None] | None:
        if self.file_bytes > most_file_bytes:
            return None
        return self._scan.batches(threads=classic.count_reading_cores(self.spark, 1))


class BridgeSource:
    """Spark computes the rows, and sends them to Python. It takes any DataFrame."""

    def __init__(
        self, selection: Selection, reason: str, width: int = 0, is_keyed: bool = False
    ) -> None:
        """`width` is how many numbers a row has, or 0 if that is unknown."""
        sent = selection.sent()
        self.frame, self._width, self._is_keyed = sent.frame.select(*sent.packed), width, is_keyed
        self.spark, self._unpack = self.frame.sparkSession, sent.unpack
        form = " as the assembler's columns" if sent.added else ""
        self.description = f"sent by Spark{form}, because {reason}"

    @property
    def size_bytes(self) -> int:
        if classic.is_classic(self.frame):
            return classic.estimated_bytes(self.frame)
        return connect.estimated_bytes(self.frame)

    @property
    def n_partitions(self) -> int:
        return (
            classic.count_partitions(self.frame) if classic.is_classic(self.frame) else sys.maxsize
        )

    def spread(self, size: int, barrier: bool) -> Spread:
        # Blocks are never shuffled: a task that Spark repeats may put other rows in them.
        if self._is_keyed and size > 1:
            return self._rows._replace(frame=self._rows.frame.repartition(size, KEY_FIELD))
        # The shuffle also cures input that a barrier stage refuses, such as a union.
        if barrier or self.n_partitions < size:
            return self._rows._replace(frame=self._rows.frame.repartition(size))
        return self._blocks._replace(frame=self._blocks.frame.coalesce(size))

    def in_tasks(self, keep_partitions: bool) -> tuple[Spread, int]:
        if not classic.is_classic(self.frame):
            return self._rows, _CONNECT_TASKS
        if keep_partitions or not classic.is_local(self.spark):
            return self._blocks, self.n_partitions
        # Each Python task has a fixed cost, and here there is no slow machine to balance.
        n_tasks = classic.count_slots(self.spark)
        return self._blocks._replace(frame=self._blocks.frame.coalesce(n_tasks)), n_tasks

    def in_driver(self, most_file_bytes: int) -> Generator[pa.RecordBatch, None, None] | None:
        # Rows that prove too many are computed again, which a function of Python would make costly.
        if is_bridge_forced(self.spark) or has_python_function(self.frame):
            return None
        most_bytes = min(most_file_bytes, _MOST_FETCHED_INPUT_BYTES)
        if encrypts_files(self.spark) or not classic.has_small_inputs(self.frame, most_bytes):
            return None
        if (schema := packing.schema_of(self.frame)) is None:
            return None
        if (files := packing.as_files(self.frame, self._width, _MOST_FETCHED_BYTES)) is None:
            _log.info("The rows are too many for the driver, so tasks will read them again.")
            return None
        return _read_sent(self._unpack, unpacked_files(schema, files))

    @cached_property
    def _rows(self) -> Spread:
        frame = self.frame
        if classic.is_classic(frame):
            frame = bounded(classic.planned(frame), self._width)
        return Spread(frame, partial(_read_sent, self._unpack))

    @cached_property
    def _blocks(self) -> Spread:
        """Or else rows."""
        if not classic.is_classic(self.frame) or (schema := packing.schema_of(self.frame)) is None:
            return self._rows
        frame = packing.packed(self.frame, schema, self._width)
        return Spread(frame, partial(_read_blocks, schema, self._unpack))


def _read_files(
    scan: Scan, is_keyed: bool, size: int, threads: int, ranks: Batches
) -> Generator[pa.RecordBatch, None, None]:
    (rank,) = (rank.as_py() for batch in ranks for rank in batch["id"])
    if is_keyed and size > 1:
        scan, rank, size = scan.of_own_keys(KEY_FIELD, rank, size), 0, 1
    yield from scan.batches(rank, size, threads)


def _read_sent(unpack: Unpack, batches: Batches) -> Generator[pa.RecordBatch, None, None]:
    yield from read_ahead([unpack(batches)])


def _read_blocks(
    schema: pa.Schema, unpack: Unpack, blocks: Batches
) -> Generator[pa.RecordBatch, None, None]:
    return _read_sent(unpack, unpacked(schema, blocks))
