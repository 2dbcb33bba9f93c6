"""Shares arrays with other libraries through `__cuda_array_interface__` and its relatives."""

import math
import re
import reprlib
from collections.abc import Mapping
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.blocks import Masked, array_module
from sparkml_gpu.arrays.reading import from_arrow
from sparkml_gpu.devices.base import DeviceArray
from sparkml_gpu.devices.selection import why_no_gpu
from sparkml_gpu.errors import DeviceError, InputError

_VERSION = 3
_CUDA, _HOST = "__cuda_array_interface__", "__array_interface__"
_TYPESTR = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16)")
_BITMAPS = ("<t1", "|t1")
_MAX_AXES = 32
_DLPACK_CUDA = (2, 13)  # device and managed memory
_POINTER_CUDA = (2, 3)  # the same, as cudaPointerGetAttributes counts


class _Description(dict[str, Any]):
    """Keeps what it describes alive, for as long as it is not turned into text."""

    owner: object


def describe(x: Any, *, wait: bool = True) -> Any:
    """The version 3 array interface of `x`, ready for JSON; for a list of columns, a list.

    `x` is anything that `from_interface` takes. For a device array this waits until the values
    are ready, and `stream` is None; with `wait=False`, `stream` is what the reader must wait for.
    """
    array = from_interface(x)
    if not isinstance(array, list):
        return _describe(array, wait)
    columns = [_describe(column, wait) for column in array]
    shapes = {tuple(column["shape"]) for column in columns}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        raise InputError(
            f"The columns have shapes {sorted(shapes)}; give them one axis and length."
        )
    if len({array_module(_values(column)) for column in array}) > 1:
        raise InputError("Some columns are on the host and some on a GPU. Put them on one device.")
    return columns


def from_interface(obj: Any, owner: object = None) -> Any:
    """A NumPy or CuPy array on the memory of `obj`, or a `Masked` if it has a mask.

    `obj` is a description, an object that exports one or DLPack, or a list of such columns. The
    result keeps `obj` and `owner` alive. Nothing can check that a pointer is good.
    """
    if isinstance(obj, pa.Table | pa.RecordBatch):
        obj = obj.columns
    if isinstance(obj, list | tuple):
        return [_import(column, owner) for column in obj]
    return _import(obj, owner)


def _describe(array: DeviceArray | Masked, wait: bool) -> _Description:
    if isinstance(array, Masked):
        description, mask = _describe(array.values, wait), _describe(array.mask, wait)
        if array.mask.dtype != bool:
            mask.update(shape=[len(array.values)], typestr=_BITMAPS[0])
            del mask["strides"]
        description["mask"] = mask
        return description
    on_gpu = not isinstance(array, np.ndarray)
    exported = getattr(array, _CUDA if on_gpu else _HOST)
    pointer, read_only = exported["data"]
    description = _Description(shape=list(array.shape))
    if array.ndim == 1 or not array.flags.c_contiguous:
        description["strides"] = list(array.strides) if array.size else [array.itemsize]
    if on_gpu and wait:
        array_module(array).cuda.get_current_stream().synchronize()
    description.update(
        typestr=array.dtype.str,
        data=[pointer if array.size else 0, read_only],
        version=_VERSION,
        stream=None if wait else exported.get("stream"),
    )
    description.owner = array
    return description


def _values(array: DeviceArray | Masked) -> DeviceArray:
    return array.values if isinstance(array, Masked) else array


