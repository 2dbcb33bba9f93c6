"""Runs ops and metrics along the axes of arrays that are already on a device."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from sparkml_gpu.devices.base import Device, DeviceArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.reductions.launchers import CpuReductionKernels
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.errors import InputError
from sparkml_gpu.reductions.ops import OPS, Folded, Op, require_known

Axis: TypeAlias = int | Sequence[int] | None


def kernels_for(device: Device) -> ReductionKernels:
    if isinstance(device, CpuDevice):
        return CpuReductionKernels(device)
    from sparkml_gpu.devices.cuda.device import CudaDevice  # needs CuPy
    from sparkml_gpu.devices.cuda.reductions.launchers import CudaReductionKernels

    assert isinstance(device, CudaDevice)
    return CudaReductionKernels(device)


def trial(device: Device) -> object:
    """A tiny run for `select_device`. Whole numbers add up exactly in any order."""
    x = device.to_device(np.arange(12_000.0).reshape(-1, 3) % 101)
    sums = apply_ops(kernels_for(device), chosen_ops("sum"), x, None, (0,))
    return device.to_host(sums["sum"]).tolist()


def chosen_ops(op: str | Iterable[str]) -> dict[str, Op]:
    names = [op] if isinstance(op, str) or not isinstance(op, Iterable) else list(op)
    for name in names or [names]:
        require_known("op", name, OPS)
    return {name: OPS[name] for name in names}


def listed_axes(axis: int | Iterable[int]) -> list[int]:
    try:
        return [operator.index(each) for each in np.atleast_1d(np.asarray(axis, object))]
    except TypeError:
        raise InputError(
            f"axis is {axis!r}; it must be a whole number or a list of them."
        ) from None


def checked_axes(axis: Axis, rank: int, subject: str = "the array") -> tuple[int, ...]:
    """Ascending and counted from the front."""
    if axis is None:
        return tuple(range(rank))
    listed = listed_axes(axis)
    for each in listed:
        if not -rank <= each < rank:
            remedy = f"Use {-rank} to {rank - 1}." if rank else "Leave axis out."
            raise InputError(f"axis {each} is out of range: {subject} has {rank} axes. {remedy}")
    axes = sorted({each % rank for each in listed})
    if len(axes) < len(listed):
        raise InputError(f"axis is {axis!r}, which names an axis twice. Name each once.")
    return tuple(axes)


def require_values(ops: Mapping[str, Op], n_places: int, subject: str = "the array") -> None:
    for name, op in ops.items():
        if op.needs_values and n_places == 0:
            raise InputError(
                f"'{name}' needs at least one value, and a reduced axis of {subject} has length 0."
            )


def apply_ops(
    kernels: ReductionKernels,
    ops: Mapping[str, Op],
    x: DeviceArray,
    y: DeviceArray | None,
    axes: tuple[int, ...],
    ddof: float = 0,
) -> dict[str, DeviceArray]:
    """One pass for floats. Integers take a second if only some of the ops keep them exact."""
    dtype = x.dtype if y is None else np.result_type(x.dtype, y.dtype)
    n_places = math.prod(x.shape[axis] for axis in axes)
    require_values(ops, n_places)
    results = {}
    for work_type in {op.work_type(dtype) for op in ops.values()}:
        group = {name: op for name, op in ops.items() if op.work_type(dtype) == work_type}
        folds = sorted({fold for op in group.values() for fold in op.folds})
        folded = Folded(kernels.xp, kernels.fold(folds, x, y, axes, work_type), n_places, ddof)
        results |= {name: op.value(folded, dtype) for name, op in group.items()}
    return {name: results[name] for name in ops}
