"""One task of a worker group, and the rows by which its outcome reaches the driver."""

import logging
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, Row, SparkSession

from sparkml_gpu.arrays.spool import Scratch
from sparkml_gpu.collective import failures, wire
from sparkml_gpu.collective.coordinator import Report
from sparkml_gpu.collective.group import Alone, Group
from sparkml_gpu.errors import InputError, WorkerGroupError
from sparkml_gpu.spark.run import outcomes
from sparkml_gpu.spark.run.row_sources import Read, Spread
from sparkml_gpu.spark.run.tasks import task_scratch, task_threads
from sparkml_gpu.spark.session.encryption import encrypts_files, encrypts_network
from sparkml_gpu.spark.session.workers import while_wanted
from sparkml_gpu.training.intake import no_rows
from sparkml_gpu.training.worker import Room

log = logging.getLogger("sparkml_gpu.fit")

_RESULT, _MORE, _WARNING, _REPORT = range(4)  # the keys of a task's outcomes

# The default and the limit. `poll` takes at most 2**31 milliseconds.
_SETTINGS = {
    "gatherTimeout": (120, 2_000_000),
    "peerTimeout": (1800, 2_000_000),
    "workerMemoryInMB": (4096, 2**40),
}
_PART_BYTES = 16 << 20
_KEPT_REPORTS = 5  # from each end, of those that cannot be sent while the task runs

# How Spark's errors, which are only text, tell of a fault that another attempt may not meet.
_FAULTS = re.compile(
    r"(?:WorkerGroupError|RankTakenError): (?P<ours>.*)"
    r"|Python worker exited unexpectedly|ExecutorLostFailure.*|FetchFailed"
)


class Terms(NamedTuple):
    """What the driver has settled for all attempts of a fit."""

    room: Room
    peer_seconds: float
    ports: range
    nccl: bool
    encrypts_network: bool
    encrypts_files: bool


class Member(NamedTuple):
    """A worker's place in its group."""

    group: Group
    report: Report
    terms: Terms
    threads: int
    scratch: Scratch


# What each task runs. It returns its share of the result: any number of byte strings.
Work = Callable[[Iterable[pa.RecordBatch], Member], Iterable[bytes]]

# How a task finds its group. It gives no `Report` if there is no line to the driver.
Join = Callable[[], AbstractContextManager[tuple[Group, Report | None]]]


def setting(spark: SparkSession, name: str) -> float:
    default, limit = _SETTINGS[name]
    text = spark.conf.get(f"spark.sparkml_gpu.{name}", None) or default
    with suppress(ValueError):
        if 0 <= float(text) <= limit:
            return float(text)
    raise InputError(
        f"spark.sparkml_gpu.{name} is {text!r}; it must be a number from 0 to {limit:,}."
    )


def terms(spark: SparkSession, planned_workers: int) -> Terms:
    nccl = spark.conf.get("spark.sparkml_gpu.nccl", None) or "true"
    if nccl.lower() not in ("true", "false"):
        raise InputError(f"spark.sparkml_gpu.nccl is {nccl!r}; it must be true or false.")
    room = Room(planned_workers, max(1, int(setting(spark, "workerMemoryInMB") * 2**20)))
    private = encrypts_network(spark)
    may_use_nccl = nccl.lower() == "true" and not private  # NCCL cannot encrypt
    patience, ports = setting(spark, "peerTimeout"), _ports(spark)
    return Terms(room, patience, ports, may_use_nccl, private, encrypts_files(spark))


def _ports(spark: SparkSession) -> range:
    if not (text := spark.conf.get("spark.sparkml_gpu.ports", None)):
        return wire.ANY_PORT
    ends = re.fullmatch(r" *(\d{1,5}) *- *(\d{1,5}) *", text)
    if ends and 0 < int(ends[1]) <= int(ends[2]) < 2**16:
        return range(int(ends[1]), int(ends[2]) + 1)
    raise InputError(f"spark.sparkml_gpu.ports is {text!r}; it must be a range such as 7100-7199.")


@contextmanager
def alone() -> Iterator[tuple[Group, None]]:
    """The `Join` of one worker with no line to the driver."""
    yield Alone(), None


@dataclass(frozen=True)
class Task:
    work: Work
    terms: Terms

    def on(self, rows: Spread, join: Join, barrier: bool = False) -> DataFrame:
        """The outcomes of a task for each partition, not yet computed."""
        run = partial(self._run, rows.read, join, barrier)
        return rows.frame.mapInArrow(run, outcomes.SCHEMA, barrier=barrier)

    def _run(
        self, read: Read, join: Join, barrier: bool, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        # Were a copy to succeed, Spark would kill the original. And in a barrier stage, only a
        # failed task makes Spark kill a peer that hangs.
        fatal = (
            (failures.RankTakenError, WorkerGroupError) if barrier else (failures.RankTakenError,)
        )
        return outcomes.as_rows(self._outcomes(read, join, batches), fatal)

    def _outcomes(
        self, read: Read, join: Join, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[outcomes.Outcome]:
        reports: list[str] = []
        try:
            with warnings.catch_warnings(record=True) as caught, while_wanted(), join() as joined:
                warnings.simplefilter("always")
                means = task_threads(), task_scratch(self.terms.encrypts_files)
                member = Member(joined[0], joined[1] or reports.append, self.terms, *means)
                with closing(read(batches)) as rows:
                    results = list(self.work(rows, member))
        except failures.RankTakenError:
            deque(batches, 0)  # if the input made the first task fail, Spark is to say so
            raise
        for result in results:
            for at in range(0, len(result) or 1, _PART_BYTES):
                yield _MORE if at else _RESULT, result[at : at + _PART_BYTES]
        for each in caught:
            if each.category in (UserWarning, RuntimeWarning):
                yield _WARNING, str(each.message).encode()
        del reports[_KEPT_REPORTS:-_KEPT_REPORTS]
        yield from ((_REPORT, text.encode()) for text in reports)


def collect(tasks: DataFrame) -> list[Row]:
    """Raises `WorkerGroupError` for a fault. A cancelled job or a failing input is none."""
    try:
        return tasks.collect()
    except Exception as error:
        if fault := _FAULTS.search(str(error)):
            message = fault["ours"] or f"Spark lost a worker: {fault[0]}."
            raise WorkerGroupError(message) from error
        raise


def results(rows: list[Row]) -> list[bytes]:
    """Of all workers, by rank. Their errors and warnings are raised here."""
    if not rows:  # Spark saw that the input is empty, and started no task
        raise no_rows()
    parts: list[list[bytes]] = []
    said = set()
    for key, data in outcomes.opened((key, data) for key, data in rows):
        if key == _RESULT:
            parts.append([data])
        elif key == _MORE:
            parts[-1].append(data)
        elif (key, text := data.decode()) not in said:
            said.add((key, text))
            log.info(text) if key == _REPORT else warnings.warn(text, stacklevel=2)
    return [b"".join(each) for each in parts]
