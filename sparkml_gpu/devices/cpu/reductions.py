"""Cuts an array into pieces that `kernels/reductions/lanes.cpp` can read."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.reduction_kernels import (
    IDENTITIES,
    PLACE_FOLDS,
    ReductionKernels,
    States,
    state_type,
)
from sparkml_gpu.devices.walks import Span, Walk

_MAX_LANES = 4096  # as in the source
_CACHED_VALUES = 1 << 18  # a piece that is copied, or read by several folds, stays in the cache
_STREAMED_VALUES = 1 << 22  # any other only has to outweigh the cost of a call
_PIECES_PER_THREAD = 64  # in one call, unless they are copies
_INTERLEAVED_OUTPUTS = 4
_SHORT_RUN = 96  # fewer values an output do not pay for setting up lanes
_NARROW_RUN = 16  # a run that would fill fewer lanes is copied
_STACKED_LANES = 256  # wider lines make the prefetcher change streams too seldom
_STEPS_PER_LANE = 8  # at least, or merging the lanes costs more than filling them

# These only compare values, so float32 stays float32.
_COMPARING = frozenset({"min", "max", "abs_min", "abs_max"})


class _Range(NamedTuple):
    """Consecutive outputs or places that are a box in their spans."""

    start: int
    size: int
    box: tuple[slice, ...]


class _Piece(NamedTuple):
    outputs: _Range
    places: _Range
    tables: tuple[HostArray, HostArray, int, int, bool]  # `Tables` in the source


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
        x = np.require(x, np.float64, ["C", "A"])
        partner = x if y is None else np.require(y, np.float64, ["C", "A"])
        core.fold_segments(fold.encode(), x, partner, offsets, states, self.device.threads)
        return states

    def add_sparse_products(
        self, offsets: HostArray, indices: HostArray, values: HostArray, sums: HostArray
    ) -> None:
        core.add_sparse_products(offsets, indices, values, sums)

    def _readable(self, array: HostArray, work_type: np.dtype[Any]) -> HostArray:
        return array  # converted a piece at a time

    def _fold_walk(
        self, folds: Sequence[str], x: HostArray, y: HostArray, walk: Walk, work_type: np.dtype[Any]
    ) -> States:
        def new_states(n_outputs: int) -> tuple[HostArray, ...]:
            return tuple(
                np.empty((len(IDENTITIES[fold]), n_outputs), _held_as(fold, work_type))
                for fold in folds
            )

        names, states = tuple(fold.encode() for fold in folds), new_states(walk.n_outputs)
        for batch in _Pieces(x, y, walk, work_type, len(folds)).batches(self.device.threads):
            # A piece with an output's first places writes its state. Later ones are merged in.
            later = [piece for piece in batch if piece.places.start]
            sizes = [piece.outputs.size for piece in later]
            parts = new_states(sum(sizes))
            tables = [piece.tables for piece in later]
            targets = [(parts, start) for start in itertools.accumulate([0, *sizes])][:-1]
            for piece in batch:
                if not piece.places.start:
                    tables.append(piece.tables)
                    targets.append((states, piece.outputs.start))
            core.fold_pieces(names, tuple(tables), tuple(targets), self.device.threads)
            if later:
                _merge_later(later, zip(folds, states, parts, strict=True))
        return dict(zip(folds, states, strict=True))


def _merge_later(pieces: list[_Piece], folds: Iterable[tuple[str, HostArray, HostArray]]) -> None:
    """Each fold comes with the states of all outputs, and those of the pieces end to end."""
    outputs = [piece.outputs for piece in pieces]
    owners = np.concatenate([np.arange(some.start, some.start + some.size) for some in outputs])
    for fold, states, parts in folds:
        if fold in PLACE_FOLDS:
            starts = np.array([piece.places.start for piece in pieces], parts.dtype)
            parts[1] += starts.repeat([some.size for some in outputs])
        merge_states(fold, states, parts, owners)


def merge_states(
    fold: str, states: HostArray, parts: HostArray, outputs: HostArray | None = None
) -> None:
    """Merges `parts[:, i]` into `states[:, outputs[i]]`; by default, into `states[:, i]`."""
    outputs = np.arange(parts.shape[1]) if outputs is None else outputs.astype(np.int64, copy=False)
    parts = parts.astype(states.dtype, casting="safe", copy=False)
    core.merge_states(fold.encode(), np.require(parts, None, "A"), outputs, states)


class _Pieces:
    """A piece is some outputs by some places. It is copied only if lanes cannot read it."""

    def __init__(
        self, x: HostArray, y: HostArray, walk: Walk, work_type: np.dtype[Any], n_folds: int
    ) -> None:
        shape, x_strides, y_strides = zip(*walk.kept, *walk.reduced, strict=True)
        self._arrays = [as_strided(x, shape, x_strides)]
        if y is not x:
            self._arrays.append(as_strided(y, shape, y_strides))
        self._type = work_type
        self._n_kept = len(walk.kept)
        self._across = walk.outputs_adjacent
        self._short = not self._across and walk.n_places < _SHORT_RUN

        inner = walk.kept[-1] if self._across else walk.reduced[-1]
        in_place = (
            len(shape) <= 3
            and x.dtype == y.dtype == work_type
            and inner.x_stride == inner.y_stride == x.itemsize
        )
        self._per_thread = _PIECES_PER_THREAD if in_place else 1
        nearer = abs(walk.kept[-1].x_stride) < abs(walk.reduced[0].x_stride)
        interleaved = nearer and walk.n_outputs > 1 and not self._across
        streamed = in_place and (self._short or (n_folds == 1 and not interleaved))
        n_values = _STREAMED_VALUES if streamed else _CACHED_VALUES
        n_across = min(inner.size, _MAX_LANES) if self._across else 1
        if interleaved:  # a piece has several outputs, which share lines and pages of memory
            n_across = min(walk.kept[-1].size, _INTERLEAVED_OUTPUTS)
            n_values *= n_across if in_place and n_folds == 1 and not streamed else 1
        n_places = min(walk.n_places, n_values // n_across)
        self._places = _ranges(walk.reduced, n_places)
        self._outputs = _ranges(walk.kept, n_values // n_places)

    def batches(self, threads: int) -> Iterator[list[_Piece]]:
        pieces = self._pieces()
        while batch := list(itertools.islice(pieces, threads * self._per_thread)):
            yield batch

    def _pieces(self) -> Iterator[_Piece]:
        for outputs, places in itertools.product(self._outputs, self._places):
            boxes = (array[outputs.box + places.box] for array in self._arrays)
            tables = [self._as_tables(box, outputs.size, places.size) for box in boxes]
            stack, run = 1 if self._short else _stack(tables), tables[0].shape[3]
            layout = stack, 1 if self._across else run, self._short
            yield _Piece(outputs, places, (tables[0], tables[-1], *layout))

    def _as_tables(self, box: HostArray, n_outputs: int, n_places: int) -> HostArray:
        run = box.shape[-1]
        if self._across:
            last, width = self._n_kept - 1, box.shape[self._n_kept - 1]
            order = (*range(last), *range(last + 1, box.ndim), last)
            tables = box.transpose(order).reshape(n_outputs // width, 1, n_places, width)
        elif self._short:
            tables = box.reshape(n_outputs, 1, n_places, 1)
        elif _NARROW_RUN <= run <= min(_MAX_LANES, n_places // _STEPS_PER_LANE):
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
    return work_type if fold in _COMPARING else state_type(work_type)
