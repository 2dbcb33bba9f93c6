"""The metrics of MLlib's Summarizer, for a whole column or for groups of its rows.

A summary is one row of doubles: the count, Σw and Σw², and then the "summary" state of each column.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_gpu.arrays.columns import read_matrix, write_lists
from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix, offsets_from_lengths
from sparkml_gpu.arrays.writing import VECTOR, to_arrow
from sparkml_gpu.devices.base import HostArray, stable_order
from sparkml_gpu.devices.cpu.reductions import merge_states
from sparkml_gpu.devices.reduction_kernels import IDENTITIES, ReductionKernels, empty_states
from sparkml_gpu.devices.selection import Trials
from sparkml_gpu.errors import InputError
from sparkml_gpu.reductions.ops import centred_squares
from sparkml_gpu.reductions.partials import (
    BLOCK_VALUES,
    Aggregation,
    Batches,
    Partial,
    joined,
    same_width,
)
from sparkml_gpu.reductions.trials import summary_trial

METRICS = (
    *("count", "sum", "mean", "variance", "std"),
    *("numNonZeros", "min", "max", "normL1", "normL2"),
)

_TOTALS = 3
_SLOTS = len(IDENTITIES["summary"])
_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class Summarizing(Aggregation):
    """Batches have the columns "rows", then "weight" if there is one, then any keys."""

    weight_name: str | None = None

    def trials(self) -> Trials:
        return summary_trial

    def partials(
        self, kernels: ReductionKernels, batches: Batches, partition: int
    ) -> Iterator[Partial]:
        for batch in joined(batches, kernels.block_values):
            matrix, weights = self._read(batch)
            yield {"summary": _summarize(kernels, matrix, weights, np.array([0, len(weights)]))}

    def merge(self, held: Partial, other: Partial) -> None:
        same_width(self.name, _width(held["summary"]), _width(other["summary"]))
        both = np.concatenate([held["summary"], other["summary"]])
        held["summary"] = _merged(both, np.zeros(2, np.int64), 1)

    def by_group(self, kernels: ReductionKernels, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Keys and a "summary". A key comes again only if a task has too many groups to hold."""
        held = None
        for fresh in self._batch_summaries(kernels, batches):
            held = fresh if held is None else self._regrouped(held, fresh)
            if held.nbytes > 8 * BLOCK_VALUES:
                yield held
                held = None
        if held is not None:
            yield held

    def finish_groups(self, metrics: Sequence[str], batches: Batches) -> Iterator[pa.RecordBatch]:
        """From keys and the list of each group's summaries, to keys and metrics."""
        for batch in filter(len, batches):
            lengths = pc.list_value_length(batch["summary"]).to_numpy()
            groups = np.repeat(np.arange(len(batch)), lengths)
            summaries = _merged(self._summaries(batch["summary"].flatten()), groups, len(batch))
            values = metric_values(summaries)
            results = {
                name: to_arrow(values[name], None if name == "count" else VECTOR)
                for name in metrics
            }
            yield _beside(_keys(batch), results)

    def _read(self, batch: pa.RecordBatch) -> tuple[Matrix, HostArray]:
        matrix = read_matrix(batch["rows"], self.name)
        same_width(self.name, None, matrix.n_columns)
        if self.weight_name is None:
            return matrix, np.ones(len(batch))
        weights = batch["weight"].to_numpy()
        if not (valid := (weights > 0) & (weights < np.inf)).all():
            raise InputError(
                f"Column '{self.weight_name}' has the weight {weights[~valid][0]}. Weights must "
                "be finite and at least 0."
            )
        return matrix, weights

    def _batch_summaries(
        self, kernels: ReductionKernels, batches: Batches
    ) -> Iterator[pa.RecordBatch]:
        for batch in joined(batches, max(kernels.block_values, BLOCK_VALUES // 4)):
            matrix, weights = self._read(batch)
            keys = batch.select(range(1 + (self.weight_name is not None), batch.num_columns))
            groups, firsts = _number_groups(keys)
            order, starts = stable_order(groups), offsets_from_lengths(np.bincount(groups))
            step = max(1, BLOCK_VALUES // (_SLOTS * matrix.n_columns))
            for top in range(0, len(firsts), step):
                offsets = starts[top : top + step + 1]
                rows = order[offsets[0] : offsets[-1]]
                some = _summarize(kernels, matrix.take(rows), weights[rows], offsets - offsets[0])
                yield _beside(keys.take(firsts[top : top + step]), {"summary": write_lists(some)})

    def _regrouped(self, *batches: pa.RecordBatch) -> pa.RecordBatch:
        both = next(joined(batches, sys.maxsize))
        keys = _keys(both)
        groups, firsts = _number_groups(keys)
        summaries = _merged(self._summaries(both["summary"]), groups, len(firsts))
        return _beside(keys.take(firsts), {"summary": write_lists(summaries)})

    def _summaries(self, lists: pa.Array) -> HostArray:
        widths = (pc.list_value_length(lists).to_numpy() - _TOTALS) // _SLOTS
        same_width(self.name, int(widths.min()), int(widths.max()))
        summaries: HostArray = lists.flatten().to_numpy().reshape(len(lists), -1)
        return summaries


def metric_values(summaries: HostArray) -> dict[str, HostArray]:
    """Every metric, with a row for each summary."""
    count, weight, square_weight = summaries[:, :_TOTALS].T[..., None]
    states = _states(summaries).reshape(_SLOTS, len(summaries), -1)
    _, origin, gaps, _, total, absolute, squares, nonzero, low, high = states
    divisor = np.where(count > 1, weight - square_weight / weight, 0)
    with np.errstate(all="ignore"):
        variance = np.where(divisor > 0, centred_squares(np, states) / divisor, 0)
        mean = np.where(np.isfinite(total), origin + gaps / weight, total / weight)
    return {
        "count": count[:, 0].astype(np.int64),
        "sum": total,
        "mean": mean,
        "variance": variance,
        "std": np.sqrt(variance),
        "numNonZeros": nonzero,
        "min": np.minimum(low, sys.float_info.max),  # where all are NaN, as in MLlib
        "max": np.maximum(high, -sys.float_info.max),
        "normL1": absolute,
        "normL2": np.sqrt(squares),
    }


def _summarize(
    kernels: ReductionKernels, matrix: Matrix, weights: HostArray, offsets: HostArray
) -> HostArray:
    """A summary for each group of rows, which lies between two offsets."""
    device, width, counts = kernels.device, matrix.n_columns, np.diff(offsets)
    totals = np.stack([counts, *np.add.reduceat([weights, weights**2], offsets[:-1], axis=1)], 1)
    if isinstance(matrix, DenseMatrix) and len(counts) == 1:
        x = device.to_device(matrix.values)
        y = kernels.xp.broadcast_to(device.to_device(weights[:, None]), x.shape)
        return _joined(
            totals, device.to_host(kernels.fold(["summary"], x, y, (0,), _FLOAT64)["summary"])
        )

    rows = matrix.to_sparse()
    lengths = np.diff(rows.offsets)
    cells = np.repeat(np.arange(len(counts)) * width, np.diff(rows.offsets[offsets])) + rows.indices
    order, n_stored = stable_order(cells), np.bincount(cells, minlength=len(counts) * width)
    segments = (rows.values[order], weights.repeat(lengths)[order], offsets_from_lengths(n_stored))
    states = device.to_host(kernels.fold_segments("summary", *map(device.to_device, segments)))
    # Going by weight alone, rounding would make up zeros in a column that has none.
    with_zeros = np.flatnonzero(n_stored < counts.repeat(width))
    zeros = np.zeros((_SLOTS, len(with_zeros)))
    zeros[0] = np.maximum(totals[with_zeros // width, 1] - states[0, with_zeros], 0)
    merge_states("summary", states, zeros, with_zeros)
    return _joined(totals, states)


def _merged(summaries: HostArray, groups: HostArray, n_groups: int) -> HostArray:
    width = _width(summaries)
    states = empty_states("summary", (n_groups * width,), _FLOAT64)
    cells = (groups[:, None] * width + np.arange(width)).ravel()
    merge_states("summary", states, _states(summaries), cells)
    totals = [np.bincount(groups, each, n_groups) for each in summaries[:, :_TOTALS].T]
    return _joined(np.stack(totals, 1), states)


def _keys(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select([at for at, name in enumerate(batch.schema.names) if name != "summary"])


def _beside(keys: pa.RecordBatch, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    fields = [*keys.schema, *(pa.field(name, column.type) for name, column in columns.items())]
    return pa.record_batch([*keys.columns, *columns.values()], schema=pa.schema(fields))


def _number_groups(keys: pa.RecordBatch) -> tuple[HostArray, HostArray]:
    """The group of each row, and the first row of each group."""
    groups = firsts = np.zeros(len(keys), np.int64)
    for key in keys.columns:
        codes = key.dictionary_encode("encode").indices.to_numpy()
        _, firsts, groups = np.unique(groups * len(keys) + codes, True, True)
    return groups, firsts


def _width(summaries: HostArray) -> int:
    return int(summaries.shape[1] - _TOTALS) // _SLOTS


def _states(summaries: HostArray) -> HostArray:
    """(slots, summaries * columns)."""
    return summaries[:, _TOTALS:].reshape(-1, _SLOTS).T


def _joined(totals: HostArray, states: HostArray) -> HostArray:
    return np.concatenate([totals, states.T.reshape(len(totals), -1)], axis=1)
