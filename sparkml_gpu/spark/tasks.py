"""What a Spark task knows about its own resources."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import TaskContext

from sparkml_gpu.devices.base import Device
from sparkml_gpu.devices.selection import Trial, select_device

_log = logging.getLogger(__name__)


@contextmanager
def task_device(requested: str, trial: Trial) -> Iterator[tuple[Device, str]]:
    """The device of this task, with Spark's share of cores or GPUs, and a line that says why."""
    context = TaskContext.get()
    threads = context.cpus() if context else 1
    gpus = context.resources().get("gpu") if context else None
    gpu_index = int(gpus.addresses[0]) if gpus else 0
    device, reason = select_device(requested.lower(), trial, threads, gpu_index)
    choice = f"{device.name} ({reason})"
    _log.info("Running on %s", choice)
    try:
        yield device, choice
    finally:
        device.close()


def scratch_folder() -> str | None:
    """One of the executor's local directories; tasks take them in turn."""
    context = TaskContext.get()
    folders = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")
    return folders[(context.partitionId() if context else 0) % len(folders)] or None
