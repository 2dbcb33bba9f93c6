"""Runs one function on several tasks at once, as a group: how many, and what if they fail."""

import math
import threading
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol
from weakref import WeakSet

from pyspark.sql import Row, SparkSession

from sparkml_gpu.collective.failures import GatherError, TooFewWorkersError
from sparkml_gpu.errors import InputError, WorkerGroupError
from sparkml_gpu.spark.run import driver_work
from sparkml_gpu.spark.run.classic_groups import ClassicGroups
from sparkml_gpu.spark.run.connect_groups import ConnectGroups
from sparkml_gpu.spark.run.group_tasks import Task, Work, log, results, terms
from sparkml_gpu.spark.run.row_sources import RowSource
from sparkml_gpu.spark.session.shipping import is_connect, within_plan_limit

_ATTEMPTS = 3
_UNKNOWN_BYTES = 2**50  # for an unknown size Spark starts from Long.MaxValue, and scales it

# Two groups that each held some of the slots would wait for each other.
_one_group_at_a_time = threading.Lock()
_have_fitted: WeakSet[SparkSession] = WeakSet()


class Groups(Protocol):
    """One way to run groups of tasks on the rows of a source."""

    slots: int
    may_grow: bool  # whether it is worth waiting for more than `slots`
    shortage: str  # why there are no more

    def most_unasked(self, device: str) -> int:
        """The most workers to take while numWorkers is unset."""

    def most_lately(self) -> int:
        """`slots`, or fewer if the cluster has lately failed to grow to them."""

    def attempt(self, task: Task, size: int, is_optional: bool) -> list[Row]:
        """`is_optional` says that nobody asked for this size, and that a smaller one would do."""


def run_group(
    spark: SparkSession,
    source: RowSource,
    work: Work,
    requested: int | None,
    fewest: int,
    device: str,
    is_exact: bool = False,
) -> list[bytes]:
    """The results of all workers, by rank. Their errors and warnings are raised here.

    `is_exact` says that the number of workers changes no bit of them.
    """
    if requested and requested < fewest:
        raise InputError(f"minWorkers is {fewest}, above numWorkers ({requested}). Lower it.")
    groups: Groups = (
        ConnectGroups(spark, source) if is_connect(spark) else ClassicGroups(spark, source)
    )
    planned = requested or max(fewest, min(_wanted(source), groups.most_unasked(device)))
    work = within_plan_limit(spark, work)  # it may hold an initial model
    task = Task(work, terms(spark, planned))
    size = _Size(groups, planned, fewest, is_asked=bool(requested))
    # Other work must run in the same way each time, to give the same result.
    is_first = is_exact and spark not in _have_fitted
    _have_fitted.add(spark)
    # The driver is one worker, and so can keep no floor, nor the limits of a smaller group.
    if (
        fewest == 1
        and size.workers == planned
        and (rows := driver_work.rows_for_fit(source, device, is_first, bool(requested)))
    ):
        with _turn_for(planned):
            return driver_work.fit(spark, rows, task, planned)
    faults = 0
    while True:
        try:
            with _turn_for(size.workers):
                return results(groups.attempt(task, size.workers, size.is_optional))
        except GatherError as error:
            size.shrink(error.workers, str(error))
        except TooFewWorkersError as error:
            size.raise_floor(error.workers, str(error))
        except WorkerGroupError as error:
            faults += 1
            if faults == _ATTEMPTS:
                message = f"The fit failed {faults} times. The last time: {error}"
                raise WorkerGroupError(message) from error.__cause__
            log.warning("%s Trying again.", error)


def _turn_for(workers: int) -> AbstractContextManager[object]:
    return _one_group_at_a_time if workers > 1 else nullcontext()


def _wanted(source: RowSource) -> int:
    if (size_bytes := source.size_bytes) >= _UNKNOWN_BYTES:
        return source.n_partitions
    # A worker's computing falls as 1/workers, and its messages grow with their number.
    return math.isqrt(size_bytes >> 20)


class _Size:
    """How many workers to try. It falls with each shortage, to a floor that can only rise."""

    def __init__(self, groups: Groups, planned: int, fewest: int, is_asked: bool) -> None:
        self.workers, self._groups, self._is_asked = planned, groups, is_asked
        self._floor, self._why_floor = fewest, f"minWorkers is {fewest}"
        self._shortage = groups.shortage
        self._require_slots()
        if planned > max(groups.slots, fewest):
            self.shrink(groups.slots, groups.shortage)
        if not is_asked:
            self.workers = max(fewest, min(self.workers, groups.most_lately()))

    @property
    def is_optional(self) -> bool:
        return not self._is_asked and self.workers > self._floor

    def shrink(self, available: int, shortage: str) -> None:
        self._shortage = shortage
        if self.workers <= self._floor:
            raise self._below_floor()
        before, self.workers = self.workers, max(min(available, self.workers - 1), self._floor)
        count = "1 worker" if self.workers == 1 else f"{self.workers} workers"
        warnings.warn(
            f"{shortage} Using {count} in place of {before}, which gives the same model.",
            stacklevel=2,
        )

    def raise_floor(self, needed: int, why: str) -> None:
        self.workers = self._floor = needed
        self._why_floor = why
        self._require_slots()
        log.warning("Waiting for %d workers after all, because %s.", needed, why)

    def _require_slots(self) -> None:
        if self._floor > self._groups.slots and not self._groups.may_grow:
            raise self._below_floor()

    def _below_floor(self) -> WorkerGroupError:
        return WorkerGroupError(
            f"{self._shortage} The fit needs {self._floor} workers, because {self._why_floor}. "
            "Give it more task slots, or change one of those settings."
        )
