"""Small tables as the Arrow batches that a task receives, and ways to train on them."""

from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import write_lists
from sparkml_gpu.arrays.matrices import DenseMatrix
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.training.features import Features
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.boost.boosting import BoostingSettings
from sparkml_gpu.trees.cart.tree import CartSettings
from sparkml_gpu.trees.fitting import fit
from sparkml_gpu.trees.model.scoring import Scorer
from sparkml_gpu.trees.model.soundness import check_ensemble
from sparkml_gpu.trees.model.storage import dump_ensemble, load_ensemble
from tests.support.groups import run_workers


def vector_array(x, sparse):
    """Spark's vector struct. `sparse` says for each row, or for all, which form it takes."""
    sparse = np.broadcast_to(sparse, len(x))
    stored = (x != 0) | ~sparse[:, None]
    listed = stored & sparse[:, None]

    def lists(values, kept):
        return pa.ListArray.from_arrays(np.append(0, kept.sum(axis=1).cumsum()), values)

    return pa.StructArray.from_arrays(
        [
            pa.array(~sparse * 1, pa.int8()),
            pa.array(np.full(len(x), x.shape[1]), pa.int32(), mask=~sparse),
            lists(np.nonzero(listed)[1].astype(np.int32), listed),
            lists(x[stored].astype(float), stored),
        ],
        ["type", "size", "indices", "values"],
    )


@dataclass
class Table:
    x: np.ndarray
    y: np.ndarray
    classify: bool = False
    weight: np.ndarray | None = None
    validation: np.ndarray | None = None
    n_codes: dict = field(default_factory=dict)
    offset: np.ndarray | None = None
    initial: object = None

    def take(self, rows):
        arrays = {
            name: getattr(self, name) for name in ("x", "y", "weight", "validation", "offset")
        }
        return replace(self, **{k: v[rows] for k, v in arrays.items() if v is not None})

    @property
    def columns(self):
        return Columns(
            Features(n_codes=self.n_codes),
            self.classify,
            text_labels=self.y.dtype.kind == "U",
            weight=None if self.weight is None else "w",
            validation=None if self.validation is None else "held_out",
            offset=None if self.offset is None else "exposure",
            initial=self.initial,
        )

    def batch(self, encoding="list"):
        sparse = {"dense": False, "sparse": True, "mixed": np.arange(len(self.x)) % 3 > 0}
        features = (
            write_lists(self.x) if encoding == "list" else vector_array(self.x, sparse[encoding])
        )
        fields = {"label": self.y, "weight": self.weight, "validation": self.validation}
        fields["offset"] = self.offset
        return pa.RecordBatch.from_pydict(
            {"features": features} | {k: v for k, v in fields.items() if v is not None}
        )


def train_shares(shares, columns, settings, devices=None):
    """One worker for each list of batches. All must arrive at the same model."""
    devices = devices or [CpuDevice() for _ in shares]

    def work(group):
        worker = Worker(devices[group.rank], group)
        return fit(shares[group.rank], columns, settings, worker)

    models = run_workers(len(shares), work)
    assert len({model.fingerprint for model in models}) == 1
    return _loadable(models[0])


def whole(model):
    """All that is saved, but for the note of whether any row was sparse, which exports need."""
    return dump_ensemble(replace(model, features=replace(model.features, sparse=None)))


def _loadable(model):
    check_ensemble(load_ensemble(dump_ensemble(model)))
    return model


def train(table, device=None, encoding="list", **settings):
    worker = Worker(device or CpuDevice())
    return _loadable(
        fit([table.batch(encoding)], table.columns, BoostingSettings(**settings), worker)
    )


def train_cart(table, device=None, encoding="list", **settings):
    worker = Worker(device or CpuDevice())
    return _loadable(fit([table.batch(encoding)], table.columns, CartSettings(**settings), worker))


@contextmanager
def tiny_tasks(grain=16):
    """So that threads share even a small table's work."""
    usual = core.set_grain(grain)
    try:
        yield
    finally:
        core.set_grain(usual)


def margins(model, x, device=None):
    scorer = Scorer(model, device or CpuDevice())
    return scorer.margins(scorer.upload(DenseMatrix(np.ascontiguousarray(x))))


def awkward(n_rows=600, n_classes=0, seed=0):
    """Zeros, NaN, infinities, categories, weights (some 0), duplicates and validation rows."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, 16))
    x[:, 4:][rng.random((n_rows, 12)) < 0.85] = 0
    x[:, 1] = rng.integers(0, 5, n_rows)
    x[:, 2] = rng.integers(0, 70, n_rows) * (rng.random(n_rows) < 0.6)
    x[:, 15] = 0
    signal = x[:, 0] + (x[:, 1] % 2) + np.sin(x[:, 2]) + 2 * x[:, 5] + rng.normal(0, 0.3, n_rows)
    x[:, :4][rng.random((n_rows, 4)) < 0.1] = np.nan
    x[:4, 3] = np.inf, -np.inf, np.inf, -0.0
    y = signal
    if n_classes:
        y = np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes)) * 1.0
    weight = rng.choice([0, 0.3, 1, 2.5], n_rows, p=[0.05, 0.3, 0.45, 0.2])
    table = Table(x, y, bool(n_classes), weight, rng.random(n_rows) < 0.15, {1: 5, 2: 80})
    return table.take(np.append(np.arange(n_rows), rng.integers(0, 20, n_rows // 4)))
