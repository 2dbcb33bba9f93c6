"""The seam between algorithms and hardware."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from sparkml_gpu.versions import Self

HostArray: TypeAlias = NDArray[Any]

# A NumPy array on the CPU, a CuPy array on a GPU. Code above the seam passes it to kernels and
# reads it only through `Device.to_host`.
DeviceArray: TypeAlias = Any

Shape: TypeAlias = int | tuple[int, ...]


def recycled(*shape: int) -> HostArray:
    """Dirty int64. Arrow's pool keeps freed pages; NumPy's would fault in anew at every level."""
    return np.ndarray(shape, np.int64, pa.allocate_buffer(8 * math.prod(shape)))


def stable_order(keys: HostArray) -> HostArray:
    """A stable argsort of keys below 2³¹, several times faster than NumPy's."""
    order: HostArray = np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 0xFFFFFFFF
    return order


class Device(ABC):
    """Memory on one piece of hardware. Each family of kernels has an interface of its own."""

    name: str  # "cpu" or "cuda"
    threads = 1  # for work on the host

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike) -> DeviceArray: ...

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DTypeLike) -> DeviceArray: ...

    @abstractmethod
    def to_device(self, array: HostArray) -> DeviceArray:
        """A C-contiguous array on the device. On the CPU it may share the argument's memory."""

    @abstractmethod
    def upload(self, source: HostArray, target: DeviceArray) -> None:
        """Overwrites `target`, which is C-contiguous and has the shape and type of `source`."""

    @abstractmethod
    def empty_pinned(self, size: int, dtype: DTypeLike) -> HostArray:
        """Host memory that the device can copy to and from directly."""

    @abstractmethod
    def to_host(self, array: DeviceArray) -> HostArray:
        """Waits for pending work. On the CPU the result shares the argument's memory."""

    def to_host_later(self, array: DeviceArray) -> Callable[[], HostArray]:
        """Starts a copy, which has arrived after any later wait. `array` must not change."""
        return lambda: self.to_host(array)

    @abstractmethod
    def synchronize(self) -> None: ...

    def spare_bytes(self) -> int | None:
        """What is free of the device's own memory; None where it uses the host's."""
        return None

    def explain_shortage(self, error: MemoryError) -> str | None:
        """How much was needed and what to change, if this device's own memory ran out."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Gives back threads and pooled memory: Spark's Python workers outlive their tasks."""


class Kernels(ABC):
    """A family of kernels: one interface, and an implementation for each kind of device."""

    # By `Device.name`, as "module:name". A GPU's module needs CuPy, so it is imported on demand.
    implementations: ClassVar[dict[str, str]]
    device: Device

    @classmethod
    def on(cls, device: Device, *arguments: Any) -> Self:
        kernels: Self = pkgutil.resolve_name(cls.implementations[device.name])(device, *arguments)
        return kernels
