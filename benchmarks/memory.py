"""Peak memory of a local session's Python workers, from Linux's own high-water mark."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path


def _descendants(parent):
    children = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True)
    for pid in children.stdout.split():
        yield Path("/proc", pid)
        yield from _descendants(pid)


def with_peak(spark, action):
    """The action's result, and the most megabytes that a worker held meanwhile.

    Workers are reused, so that includes what earlier tasks left in them.
    """
    jvm, peaks = spark.sparkContext._gateway.proc.pid, []
    for process in _descendants(jvm):
        with suppress(FileNotFoundError):
            (process / "clear_refs").write_text("5")  # resets the mark
    result = action()
    for process in _descendants(jvm):
        with suppress(FileNotFoundError):
            peaks += re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
    return result, max(map(int, peaks)) // 1024
