"""What is done to encoded rows before distances are measured: in training and in scoring alike."""

from dataclasses import dataclass, replace

import numpy as np

from sparkml_gpu.arrays.matrices import DenseMatrix, Matrix
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.kmeans_kernels import NO_CLUSTER, KMeansKernels
from sparkml_gpu.errors import InputError
from sparkml_gpu.kmeans.centres import Centres
from sparkml_gpu.kmeans.points import Points
from sparkml_gpu.training.features import to_device
from sparkml_gpu.training.numeric_rows import NumericRows
from sparkml_gpu.training.one_hot import MAX_VALUE


@dataclass(frozen=True)
class Space:
    column: str  # for messages
    units: HostArray | None  # (features,): by what each is divided
    is_cosine: bool

    def __call__(self, rows: Matrix) -> Matrix:
        if self.units is not None:
            rows = replace(rows, values=rows.values / _by_feature(self.units, rows))
        if not self.is_cosine:
            return rows
        lengths = np.sqrt(Centres.origin(rows.n_columns).costs_of(rows))
        if not lengths.all():
            raise no_length(self.column)
        if not isinstance(rows, DenseMatrix):
            lengths = np.repeat(lengths, np.diff(rows.offsets))
        return replace(rows, values=rows.values / lengths)

    def largest(self, before: HostArray) -> HostArray:
        """A bound on each feature's magnitude, from one on its magnitude before."""
        if self.is_cosine:
            return np.sign(before)
        return before if self.units is None else before / self.units


def no_length(column: str) -> InputError:
    return InputError(
        f"Column '{column}' has a row of length 0, which has no cosine distance. Drop such rows, "
        "or use distanceMeasure='euclidean'."
    )


def standard_units(rows: NumericRows, points: Points) -> HostArray:
    """Each feature's weighted standard deviation; 1 for an indicator or a constant."""
    pivots = np.clip(0, *rows.extremes.T)  # zero wherever a sparse row may leave the value out
    spans = np.abs(rows.extremes - pivots[:, None]).max(axis=1)
    device, units = points.worker.device, np.ones(len(spans))
    kernels = KMeansKernels.on(device, Centres.origin(len(spans)).table)
    # Over its span a feature is within ±1, and so its square neither overflows nor vanishes.
    spans[spans == 0] = 1
    shares = replace(points, largest=np.sign(points.largest))
    sums, top = [shares.empty_sums(1), shares.empty_sums(1)], 0
    for block in rows.on_host():
        values = (block.values - _by_feature(pivots, block)) / _by_feature(spans, block)
        weights = device.to_device(points.weights[top : (top := top + block.n_rows)])
        old, new = (device.to_device(np.full(block.n_rows, c, np.int32)) for c in (NO_CLUSTER, 0))
        for powers, own in zip((values, values * values), sums, strict=True):
            kernels.move(to_device(device, replace(block, values=powers)), weights, old, new, own)
    means, squares = (shares.means(own)[:, 0] for own in sums)
    deviations = np.sqrt((squares - means * means).clip(min=0)) * spans[shares.columns]
    usable = deviations * MAX_VALUE > points.largest[shares.columns]
    units[shares.columns[usable]] = deviations[usable]
    for feature in rows.encoding.categorical:
        units[slice(*rows.encoding.starts[feature : feature + 2])] = 1
    return units


def _by_feature(numbers: HostArray, rows: Matrix) -> HostArray:
    """A number for each feature, spread to suit the values that the rows store."""
    return numbers if isinstance(rows, DenseMatrix) else numbers[rows.indices]
