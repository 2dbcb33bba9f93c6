"""Runs one function on several tasks at once, as a group, and brings back its result."""

import logging
import math
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, Row

from sparkml_gpu.collective.coordinator import (
    Coordinator,
    Invitation,
    RankTakenError,
    Report,
    join,
)
from sparkml_gpu.collective.group import Group
from sparkml_gpu.devices.selection import why_no_gpu
from sparkml_gpu.errors import DeviceError, InputError, WorkerGroupError
from sparkml_gpu.spark import classic

# What each task runs. It returns its share of the result: any number of byte strings.
Work = Callable[[Iterable[pa.RecordBatch], Group, Report], Iterable[bytes]]

_log = logging.getLogger("sparkml_gpu.fit")

_ATTEMPTS = 3
_TIMEOUTS = {"gather_seconds": ("gatherTimeout", 120), "peer_seconds": ("peerTimeout", 1800)}
_PART_BYTES = 16 << 20

# Errors come back as rows, in this order of blame: the others follow from an InputError.
_ERRORS = (InputError, DeviceError, WorkerGroupError)

# Two groups that each held some of the slots would wait for each other.
_one_group_at_a_time = threading.Lock()


def run_group(frame: DataFrame, work: Work, requested: int | None, device: str) -> list[bytes]:
    """The results of all workers, by rank. Their errors and warnings are raised here."""
    size_bytes = classic.estimated_bytes(frame)
    frame, n_partitions = classic.planned(frame)
    size = _group_size(frame, requested, device, size_bytes, n_partitions)
    frame = frame.coalesce(size) if n_partitions >= size else frame.repartition(size)
    with _one_group_at_a_time if size > 1 else nullcontext():
        for _ in range(_ATTEMPTS - 1):
            try:
                return _attempt(frame, work, size)
            except WorkerGroupError as error:
                _log.warning("%s Trying again.", error)
        return _attempt(frame, work, size)


def _group_size(
    frame: DataFrame, requested: int | None, device: str, size_bytes: int | None, n_partitions: int
) -> int:
    slots = classic.count_slots(frame.sparkSession)  # 0 until executors have registered
    if requested and 0 < slots < requested:
        warnings.warn(
            f"numWorkers is {requested}, but Spark can run {slots} tasks at once. Using {slots} "
            "workers, which gives the same model.",
            stacklevel=2,
        )
        return slots
    if requested:
        return requested
    if device != "cpu" and classic.is_local(frame.sparkSession) and not why_no_gpu(0):
        return 1  # local tasks would all share the first GPU
    # A worker's computing falls as 1/workers, and its messages grow with their number.
    wanted = n_partitions if size_bytes is None else math.isqrt(size_bytes >> 20)
    return max(1, min(wanted, slots))


def _attempt(frame: DataFrame, work: Work, size: int) -> list[bytes]:
    spark = frame.sparkSession
    host, bind_host = classic.driver_hosts(spark)
    limits = {
        name: float(spark.conf.get(f"spark.sparkml_gpu.{setting}", None) or default)
        for name, (setting, default) in _TIMEOUTS.items()
    }
    with Coordinator(size, _log.info, host=host, bind_host=bind_host, **limits) as coordinator:
        task = partial(_task, coordinator.invitation, work)
        rows = frame.mapInArrow(task, "kind string, data binary").collect()
    return _results(rows)


def _results(rows: list[Row]) -> list[bytes]:
    def texts(kind: str) -> list[str]:
        return list(dict.fromkeys(row["data"].decode() for row in rows if row["kind"] == kind))

    for error in _ERRORS:
        if messages := texts(error.__name__):
            raise error(messages[0])
    if not rows:  # Spark saw that the input is empty, and started no task
        raise InputError("The input has no rows. Check its path and its filters.")
    for message in texts("warning"):
        warnings.warn(message, stacklevel=2)
    results: list[list[bytes]] = []
    for row in rows:
        if row["kind"] == "result":
            results.append([row["data"]])
        elif row["kind"] == "more":
            results[-1].append(row["data"])
    return [b"".join(parts) for parts in results]


def _task(
    invitation: Invitation, work: Work, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context is not None
    rows: list[tuple[str, bytes]] = []
    try:
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            join(invitation, context.partitionId()) as (group, report),
        ):
            for result in work(batches, group, report):
                for at in range(0, len(result), _PART_BYTES):
                    rows.append(("more" if at else "result", result[at : at + _PART_BYTES]))
        ours = [each for each in caught if each.category in (UserWarning, RuntimeWarning)]
        rows += [("warning", str(each.message).encode()) for each in ours]
    except RankTakenError:
        raise  # were this copy to succeed, Spark would kill the original
    except _ERRORS as error:
        rows = [(type(error).__name__, str(error).encode())]
    for kind, data in rows:
        yield pa.record_batch({"kind": [kind], "data": pa.array([data], pa.binary())})
