"""One worker's means: its kernels, its group, and somewhere to report."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sparkml_gpu.collective.group import Alone, Group
from sparkml_gpu.devices.base import Device
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.trees.launchers import CpuTreeKernels
from sparkml_gpu.devices.tree_kernels import TreeKernels


def kernels_for(device: Device) -> TreeKernels:
    if isinstance(device, CpuDevice):
        return CpuTreeKernels(device)
    from sparkml_gpu.devices.cuda.trees.launchers import CudaTreeKernels  # needs CuPy

    return CudaTreeKernels(device)


@dataclass
class Worker:
    kernels: TreeKernels
    group: Group = field(default_factory=Alone)
    report: Callable[[str], None] = lambda text: None
    scratch_folder: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # by phase
    _reported: float = field(default_factory=time.monotonic)

    def progress(self, text: str, last: bool) -> None:
        """Reports at most once a second, and at the end."""
        if last or time.monotonic() - self._reported > 1:
            self.report(text)
            self._reported = time.monotonic()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.kernels.device.synchronize()
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started
