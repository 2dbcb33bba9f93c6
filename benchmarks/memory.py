"""Separate pools of a local session's Python workers, and their peak memory as Linux counts it."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import Timed, timed

_VARIABLE = "BENCHMARK_POOL"


def _descendants(parent):
    children = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True)
    for pid in children.stdout.split():
        yield Path("/proc", pid)
        yield from _descendants(pid)


def in_pool(spark, pool, action):
    """The action's seconds, then its result and the peak megabytes of a worker of the pool.

    Spark reuses a worker only for tasks with the same environment.
    """
    spark.sparkContext.environment[_VARIABLE] = pool
    jvm, peaks = spark.sparkContext._gateway.proc.pid, []
    for process in _descendants(jvm):
        with suppress(FileNotFoundError, ProcessLookupError):
            (process / "clear_refs").write_text("5")  # resets the peak
    seconds, result = timed(action)
    for process in _descendants(jvm):
        with suppress(FileNotFoundError, ProcessLookupError):
            if f"{_VARIABLE}={pool}".encode() in (process / "environ").read_bytes().split(b"\0"):
                peaks += re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
    return Timed(seconds, (result, max(map(int, peaks)) // 1024))
