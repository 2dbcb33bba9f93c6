"""What a Spark task knows about its own resources."""

import logging
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from pyspark import TaskContext

from sparkml_gpu.arrays.spool import Scratch
from sparkml_gpu.devices.base import Device
from sparkml_gpu.devices.selection import Trials, index_of_gpu, select_device
from sparkml_gpu.errors import DeviceError
from sparkml_gpu.spark.run import garbage

_log = logging.getLogger(__name__)

In = TypeVar("In")
Out = TypeVar("Out")


def on_device(
    requested: str, trials: Trials, function: Callable[[Device, In], Iterable[Out]]
) -> Callable[[In], Iterator[Out]]:
    """A task that gives its device and its batches to `function`."""

    def task(batches: In) -> Iterator[Out]:
        with task_device(requested, trials) as (device, _):
            yield from function(device, batches)

    return task


@contextmanager
def task_device(requested: str, trial: Trials, threads: int = 0) -> Iterator[tuple[Device, str]]:
    """The device of this task, with Spark's share of cores or GPUs, and a line that says why."""
    context = TaskContext.get()
    gpus = context.resources().get("gpu") if context else None
    gpu_index = index_of_gpu(gpus.addresses[0]) if gpus and requested.lower() != "cpu" else 0
    device, reason = select_device(requested.lower(), trial, threads or task_threads(), gpu_index)
    choice = f"{device.name} ({reason})"
    _log.info("Running on %s", choice)
    try:
        yield device, choice
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # whose arrays `close` could not give back
        if isinstance(error, MemoryError) and (shortage := device.explain_shortage(error)):
            raise DeviceError(shortage) from error
        raise
    finally:
        device.close()
        if context:
            garbage.note_end_of_task()


def task_partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def task_threads() -> int:
    context = TaskContext.get()
    return context.cpus() if context else 1


def task_scratch(encrypted: bool) -> Scratch:
    """One of the executor's local directories; tasks take them in turn."""
    folders = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")
    folder = folders[task_partition() % len(folders)]
    return Scratch(folder or None, encrypted)
