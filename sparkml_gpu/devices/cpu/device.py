"""Host memory, and the threads that share a kernel's work."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from sparkml_gpu.devices.base import Device, HostArray, Shape


def recycled(*shape: int) -> HostArray:
    """Dirty int64. Arrow's pool keeps freed pages; NumPy's would fault in anew at every level."""
    return np.ndarray(shape, np.int64, pa.allocate_buffer(8 * math.prod(shape)))


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(1, threads - 1), "sparkml-gpu")

    def empty(self, shape: Shape, dtype: DTypeLike) -> HostArray:
        return np.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> HostArray:
        return np.zeros(shape, dtype)

    def to_device(self, array: HostArray) -> HostArray:
        return np.asarray(array, order="C")

    def upload(self, source: HostArray, target: HostArray) -> None:
        np.copyto(target, source)

    def empty_pinned(self, size: int, dtype: DTypeLike) -> HostArray:
        return np.empty(size, dtype)

    def to_host(self, array: HostArray) -> HostArray:
        return array

    def synchronize(self) -> None:
        """Nothing to wait for: CPU kernels return when they are done."""

    def close(self) -> None:
        self._pool.shutdown()
        pa.default_memory_pool().release_unused()

    def spread(self, size: int, work: Callable[[int, int, int], object], grain: int = 1) -> None:
        """Cuts `range(size)` into parts of at least `grain`; runs `work(part, start, stop)`."""
        parts = max(1, min(self.threads, size // grain))
        if parts == 1:
            work(0, 0, size)
            return
        first, *rest = pairwise(size * part // parts for part in range(parts + 1))
        others = [self._pool.submit(work, part, *span) for part, span in enumerate(rest, 1)]
        work(0, *first)
        for other in others:
            other.result()