def _import(obj: Any, owner: object) -> DeviceArray | Masked:
    if isinstance(obj, pa.Array | pa.ChunkedArray):
        obj = from_arrow(obj)
    if isinstance(obj, np.ma.MaskedArray):  # which exports its values alone
        obj = Masked(obj.data, ~np.ma.getmaskarray(obj))
    if isinstance(obj, Masked):
        return _masked(_import(obj.values, owner), _import(obj.mask, owner))
    description, on_gpu, exporter = _exported(obj)
    values = _wrap(_Fields(description), on_gpu, (exporter, owner))
    if (mask := description.get("mask")) is None:
        return values
    if not (isinstance(mask, Mapping) or hasattr(mask, _CUDA) or hasattr(mask, _HOST)):
        raise _Fields(description).malformed("mask", "None, a description or an array")
    mask_description, mask_on_gpu, _ = _exported(mask)
    fields = _Fields(mask_description, "mask.")
    if fields.shape() != values.shape:
        raise fields.malformed("shape", f"{list(values.shape)}, the shape of the values")
    if fields.required("typestr") in _BITMAPS and values.ndim == 1:
        if mask_description.get("strides") not in (None, [1], (1,)):
            raise fields.malformed("strides", "None for a bitmap")
        as_bytes = {"shape": [-(-len(values) // 8)], "typestr": "|u1"}
        fields = _Fields({**mask_description, **as_bytes}, "mask.")
    elif fields.required("typestr") not in ("|b1", "<b1"):
        raise fields.malformed("typestr", "'|b1', or for a column the bitmap type '<t1'")
    if mask_on_gpu is None and not values.size:  # a null pointer names no device
        mask_on_gpu = not isinstance(values, np.ndarray)
    return _masked(values, _wrap(fields, mask_on_gpu, (exporter, mask, owner)))


def _masked(values: DeviceArray, mask: DeviceArray) -> Masked:
    if isinstance(values, np.ndarray) != isinstance(mask, np.ndarray):
        raise InputError("'mask' and the values must both be on the host, or both on a GPU.")
    is_bitmap = mask.dtype == np.uint8 and values.ndim == 1 and mask.flags.c_contiguous
    needed = (-(-values.size // 8),) if is_bitmap else values.shape
    if mask.shape != needed or not (is_bitmap or mask.dtype == bool):
        raise InputError(
            f"'mask' is {mask.dtype} of shape {mask.shape}, for values of shape {values.shape}; it "
            "must have a bool for each value, or for a column be a uint8 bitmap."
        )
    return Masked(values, mask)


def _exported(obj: Any) -> tuple[Mapping[str, Any], bool | None, object]:
    """A description, whether it is of GPU memory (None if unknown), and what holds the memory."""
    if isinstance(obj, Mapping):
        return obj, None, obj
    for attribute in (_CUDA, _HOST):
        if (description := getattr(obj, attribute, None)) is not None:
            if not isinstance(description, Mapping):
                raise InputError(f"{attribute} is a {type(description).__name__}, not a dict.")
            return description, attribute == _CUDA, obj
    if hasattr(obj, "__dlpack__"):  # which orders the producer's work before our stream's
        on_gpu = obj.__dlpack_device__()[0] in _DLPACK_CUDA
        return _exported((_require_cupy() if on_gpu else np).from_dlpack(obj))
    raise InputError(
        f"A {type(obj).__name__} is not an array: it has no {_CUDA}, {_HOST} or __dlpack__."
    )


def _wrap(fields: "_Fields", on_gpu: bool | None, owner: object) -> DeviceArray:
    shape, dtype, stream = fields.shape(), fields.dtype(), fields.stream()
    strides = fields.strides(len(shape))
    if not _is_whole(version := fields.required("version")) or not 0 <= version <= _VERSION:
        raise fields.malformed("version", f"at most {_VERSION}")
    if not on_gpu and isinstance(fields.required("data"), bytes | bytearray | memoryview):
        return fields.on_buffer(shape, dtype, strides)
    pointer, read_only = fields.data(math.prod(shape))
    if on_gpu is None:
        on_gpu = stream is not None or _points_to_gpu(pointer)
    if not pointer:
        return (_require_cupy() if on_gpu else np).empty(shape, dtype)
    checked = {
        "shape": shape,
        "strides": strides,
        "typestr": dtype.str,
        "data": (pointer, read_only),
        "version": _VERSION,
    }
    if not on_gpu:
        return np.asarray(SimpleNamespace(**{_HOST: checked}, owner=owner))
    if not dtype.isnative:
        raise fields.malformed("typestr", "little-endian on a GPU")
    if pointer % dtype.alignment:
        raise fields.malformed("data", f"aligned to {dtype.alignment} bytes on a GPU")
    if any(stride % dtype.alignment for stride in strides or ()):
        raise fields.malformed("strides", f"multiples of {dtype.alignment} on a GPU")
    # CuPy waits for the stream, and holds on to the exporter.
    exporter = SimpleNamespace(**{_CUDA: {**checked, "stream": stream}}, owner=owner)
    return _require_cupy().asarray(exporter)


def _points_to_gpu(pointer: int) -> bool:
    """A bare description names no device, so the driver is asked."""
    try:
        cupy = _require_cupy()
    except DeviceError:
        return False
    return bool(pointer) and cupy.cuda.runtime.pointerGetAttributes(pointer).type in _POINTER_CUDA


def _require_cupy() -> Any:
    if absence := why_no_gpu(0):
        raise DeviceError(f"The array is on a GPU, but {absence}.")
    import cupy

    return cupy


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


class _Fields:
    """Checked reading of one description. JSON has turned its tuples into lists."""

    def __init__(self, description: Mapping[str, Any], prefix: str = "") -> None:
        self._description, self._prefix = description, prefix

    def required(self, key: str) -> Any:
        if key not in self._description:
            raise InputError(f"The array's description lacks the key '{self._prefix}{key}'.")
        return self._description[key]

    def malformed(self, key: str, expected: str) -> InputError:
        found = reprlib.repr(self._description.get(key))
        return InputError(
            f"'{self._prefix}{key}' in the array's description is {found}; it must be {expected}."
        )

    def shape(self) -> tuple[int, ...]:
        shape = self._whole_numbers("shape")
        if min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) >= 2**58:
            raise self.malformed("shape", "sizes of at least 0, with a product below 2**58")
        return shape

    def strides(self, n_axes: int) -> tuple[int, ...] | None:
        if self._description.get("strides") is None:
            return None
        strides = self._whole_numbers("strides")
        if len(strides) != n_axes or any(abs(stride) >= 2**63 for stride in strides):
            raise self.malformed("strides", f"None, or a step in bytes for each of {n_axes} axes")
        return strides

    def dtype(self) -> np.dtype[Any]:
        typestr = self.required("typestr")
        if not (isinstance(typestr, str) and _TYPESTR.fullmatch(typestr)):
            raise self.malformed("typestr", "a type of number, such as '<f4' or '<i8'")
        return np.dtype(typestr)

    def data(self, size: int) -> tuple[int, bool]:
        match self.required("data"):
            case [pointer, bool(read_only)] if _is_whole(pointer) and 0 <= pointer < 2**63:
                if size and not pointer:
                    raise self.malformed("data", "a pointer other than 0, as the array has values")
                return int(pointer), read_only
        raise self.malformed("data", "a pointer and a read-only flag")

    def stream(self) -> int | None:
        stream = self._description.get("stream")
        if stream is not None and not (_is_whole(stream) and 0 < stream < 2**63):
            raise self.malformed("stream", "None, 1, 2 or the handle of a stream")
        return stream

    def on_buffer(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None
    ) -> DeviceArray:
        offset = self._description.get("offset", 0)
        try:
            return np.ndarray(shape, dtype, self._description["data"], offset, strides)
        except (TypeError, ValueError):
            raise self.malformed("data", "large enough for the shape and 'offset'") from None

    def _whole_numbers(self, key: str) -> tuple[int, ...]:
        numbers = self.required(key)
        fits = isinstance(numbers, list | tuple) and len(numbers) <= _MAX_AXES
        if not (fits and all(map(_is_whole, numbers))):
            raise self.malformed(key, f"a list of at most {_MAX_AXES} whole numbers")
        return tuple(map(int, numbers))
