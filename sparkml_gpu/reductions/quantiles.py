"""Quantiles of every column in one pass, exact or within a stated error of rank.

A sketch keeps some of each column's values, in order. A kept value's weight is the number of
values that it stands for: itself, and dropped ones below it. So adding up weights never overstates
a rank, and understates it by at most the column's `slack`. Each thinning spends only a share of
the slack that the error still allows, so the bound holds however sketches are merged.
"""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sparkml_gpu.arrays.matrices import (
    DenseMatrix,
    Matrix,
    concatenated_ranges,
    narrowest,
    offsets_from_lengths,
)
from sparkml_gpu.devices.base import HostArray, stable_order
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.reductions.partials import (
    BLOCK_VALUES,
    Batches,
    Keyed,
    Partial,
    column_groups,
    matrices,
    same_width,
)

_SPENT_SHARE = 0.25

# A sketch has "values" and "weights", column after column. For each column it has "lengths" of
# those, "slack", and the absent "zeros" of sparse rows, which are counted exactly.
_BY_COLUMN = ("lengths", "slack", "zeros")


@dataclass(frozen=True)
class Quantiles:
    name: str
    probabilities: tuple[float, ...]
    relative_error: float

    def sketch(self, kernels: ReductionKernels, batches: Batches, partition: int) -> Keyed:
        """One sketch for each group of columns."""
        blocks = matrices(batches, self.name, BLOCK_VALUES)
        whole = self._merged(self._of_block(kernels, block) for block in blocks)
        if whole is None:
            return
        offsets = offsets_from_lengths(whole["lengths"])
        for key, columns in enumerate(column_groups(len(whole["lengths"]))):
            entries = slice(offsets[columns.start], offsets[columns.stop])
            part = {name: whole[name][columns] for name in _BY_COLUMN}
            part |= {name: whole[name][entries] for name in ("values", "weights")}
            yield key, part | {"width": whole["width"]}

    def answer(self, kernels: ReductionKernels, sketches: Keyed) -> Keyed:
        """For each group of columns, "quantiles" of shape (probabilities, columns)."""
        for key, group in itertools.groupby(sketches, operator.itemgetter(0)):
            sketch = self._merged(sketch for _, sketch in group)
            assert sketch is not None
            yield key, {"quantiles": self._quantiles(sketch)}

    def _of_block(self, kernels: ReductionKernels, matrix: Matrix) -> Partial:
        width, nothing = matrix.n_columns, np.zeros(matrix.n_columns, np.int64)
        sketch = {"width": np.array([width]), "slack": nothing, "zeros": nothing}
        if isinstance(matrix, DenseMatrix):
            device, xp = kernels.device, kernels.xp
            # Floats sort in half the time of doubles, but CuPy would flush their subnormals.
            values = narrowest(matrix.values) if device.name == "cpu" else matrix.values
            ascending = device.to_device(values).T.copy()
            ascending.sort(axis=1)  # NaN comes last
            counts = matrix.n_rows - device.to_host(xp.isnan(ascending).sum(axis=1))
            steps = self._steps(counts, nothing)
            lengths = np.where(counts > 0, 1 - (1 - counts) // steps, 0)
            columns, turns = np.arange(width).repeat(lengths), concatenated_ranges(nothing, lengths)
            places = np.minimum(turns * steps[columns], counts[columns] - 1)
            kept = ascending.take(device.to_device(columns * matrix.n_rows + places))
            return sketch | {
                "values": device.to_host(kept).astype(np.float64, copy=False),
                "weights": np.where(turns > 0, np.diff(places, prepend=0), 1),
                "lengths": lengths,
                "slack": steps - 1,
            }
        known = ~np.isnan(matrix.values)
        sketch["zeros"] = matrix.n_rows - np.bincount(matrix.indices, minlength=width)
        entries = (matrix.indices[known], matrix.values[known], np.ones(known.sum(), np.int64))
        return self._thinned(sketch | _sorted(*entries, width))

    def _merged(self, sketches: Iterable[Partial]) -> Partial | None:
        """Merges whenever the newcomers outweigh what is held, so a value is sorted few times."""
        held: list[Partial] = []
        n_new = 0
        for sketch in sketches:
            held.append(sketch)
            same_width(self.name, int(held[0]["width"][0]), int(sketch["width"][0]))
            n_new += len(sketch["values"]) + len(sketch["lengths"])
            if len(held) > 1 and n_new > max(BLOCK_VALUES, len(held[0]["values"])):
                held, n_new = [self._thinned(_union(held))], 0
        if len(held) > 1:
            held = [self._thinned(_union(held))]
        return held[0] if held else None

    def _steps(self, counts: HostArray, slack: HostArray) -> HostArray:
        """Keeping a value every `step` ranks adds step - 1 to the slack."""
        steps: HostArray = 1 + (_SPENT_SHARE * (self.relative_error * counts - slack)).astype(int)
        return steps

    def _thinned(self, sketch: Partial) -> Partial:
        """Keeps each column's ends, and the first value to reach each step."""
        cumulative, before, counts = _cumulative(sketch)
        steps, columns = self._steps(counts, sketch["slack"]), _columns(sketch)
        ranks, step = cumulative[1:] - before[columns], steps[columns]
        reaches = (ranks - 1) // step > (ranks - sketch["weights"] - 1) // step
        kept = reaches | (ranks == counts[columns])
        return sketch | {
            "values": sketch["values"][kept],
            "weights": np.diff(cumulative[1:][kept], prepend=0),
            "lengths": np.bincount(columns[kept], minlength=len(counts)),
            "slack": sketch["slack"] + steps - 1,
        }

    def _quantiles(self, sketch: Partial) -> HostArray:
        has_zeros = sketch["zeros"] > 0
        if has_zeros.any():
            zeros = {"values": np.zeros(has_zeros.sum()), "weights": sketch["zeros"][has_zeros]}
            sketch = _union([sketch, sketch | zeros | {"lengths": has_zeros.astype(np.int64)}])
        cumulative, before, counts = _cumulative(sketch)
        ranks = np.maximum(np.ceil(np.outer(self.probabilities, counts)).astype(np.int64), 1)
        entries = cumulative.searchsorted(before + ranks) - 1
        return np.where(counts > 0, np.append(sketch["values"], np.nan)[entries], np.nan)


def _columns(sketch: Partial) -> HostArray:
    return np.arange(len(sketch["lengths"])).repeat(sketch["lengths"])


def _cumulative(sketch: Partial) -> tuple[HostArray, HostArray, HostArray]:
    """The running weight through all columns, from 0; its value before each; and their weights."""
    cumulative = offsets_from_lengths(sketch["weights"])
    edges = cumulative[offsets_from_lengths(sketch["lengths"])]
    return cumulative, edges[:-1], np.diff(edges)


def _union(sketches: list[Partial]) -> Partial:
    columns = np.concatenate([_columns(sketch) for sketch in sketches])
    values, weights = (
        np.concatenate([s[name] for s in sketches]) for name in ("values", "weights")
    )
    sums = {name: np.sum([sketch[name] for sketch in sketches], axis=0) for name in _BY_COLUMN}
    return sketches[0] | sums | _sorted(columns, values, weights, len(sums["lengths"]))


def _sorted(columns: HostArray, values: HostArray, weights: HostArray, width: int) -> Partial:
    order = values.argsort()
    order = order[stable_order(columns[order])]
    lengths = np.bincount(columns, minlength=width)
    return {"values": values[order], "weights": weights[order], "lengths": lengths}
