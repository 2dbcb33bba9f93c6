"""From Arrow batches to binned rows on a device."""

import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import Bins, Layout, SparseBins
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees import intake
from sparkml_gpu.trees.binning import bin_rows
from sparkml_gpu.trees.cuts import choose_bins
from sparkml_gpu.trees.features import Features
from sparkml_gpu.trees.fixed_point import fixed_weights, total_magnitude
from sparkml_gpu.trees.sampling import row_keys
from sparkml_gpu.trees.survey import Survey, take_survey
from sparkml_gpu.trees.worker import Worker


@dataclass(frozen=True)
class BinnedRows:
    bins: Bins
    labels: HostArray  # float64; a class is its number
    weights: HostArray
    total_weight: float  # of all workers

    @property
    def n_rows(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Dataset:
    features: Features
    layout: Layout
    n_classes: int  # 0 for regression
    class_names: list[str] | None
    n_rows: int  # training rows of all workers
    any_sparse: bool  # whether any worker's histograms leave out zeros
    training: BinnedRows
    validation: BinnedRows | None  # None if no worker has a validation row of any weight
    row_keys: DeviceArray | None  # only where rows are to be sampled

    def category_bins(self) -> dict[int, HostArray]:
        table, starts = self.layout.host.table, self.layout.host.table_starts
        codes = sorted(self.features.n_codes)
        return {i: table[starts[i] : starts[i + 1]].astype(np.int32) for i in codes}


def prepare(
    batches: Iterable[pa.RecordBatch],
    columns: intake.Columns,
    worker: Worker,
    *,
    max_bins: int,
    sample_rows: bool,
) -> Dataset:
    group, kernels = worker.group, worker.kernels
    with (
        closing(intake.Rows(columns, worker.scratch_folder)) as training,
        closing(intake.Rows(columns, worker.scratch_folder)) as validation,
    ):
        with worker.phase("read"):
            intake.receive(batches, columns, training, validation)
            n_classes, class_names = intake.agree(group, columns, training, validation)
        with worker.phase("cut"):
            total_weight = total_magnitude(group, training.weights)
            if total_weight == 0:
                raise InputError(
                    f"Column '{columns.weight}' is 0 in every training row. Give some rows weight."
                )
            survey = take_survey(group, training)
            worker.report(f"Read {survey.n_rows:,} rows of {training.features.count:,} features")
            _warn_of_rounding(training.features, survey)
            weights_fixed = fixed_weights(training.weights, total_weight)
            layout = Layout.on(
                kernels.device, choose_bins(group, training, survey, weights_fixed, max_bins)
            )
        with worker.phase("bin"):
            bins = bin_rows(kernels, training, layout, survey.n_missing > 0)
            held_out = None
            if held_out_weight := total_magnitude(group, validation.weights):
                anywhere = np.ones(training.features.count, bool)
                held_out = BinnedRows(
                    bin_rows(kernels, validation, layout, anywhere),
                    validation.labels,
                    validation.weights,
                    held_out_weight,
                )
    keys = kernels.device.to_device(row_keys(group, survey.hashes)) if sample_rows else None
    return Dataset(
        features=training.features,
        layout=layout,
        n_classes=n_classes,
        class_names=None if class_names is None else class_names.to_pylist(),
        n_rows=survey.n_rows,
        any_sparse=bool(group.allreduce(np.array([int(isinstance(bins, SparseBins))]))[0]),
        training=BinnedRows(bins, training.labels, training.weights, total_weight),
        validation=held_out,
        row_keys=keys,
    )


def _warn_of_rounding(features: Features, survey: Survey) -> None:
    for feature, kind in enumerate(features.types):
        lowest, highest = survey.extremes[feature]
        if kind not in ("float", "double") and max(-lowest, highest) >= 2**53:
            warnings.warn(
                f"Column '{features.name(feature)}' has values of 2**53 or more, which are rounded "
                "to the nearest double. Subtract an offset, or cast the column to string.",
                stacklevel=2,
            )
