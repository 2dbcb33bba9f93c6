"""What each task of a fit does. It is apart from the stages, which take a worker long to import."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

from sparkml_gpu.collective.nccl import nccl_link
from sparkml_gpu.devices.selection import Trials
from sparkml_gpu.spark.run.group_tasks import Member
from sparkml_gpu.spark.run.tasks import task_device
from sparkml_gpu.training.checkpoints import Checkpointing
from sparkml_gpu.training.early_rows import reading_meanwhile
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.training.worker import Worker

# From a worker's batches to a model's bytes for each of the grid's settings. Every worker runs it,
# and the first one's models are kept.
Train = Callable[[Worker, Iterable[pa.RecordBatch], Columns, Sequence[Any]], Iterable[bytes]]


def work(
    train: Train,
    columns: Columns,
    grid: Sequence[Any],
    checkpointing: Checkpointing | None,
    requested_device: str,
    trials: Trials,
    batches: Iterable[pa.RecordBatch],
    member: Member,
) -> Iterator[bytes]:
    """The first task gives the models, and then the seconds of its phases."""
    group, report, terms, threads, scratch = member
    with ExitStack() as stack:
        opening = partial(stack.enter_context, task_device(requested_device, trials, threads))
        (device, choice), batches = reading_meanwhile(
            opening, batches, terms.room.worker_bytes // 4
        )
        worker = Worker(
            device, group, scratch=scratch, room=terms.room, checkpointing=checkpointing
        )
        if group.rank == 0:
            worker.report = report
        worker.report(f"Workers: {group.size}. Threads each: {threads}. Device: {choice}")
        if group.size > 1 and terms.nccl and requested_device != "cpu":
            worker.link, way = stack.enter_context(nccl_link(group, device, terms.peer_seconds))
            worker.report(f"Histograms travel over {way}")
        for model in train(worker, batches, columns, grid):
            if group.rank == 0:
                yield model
    phases = ", ".join(f"{name} {seconds:.2f}" for name, seconds in worker.seconds.items())
    worker.report(f"Seconds by phase: {phases}")
    if group.rank == 0:
        yield json.dumps(worker.seconds).encode()
