"""What one task of a fit does with its Arrow batches. It needs no Spark."""

from collections.abc import Iterable

import pyarrow as pa

from sparkml_gpu.trees.boosting import BoostingSettings, boost
from sparkml_gpu.trees.dataset import prepare
from sparkml_gpu.trees.intake import Columns
from sparkml_gpu.trees.model import Ensemble
from sparkml_gpu.trees.worker import Worker


def fit(
    batches: Iterable[pa.RecordBatch], columns: Columns, settings: BoostingSettings, worker: Worker
) -> Ensemble:
    """Every worker of the group returns the same model."""
    sample_rows = settings.subsampling_rate < 1
    data = prepare(batches, columns, worker, max_bins=settings.max_bins, sample_rows=sample_rows)
    with worker.phase("train"):
        return boost(worker, data, settings)
