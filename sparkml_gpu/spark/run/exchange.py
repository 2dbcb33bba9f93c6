"""Runs tasks that turn rows into partial results, and brings those together on executors."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from pyspark.sql import DataFrame

from sparkml_gpu.devices.base import Device
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.devices.selection import Trials
from sparkml_gpu.reductions.partials import Aggregation, Batches, Keyed, Partial, pack, unpack
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run import driver_work, outcomes
from sparkml_gpu.spark.run.row_sources import RowSource, over_rows
from sparkml_gpu.spark.run.tasks import on_device, task_device, task_partition
from sparkml_gpu.spark.session import classic
from sparkml_gpu.spark.session.compat import default_parallelism

_FAN_IN = 32  # partials that one task merges
_DRIVER_PARTIALS = 8
_LARGE_DRIVER_PARTIALS = 2


Read = Callable[[ReductionKernels, Batches, int], Keyed]  # of a task's batches, and its partition
Step = Callable[[ReductionKernels, Keyed], Keyed]


@dataclass(frozen=True)
class Exchange:
    """Partials with keys from 0 up, not yet computed."""

    frame: DataFrame
    n_tasks: int
    device: str
    trials: Trials  # of the kernels of all its steps

    @staticmethod
    def start(
        source: RowSource, device: str, trials: Trials, read: Read, keep_partitions: bool = False
    ) -> "Exchange":
        (frame, read_rows), n_tasks = source.in_tasks(keep_partitions)

        def work(kernels: ReductionKernels, batches: Batches) -> Keyed:
            with closing(read_rows(batches)) as rows:
                yield from read(kernels, rows, task_partition())

        return Exchange(_mapped(frame, device, trials, work), n_tasks, device, trials)

    def count_receivers(self) -> int:
        """Over how many tasks to spread the next step. Under Connect `n_tasks` is only a bound."""
        if classic.is_classic(self.frame):
            return self.n_tasks
        return 2 * default_parallelism(self.frame.sparkSession)

    def then(self, step: Step, n_tasks: int) -> "Exchange":
        """`step` gets all the partials of some keys, in the order of their keys."""
        n_tasks = max(1, n_tasks)

        def work(kernels: ReductionKernels, batches: Batches) -> Keyed:
            return step(kernels, _received(batches))

        met = self.frame.repartition(n_tasks, "key").sortWithinPartitions("key")
        return replace(self, frame=_mapped(met, self.device, self.trials, work), n_tasks=n_tasks)

    def collect(self) -> list[Partial]:
        """In the order of their keys."""
        rows = sorted(self.frame.collect(), key=lambda row: row["key"])
        return [unpack(data) for _, data in outcomes.opened((key, data) for key, data in rows)]

    def total(self, aggregation: Aggregation, large: bool = False) -> Partial | None:
        """Merges one partial a task in a tree. The driver gets a few, or fewer if large."""

        def merge(kernels: ReductionKernels, partials: Keyed) -> Keyed:
            return one_total(aggregation, (each for _, each in partials))

        level = replace(self, device="cpu")
        while level.n_tasks > (_LARGE_DRIVER_PARTIALS if large else _DRIVER_PARTIALS):
            level = level.then(merge, math.ceil(level.n_tasks / _FAN_IN))
        return aggregation.total(level.collect())


@dataclass(frozen=True)
class _InDriver:
    """As an `Exchange` of one task, whose partials have been computed."""

    partials: list[tuple[int, bytes]]  # in the order of their keys
    threads: int
    trials: Trials

    def count_receivers(self) -> int:
        return 1

    def then(self, step: Step, n_tasks: int) -> "_InDriver":
        received = ((key, unpack(data)) for key, data in self.partials)
        return self.replaced(lambda kernels: step(kernels, received))

    def replaced(self, work: Callable[[ReductionKernels], Keyed]) -> "_InDriver":
        # As in a task, a NaN or an overflow is a result, and no reason to warn or raise.
        with (
            task_device("cpu", self.trials, self.threads) as (device, _),
            np.errstate(all="ignore"),
        ):
            found = [(key, pack(each)) for key, each in work(ReductionKernels.on(device))]
        return replace(self, partials=sorted(found, key=itemgetter(0)))

    def collect(self) -> list[Partial]:
        return [unpack(data) for _, data in self.partials]

    def total(self, aggregation: Aggregation, large: bool = False) -> Partial | None:
        return aggregation.total(self.collect())


def start_anywhere(
    source: RowSource, device: str, trials: Trials, read: Read, keep_partitions: bool = False
) -> Exchange | _InDriver:
    """For a `read` that holds all its partials at once, as the driver then may."""
    if keep_partitions or not (rows := driver_work.rows_for_statistic(source, device)):
        return Exchange.start(source, device, trials, read, keep_partitions)
    empty = _InDriver([], classic.count_reading_cores(source.spark, 1), trials)
    with closing(rows):
        return empty.replaced(lambda kernels: read(kernels, rows, 0))


def aggregate(
    rows: Selection | DataFrame,
    aggregation: Aggregation,
    device: str,
    *,
    large: bool = False,
    keep_partitions: bool = False,
) -> Partial | None:
    """None if there are no rows."""

    def read(kernels: ReductionKernels, batches: Batches, partition: int) -> Keyed:
        return one_total(aggregation, aggregation.partials(kernels, batches, partition))

    def total(source: RowSource) -> Partial | None:
        exchange = start_anywhere(source, device, aggregation.trials(), read, keep_partitions)
        return exchange.total(aggregation, large)

    return over_rows(rows if isinstance(rows, Selection) else Selection(rows), total)


def one_total(aggregation: Aggregation, partials: Iterable[Partial]) -> Keyed:
    if (total := aggregation.total(partials)) is not None:
        yield task_partition(), total


def _mapped(
    frame: DataFrame,
    device: str,
    trials: Trials,
    work: Callable[[ReductionKernels, Batches], Keyed],
) -> DataFrame:
    def packed(opened: Device, batches: Batches) -> Iterator[outcomes.Outcome]:
        return ((key, pack(each)) for key, each in work(ReductionKernels.on(opened), batches))

    task = on_device(device, trials, packed)
    return frame.mapInArrow(lambda batches: outcomes.as_rows(task(batches)), outcomes.SCHEMA)


def _received(batches: Batches) -> Keyed:
    for batch in batches:
        rows = zip(*batch.to_pydict().values(), strict=True)
        yield from ((key, unpack(data)) for key, data in outcomes.opened(rows))
