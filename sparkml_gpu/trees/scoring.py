"""Margins, probabilities and classes from a model."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.matrices import Matrix, merged, offsets_from_lengths
from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.devices.tree_data import MISSING_LEFT, Forest
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees.features import find_codes, text_field, to_device
from sparkml_gpu.trees.model import Ensemble
from sparkml_gpu.trees.worker import kernels_for


class Scorer:
    """A model on a device."""

    def __init__(self, model: Ensemble, device: Device) -> None:
        self._model, self._device = model, device
        self._kernels = kernels_for(device)
        self._forest = Forest(*map(device.to_device, _lay_out(model)))

    def margins(self, matrix: Matrix) -> HostArray:
        """float64, (rows, outputs)."""
        raw = to_device(self._device, self._checked(matrix))
        return self._device.to_host(self._kernels.score(self._forest, raw, self._model.base))

    def stream(self, batches: Iterable[pa.RecordBatch]) -> Iterator[HostArray]:
        """The margins of all rows in order, in blocks that suit the device."""
        blocks = (self._checked(self._read(batch)) for batch in batches if batch.num_rows)
        return map(self.margins, merged(blocks, self._kernels.block_values))

    def _read(self, batch: pa.RecordBatch) -> Matrix:
        features = self._model.features
        codes = {
            i: find_codes(batch[text_field(i)], features.categories[i]) for i in features.strings
        }
        return features.with_codes(features.read_numbers(batch), codes)

    def _checked(self, matrix: Matrix) -> Matrix:
        features = self._model.features
        if matrix.n_columns != features.count:
            raise InputError(
                f"Column '{features.column}' has a row of size {matrix.n_columns}, and the model "
                f"was trained on size {features.count}. Assemble the same features as in training."
            )
        return matrix


def raw_predictions(model: Ensemble, margins: HostArray) -> HostArray:
    """A classifier's score for each class. Two classes have (-margin, margin), as in MLlib."""
    return np.hstack([-margins, margins]) if model.loss == "logistic" else margins


def probabilities(model: Ensemble, margins: HostArray) -> HostArray:
    if model.loss == "logistic":
        with np.errstate(over="ignore"):
            return np.asarray(1 / (1 + np.exp(np.hstack([margins, -margins]))))
    chances = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def predicted_classes(chances: HostArray, thresholds: Sequence[float] | None) -> HostArray:
    """MLlib's rule: the first class with the most probability over its threshold."""
    if thresholds is not None:
        limits = np.asarray(thresholds)
        chances = np.divide(chances, limits, out=np.full_like(chances, np.inf), where=limits > 0)
    return np.asarray(chances.argmax(axis=1), np.float64)


def _lay_out(model: Ensemble) -> Forest:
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
    mask_routes = np.where(mask_starts < 0, 0, 2 * (1 + mask_starts + first_words.repeat(n_nodes)))
    missing_right = ~is_leaf & (joined("missing") & MISSING_LEFT == 0)
    table_sizes = np.zeros(model.features.count, np.int64)
    tables = [np.empty(0)]
    for feature, bins in sorted(model.category_bins.items()):
        table_sizes[feature] = len(bins)
        tables.append(bins)
    return Forest(
        roots=roots.astype(np.int32),
        depths=np.array([tree.depth for tree in trees], np.int32),
        outputs=np.array([tree.output for tree in trees], np.int32),
        features=joined("features").clip(0).astype(np.uint32),
        left_children=left_children.astype(np.uint32),
        thresholds=joined("thresholds"),
        routes=(mask_routes + missing_right).astype(np.uint32),
        values=joined("values"),
        masks=joined("masks"),
        table_starts=offsets_from_lengths(table_sizes),
        table=np.concatenate(tables),
    )
