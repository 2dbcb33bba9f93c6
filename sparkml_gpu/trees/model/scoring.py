"""Margins, probabilities and classes from a model."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import wrong_size
from sparkml_gpu.arrays.matrices import Matrix, merged, offsets_from_lengths
from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import MASK_SHIFT, MISSING_LEFT, ON_SET, ORIGIN, Forest, RawRows
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.training.features import OFFSET_FIELD, read_offsets, text_field, to_device
from sparkml_gpu.trees.model.ensemble import Ensemble, Tree


class Scorer:
    """A model on a device."""

    def __init__(self, model: Ensemble, device: Device) -> None:
        self.model, self.device = model, device
        self.kernels = TreeKernels.on(device)
        self.forest = Forest(*map(device.to_device, lay_out(model)))
        self._by_tree: dict[str, Forest] = {}

    def upload(self, matrix: Matrix, members: HostArray | None = None) -> RawRows:
        return to_device(self.device, self._checked(matrix), members)

    def blocks(
        self, batches: Iterable[pa.RecordBatch], offset: str | None = None
    ) -> Iterator[RawRows]:
        """All rows in order, in blocks that suit the device. `offset` is that column's name."""
        features = self.model.features
        members: list[HostArray] = []  # of the batches that make the next block
        offsets: list[HostArray] = []

        def matrices(pairs: Iterable[tuple[pa.RecordBatch, Matrix]]) -> Iterator[Matrix]:
            for batch, matrix in pairs:
                words = features.read_members({i: batch[text_field(i)] for i in features.sets})
                members.extend([] if words is None else [words])
                offsets.extend([read_offsets(batch[OFFSET_FIELD], offset)] if offset else [])
                yield self._checked(matrix)

        # Merged with sparse rows, dense ones would lose zeros that imported trees tell from absent.
        read = ((batch, self._read(batch)) for batch in filter(len, batches))
        for _, alike in groupby(read, lambda pair: type(pair[1])):
            for matrix in merged(matrices(alike), self.kernels.block_values):
                rows = self.upload(matrix, np.concatenate(members) if members else None)
                yield rows._replace(margin_offsets=np.concatenate(offsets) if offsets else None)
                members.clear()
                offsets.clear()

    def margins(self, rows: RawRows) -> HostArray:
        """float64, (rows, outputs)."""
        margins = self.device.to_host(self.kernels.score(self.forest, rows, self.model.base))
        return margins if rows.margin_offsets is None else margins + rows.margin_offsets[:, None]

    def stream(self, batches: Iterable[pa.RecordBatch]) -> Iterator[HostArray]:
        """The margins of each block, without any offset."""
        return map(self.margins, self.blocks(batches))

    def by_tree(self, rows: RawRows, what: str) -> HostArray:
        """float64, (rows, trees): each tree's "leaf" number, "impurity" or "addend"."""
        trees = self.model.trees
        if what not in self._by_tree:
            readers: dict[str, Callable[[Tree], HostArray]] = {
                "leaf": Tree.leaf_numbers,
                "impurity": attrgetter("impurities"),
                "addend": lambda tree: self.model.addends(tree)[:, 0],
            }
            read = readers[what]
            self._by_tree[what] = self.forest._replace(
                values=self.device.to_device(np.concatenate(list(map(read, trees)))[:, None] * 1.0),
                outputs=self.device.to_device(np.arange(len(trees), dtype=np.int32)),
            )
        found = self.kernels.score(self._by_tree[what], rows, np.zeros(len(trees)))
        return self.device.to_host(found)

    def _read(self, batch: pa.RecordBatch) -> Matrix:
        return self.model.features.read_rows(batch)

    def _checked(self, matrix: Matrix) -> Matrix:
        features = self.model.features
        if matrix.n_columns != features.count:
            raise wrong_size(features.column, matrix.n_columns, features.count)
        features.require_readable(matrix)
        return matrix


def predicted_numbers(model: Ensemble, margins: HostArray) -> HostArray:
    return _exp(margins) if model.objective.log_link else margins


def raw_predictions(model: Ensemble, margins: HostArray) -> HostArray:
    """A classifier's score for each class. Two classes have (-margin, margin), as in MLlib."""
    return np.hstack([-margins, margins]) if model.objective.log_odds else margins


def probabilities(model: Ensemble, margins: HostArray) -> HostArray:
    chances = _of_the_trees(model, margins)
    return model.calibration.apply(chances) if model.calibration else chances


def _of_the_trees(model: Ensemble, margins: HostArray) -> HostArray:
    if model.holds_class_weights:
        totals = _row_sums(margins)
        even = np.full_like(margins, 1 / model.n_classes)  # where no row was drawn for any tree
        return np.asarray(np.divide(margins, totals, out=even, where=totals > 0))
    if unit := model.objective.log_odds:
        log_odds = unit * margins
        return np.asarray(1 / (1 + _exp(np.hstack([log_odds, -log_odds]))))
    chances = _exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(chances / _row_sums(chances))


def _exp(powers: HostArray) -> HostArray:
    """With the same bits on every processor, and in the JVM."""
    found = np.array(powers, np.float64, order="C")
    core.exponentials(found.reshape(-1))
    return found


def _row_sums(numbers: HostArray) -> HostArray:
    """From left to right, as in the JVM; `sum` has an order of its own."""
    return np.asarray(numbers.cumsum(axis=1)[:, -1:])


def lay_out(model: Ensemble) -> Forest:
    trees = model.trees

    def joined(name: str) -> HostArray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    n_nodes = np.array([len(tree.features) for tree in trees])
    roots = offsets_from_lengths(n_nodes)[:-1]
    first_words = offsets_from_lengths(np.array([len(tree.masks) for tree in trees]))[:-1]
    left_children, mask_starts = joined("left_children"), joined("mask_starts")
    is_leaf = left_children < 0
    left_children = np.where(
        is_leaf, np.arange(len(is_leaf)), left_children + roots.repeat(n_nodes)
    )
    routes = np.where(mask_starts < 0, 0, 1 + mask_starts + first_words.repeat(n_nodes))
    routes = routes << MASK_SHIFT | ON_SET * np.isin(joined("features"), model.features.sets)
    routes |= ~is_leaf * (joined("missing") & ORIGIN)
    missing_right = ~is_leaf & (joined("missing") & MISSING_LEFT == 0)
    table_sizes = np.zeros(model.features.count, np.int64)
    tables = [np.empty(0)]
    for feature, bins in sorted(model.category_bins.items()):
        table_sizes[feature] = len(bins)
        tables.append(bins)
    return Forest(
        roots=roots.astype(np.int32),
        depths=model.depths,
        outputs=np.array([tree.output for tree in trees], np.int32),
        features=joined("features").clip(0).astype(np.uint32),
        left_children=left_children.astype(np.uint32),
        thresholds=joined("thresholds"),
        routes=(routes | missing_right).astype(np.uint32),
        values=np.concatenate([model.addends(tree) for tree in trees]),
        masks=joined("masks"),
        table_starts=offsets_from_lengths(table_sizes),
        table=np.concatenate(tables),
        member_starts=model.features.member_starts(),
    )
