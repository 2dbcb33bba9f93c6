"""The order in which a reduction visits an array of any strides."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sparkml_gpu.devices.base import DeviceArray


class Span(NamedTuple):
    """One or more axes that a single stride walks. Strides are in bytes."""

    size: int
    x_stride: int
    y_stride: int


@dataclass(frozen=True)
class Walk:
    """Outputs count in C order over `kept`, and places over `reduced`. Neither is empty."""

    kept: tuple[Span, ...]
    reduced: tuple[Span, ...]
    kept_axes: dict[int, int]  # the size of each, in the order of `kept`

    @property
    def n_outputs(self) -> int:
        return math.prod(span.size for span in self.kept)

    @property
    def n_places(self) -> int:
        return math.prod(span.size for span in self.reduced)

    @property
    def outputs_adjacent(self) -> bool:
        """Whether neighbours in memory go to different outputs, as when summing columns."""
        kept, reduced = self.kept[-1], self.reduced[-1]
        return kept.size > 1 and (reduced.size == 1 or _distance(kept) < _distance(reduced))

    def restore_axes(self, states: DeviceArray) -> DeviceArray:
        """(slots, n_outputs) as (slots, *kept axes in the array's own order)."""
        axes = list(self.kept_axes)
        shaped = states.reshape(len(states), *self.kept_axes.values())
        return shaped.transpose(0, *(1 + axes.index(axis) for axis in sorted(axes)))


def plan_walk(x: DeviceArray, y: DeviceArray, axes: tuple[int, ...], in_order: bool) -> Walk:
    """Follows x through memory. `in_order` keeps the order of reduced axes, to count places."""
    spans = [Span(*each) for each in zip(x.shape, x.strides, y.strides, strict=True)]
    by_memory = sorted(range(x.ndim), key=lambda axis: -_distance(spans[axis]))
    kept = [axis for axis in by_memory if axis not in axes]
    reduced = sorted(axes) if in_order else [axis for axis in by_memory if axis in axes]
    return Walk(
        _joined([spans[axis] for axis in kept], x.itemsize, y.itemsize),
        _joined([spans[axis] for axis in reduced], x.itemsize, y.itemsize),
        {axis: x.shape[axis] for axis in kept},
    )


def _distance(span: Span) -> float:
    return abs(span.x_stride or span.y_stride) or math.inf


def _joined(spans: list[Span], x_itemsize: int, y_itemsize: int) -> tuple[Span, ...]:
    joined: list[Span] = []
    for span in spans:
        if span.size == 1:
            continue
        if joined and joined[-1][1:] == (span.size * span.x_stride, span.size * span.y_stride):
            span = span._replace(size=span.size * joined.pop().size)
        joined.append(span)
    return tuple(joined) or (Span(1, x_itemsize, y_itemsize),)
