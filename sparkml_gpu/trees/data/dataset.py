"""From Arrow batches to binned rows on a device."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkml_gpu.collective.group import Group
from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import Bins, Layout, SparseBins
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.errors import InputError
from sparkml_gpu.training import intake
from sparkml_gpu.training.features import Features
from sparkml_gpu.training.key_groups import KeyGroups
from sparkml_gpu.training.sampling import row_keys
from sparkml_gpu.training.survey import digest_rows, take_survey
from sparkml_gpu.training.weightless import with_weight
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.data.binning import bin_rows
from sparkml_gpu.trees.data.cuts import choose_bins
from sparkml_gpu.trees.model.ensemble import Ensemble, History, Tree
from sparkml_gpu.trees.model.scoring import Scorer

_CELL_BYTES, _ENTRY_BYTES = 2, 4  # the bin of a dense value, and the cell of a sparse one
_EXACT_CELL_BYTES = 48  # the value and its copy in transit, the ranks, and three sorted entries


@dataclass(frozen=True)
class BinnedRows:
    bins: Bins
    labels: HostArray  # float64; a class is its number
    weights: HostArray
    total_weight: float  # of all workers
    any_sparse: bool  # whether any worker's bins leave out zeros
    offsets: HostArray | None = None
    starts: HostArray | None = None  # float64, (rows, outputs): the margins of an initial model
    queries: KeyGroups | None = None

    @classmethod
    def of(
        cls, group: Group, rows: intake.Rows, bins: Bins, weight: float, queries: KeyGroups | None
    ) -> "BinnedRows":
        any_sparse = bool(group.allreduce(np.array([int(isinstance(bins, SparseBins))]))[0])
        along = rows.offsets, rows.starts, queries
        return cls(bins, rows.labels, rows.weights, weight, any_sparse, *along)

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
    training: BinnedRows
    validation: BinnedRows | None  # None if no worker has a validation row of any weight
    row_keys: DeviceArray | None  # only where rows are to be sampled
    values: HostArray | None  # floats, (training rows, features): only for exact splits
    digest: tuple[int, ...] = ()  # of all workers' rows: only for checkpoints
    initial: Ensemble | None = None  # a model to continue from

    def model(
        self, algorithm: str, loss: str, trees: Sequence[Tree], base: HostArray, history: History
    ) -> Ensemble:
        table, starts = self.layout.host.table, self.layout.host.table_starts
        codes = sorted(self.features.n_codes)
        bins = {i: table[starts[i] : starts[i + 1]].astype(np.int32) for i in codes}
        classes = self.n_classes, self.class_names
        return Ensemble(self.features, bins, trees, base, loss, *classes, history, algorithm)


class Binning(NamedTuple):
    """What decides a dataset's bins."""

    max_bins: int
    as_mllib: bool = False
    exact_within_bytes: int | None = None  # for exact splits, the most that a worker may take


def prepare(
    batches: Iterable[pa.RecordBatch],
    columns: intake.Columns,
    worker: Worker,
    binnings: Sequence[Binning],
    sample_rows: bool = False,
) -> list[Dataset]:
    """Reads the rows once, and bins them in each of the given ways."""
    group, kernels, initial = worker.group, TreeKernels.on(worker.device), columns.initial
    threads = worker.device.threads
    assert initial is None or isinstance(initial, Ensemble)
    score = Scorer(initial, worker.device).stream if initial else None
    # To MLlib, a vector of weight zero is still a row and a distinct value.
    if columns.weight and (columns.features.types or not binnings[0].as_mllib):
        batches = with_weight(batches, columns, group)
    with intake.read_rows(
        worker, batches, columns, _CELL_BYTES, _ENTRY_BYTES, score, on_device=True
    ) as read:
        training, validation, n_classes, class_names, total_weight, held_out_weight = read
        with worker.phase("cut"):
            survey = take_survey(group, training, threads)
            queries = held_out_queries = None
            if columns.key:
                queries = KeyGroups.shuffled(training.keys, survey.hashes)
                held_out_queries = KeyGroups.of(validation.keys, validation.labels)
            keys = kernels.device.to_device(row_keys(group, survey.hashes)) if sample_rows else None
            digest = digest_rows(group, survey, validation) if worker.checkpointing else ()
        worker.report(f"Read {survey.n_rows:,} rows of {training.features.count:,} features")
        training.features = training.features.within(survey.extremes)

        def binned(binning: Binning) -> Dataset:
            values = _exact_values(training, survey.n_rows, binning.exact_within_bytes)
            with worker.phase("cut"):
                cuts = choose_bins(group, training, survey, total_weight, *binning[:2], threads)
                layout = Layout.on(kernels.device, cuts)
            with worker.phase("bin"):
                bins = bin_rows(kernels, training, layout, survey.n_missing > 0)
                held_out = None
                if held_out_weight:
                    anywhere = np.ones(training.features.count, bool)
                    held_out_bins = bin_rows(kernels, validation, layout, anywhere)
                    held_out = BinnedRows.of(
                        group, validation, held_out_bins, held_out_weight, held_out_queries
                    )
            return Dataset(
                features=training.features,
                layout=layout,
                n_classes=n_classes,
                class_names=class_names,
                n_rows=survey.n_rows,
                training=BinnedRows.of(group, training, bins, total_weight, queries),
                validation=held_out,
                row_keys=keys,
                values=values,
                digest=digest,
                initial=initial,
            )

        return [binned(binning) for binning in binnings]


def _exact_values(rows: intake.Rows, n_rows: int, limit_bytes: int | None) -> HostArray | None:
    if limit_bytes is None:
        return None
    needed = _EXACT_CELL_BYTES * n_rows * rows.features.count
    if needed > limit_bytes:
        raise InputError(
            f"splitMethod is 'exact', for which a worker needs {needed >> 20:,} MB to hold all "
            f"{n_rows:,} rows of {rows.features.count:,} features, and may take "
            f"{limit_bytes >> 20:,}. Use splitMethod='hist', or raise "
            "spark.sparkml_gpu.workerMemoryInMB."
        )
    if rows.has_sparse:
        warnings.warn(
            "splitMethod='exact' stores sparse vectors densely; 'hist' does not.", stacklevel=2
        )
    none = np.empty((0, rows.features.count), np.float32)
    return np.concatenate([none, *(block.to_dense().values for block in rows.blocks())])
