"""Cuts an array into pieces that the skeletons can read, and shares them among threads."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.lib.stride_tricks import as_strided

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.reductions import skeletons
from sparkml_gpu.devices.cpu.reductions.folds import COMPARING
from sparkml_gpu.devices.cpu.reductions.states import MAX_LANES
from sparkml_gpu.devices.reduction_kernels import (
    IDENTITIES,
    PLACE_FOLDS,
    ReductionKernels,
    States,
    empty_states,
    state_type,
)
from sparkml_gpu.devices.walks import Span, Walk

_CACHED_VALUES = 1 << 18  # a piece that is copied, or read by several folds, stays in the cache
_STREAMED_VALUES = 1 << 22  # any other only has to outweigh the cost of a call
_SHORT_RUN = 96  # fewer values an output do not pay for setting up lanes
_NARROW_RUN = 16  # a run that would fill fewer lanes is copied
_STACKED_LANES = 256  # wider lines make the prefetcher change streams too seldom
_STEPS_PER_LANE = 8  # at least, or merging the lanes costs more than filling them


class _Range(NamedTuple):
    """Consecutive outputs or places that are a box in their spans."""

    start: int
    size: int
    box: tuple[slice, ...]


class CpuReductionKernels(ReductionKernels):
    device: CpuDevice
    xp = np
    block_values = 0

    def __init__(self, device: CpuDevice) -> None:
        self.device = device

    def fold_segments(
        self, fold: str, x: HostArray, y: HostArray | None, offsets: HostArray
    ) -> HostArray:
        states = np.empty((len(IDENTITIES[fold]), len(offsets) - 1))
        run = _compiled(skeletons.fold_segments, fold, states.dtype)
        x = np.ascontiguousarray(x, np.float64)
        partner = x if y is None else np.ascontiguousarray(y, np.float64)

        def work(_: int, start: int, stop: int) -> None:
            run(x, partner, offsets[start : stop + 1], states[:, start:stop])

        self.device.spread(
            len(offsets) - 1, work, 1 + _CACHED_VALUES * len(offsets) // (x.size + 1)
        )
        return states

    def add_sparse_products(
        self, offsets: HostArray, indices: HostArray, values: HostArray, sums: HostArray
    ) -> None:
        skeletons.add_sparse_products(offsets, indices, values, sums)

    def _readable(self, array: HostArray, work_type: np.dtype[Any]) -> HostArray:
        return array  # converted a piece at a time

    def _fold_walk(
        self, folds: Sequence[str], x: HostArray, y: HostArray, walk: Walk, work_type: np.dtype[Any]
    ) -> States:
        pieces = _Pieces(folds, x, y, walk, work_type)
        outputs, places = pieces.outputs, pieces.places
        shares: dict[int, States] = {}  # by first range of places

        def new_states() -> States:
            return {
                fold: np.empty((len(IDENTITIES[fold]), walk.n_outputs), _held_as(fold, work_type))
                for fold in folds
            }

        def fold_outputs(_: int, start: int, stop: int) -> None:
            pieces.fold(outputs[start:stop], places, shares[0])

        def fold_places(_: int, start: int, stop: int) -> None:
            shares[start] = new_states()
            pieces.fold(outputs, places[start:stop], shares[start])

        if len(outputs) >= min(self.device.threads, len(places)):
            shares[0] = new_states()
            self.device.spread(len(outputs), fold_outputs)
        else:
            self.device.spread(len(places), fold_places)
        for start, fold in itertools.product(sorted(shares)[1:], folds):
            merge_states(fold, shares[0][fold], shares[start][fold])
        return shares[0]


def merge_states(
    fold: str, states: HostArray, parts: HostArray, outputs: HostArray | None = None
) -> None:
    """Merges `parts[:, i]` into `states[:, outputs[i]]`; by default, into `states[:, i]`."""
    outputs = np.arange(parts.shape[1]) if outputs is None else outputs.astype(np.int64, copy=False)
    parts = parts.astype(states.dtype, casting="safe", copy=False)
    _compiled(skeletons.merge_into, fold, states.dtype)(parts, outputs, states)


class _Pieces:
    """A piece is some outputs by some places. It is copied only if lanes cannot read it."""

    def __init__(
        self, folds: Sequence[str], x: HostArray, y: HostArray, walk: Walk, work_type: np.dtype[Any]
    ) -> None:
        shape, x_strides, y_strides = zip(*walk.kept, *walk.reduced, strict=True)
        self._arrays = [as_strided(x, shape, x_strides)]
        if y is not x:
            self._arrays.append(as_strided(y, shape, y_strides))
        self._type = work_type
        self._n_kept = len(walk.kept)
        self._across = walk.outputs_adjacent
        self._short = not self._across and walk.n_places < _SHORT_RUN
        self._runs = {fold: _compiled(skeletons.fold_lanes, fold, work_type) for fold in folds}

        inner = walk.kept[-1] if self._across else walk.reduced[-1]
        in_place = (
            len(shape) <= 3
            and x.dtype == y.dtype == work_type
            and inner.x_stride == inner.y_stride == x.itemsize
        )
        streamed = in_place and len(folds) == 1 and not self._short
        n_values = _STREAMED_VALUES if streamed else _CACHED_VALUES
        n_across = min(inner.size, MAX_LANES) if self._across else 1
        n_places = min(walk.n_places, n_values // n_across)
        self.places = _ranges(walk.reduced, n_places)
        self.outputs = _ranges(walk.kept, n_values // n_places)

    def fold(self, outputs: list[_Range], places: list[_Range], states: States) -> None:
        """Overwrites the states of `outputs`."""
        for some, part in itertools.product(outputs, places):
            boxes = (array[some.box + part.box] for array in self._arrays)
            tables = [self._as_tables(box, some.size, part.size) for box in boxes]
            stack, run = _stack(tables), 1 if self._across or self._short else tables[0].shape[3]
            for fold, fold_lanes in self._runs.items():
                held = states[fold][:, some.start : some.start + some.size]
                fresh = held if part is places[0] else np.empty_like(held)
                fold_lanes(tables[0], tables[-1], stack, run, fresh)
                if fold in PLACE_FOLDS and part.start:
                    fresh[1] += part.start
                if fresh is not held:
                    merge_states(fold, held, fresh)

    def _as_tables(self, box: HostArray, n_outputs: int, n_places: int) -> HostArray:
        run = box.shape[-1]
        if self._across:
            last, width = self._n_kept - 1, box.shape[self._n_kept - 1]
            order = (*range(last), *range(last + 1, box.ndim), last)
            tables = box.transpose(order).reshape(n_outputs // width, 1, n_places, width)
        elif self._short:
            rows = np.require(box, self._type, ["C", "A"]).reshape(n_outputs, n_places)
            rows.flags.writeable = False  # one signature
            tables = np.empty((1, 1, n_places, n_outputs), self._type)
            skeletons.transpose(rows, tables[0, 0])
        elif _NARROW_RUN <= run <= min(MAX_LANES, n_places // _STEPS_PER_LANE):
            tables = box.reshape(n_outputs, 1, -1, run)
        else:
            tables = box.reshape(n_outputs, -1, run if run >= _SHORT_RUN else n_places, 1)
        inner_stride = tables.strides[3 if tables.shape[3] > 1 else 2]
        if inner_stride == tables.itemsize and tables.dtype == self._type and tables.flags.aligned:
            return tables
        return tables.astype(self._type, order="C")


def _stack(tables: list[HostArray]) -> int:
    _, n_pages, n_rows, width = tables[0].shape
    if any(each.strides[2] != width * each.itemsize for each in tables):
        return 1
    most = min(_STACKED_LANES // width, n_rows // 4, n_pages * n_rows // _STEPS_PER_LANE)
    return 1 << max(most.bit_length() - 1, 0)


def _ranges(spans: tuple[Span, ...], most: int) -> list[_Range]:
    """Cuts the spans, in C order, into boxes of at most `most` items."""
    cuts = []
    for span in reversed(spans):
        length = max(1, min(span.size, most))
        cuts.append([slice(at, min(at + length, span.size)) for at in range(0, span.size, length)])
        most //= span.size
    ranges, start = [], 0
    for box in itertools.product(*reversed(cuts)):
        ranges.append(_Range(start, math.prod(cut.stop - cut.start for cut in box), box))
        start += ranges[-1].size
    return ranges


def _held_as(fold: str, work_type: np.dtype[Any]) -> np.dtype[Any]:
    return work_type if fold in COMPARING - PLACE_FOLDS else state_type(work_type)


@functools.cache
def _compiled(skeleton: Any, fold: str, work_type: np.dtype[Any]) -> Callable[..., None]:
    """A skeleton with its fold. One signature serves all layouts, and a call checks no type."""
    identity = list(empty_states(fold, (), state_type(work_type)))
    if fold in COMPARING:
        identity[0] = work_type.type(identity[0])
    if fold in PLACE_FOLDS:  # places within a piece are small
        identity[1] = np.int64(0) if skeleton is skeletons.merge_into else np.int32(0)

    def array(dtype: Any, rank: int) -> Any:
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "A")

    tables, flat, whole = array(work_type, 4), array(work_type, 1), numba.int64
    states = array(_held_as(fold, work_type), 2)
    between = {
        skeletons.fold_lanes: (tables, tables, whole, whole),
        skeletons.fold_segments: (flat, flat, array(np.int64, 1)),
        skeletons.merge_into: (states, array(np.int64, 1)),
    }[skeleton]
    signature = (numba.types.literal(fold), numba.typeof(tuple(identity)), *between, states)
    return functools.partial(skeleton.compile(signature), fold, tuple(identity))
