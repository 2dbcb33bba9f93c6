"""Tiny runs that `device="auto"` compares between the GPU and the CPU before it trusts the GPU."""

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import write_lists
from sparkml_gpu.arrays.matrices import DenseMatrix
from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.trees.boosting import BoostingSettings
from sparkml_gpu.trees.explain import Explainer
from sparkml_gpu.trees.features import Features
from sparkml_gpu.trees.fitting import fit
from sparkml_gpu.trees.intake import Columns
from sparkml_gpu.trees.model import Ensemble, History, Tree
from sparkml_gpu.trees.scoring import Scorer
from sparkml_gpu.trees.worker import Worker, kernels_for


def training_trial(device: Device) -> str:
    values = _values()
    labels = (values[:, 0] > 0) ^ (values[:, 2] % 2 == 0)
    batch = pa.record_batch({"features": write_lists(values), "label": labels})
    columns = Columns(Features(n_codes={2: 5}), classify=True)
    settings = BoostingSettings(max_iter=2, max_depth=3, subsampling_rate=0.9)
    return fit([batch], columns, settings, Worker(kernels_for(device))).fingerprint


def scoring_trial(device: Device) -> bytes:
    """Apart from training, so that a scoring job compiles no training kernels."""
    scorer = _stump_scorer(device)
    return scorer.margins(scorer.upload(DenseMatrix(_values()))).tobytes()


def explaining_trial(device: Device) -> bytes:
    scorer = _stump_scorer(device)
    return next(Explainer(scorer).explain(scorer.upload(DenseMatrix(_values())))).values.tobytes()


def _stump_scorer(device: Device) -> Scorer:
    stump = Tree.of_leaves(np.array([[0.0], [0.1], [0.7]]), np.ones(3), 0)
    stump.features[0], stump.left_children[0], stump.thresholds[0] = 1, 1, 0.25
    model = Ensemble(Features(count=3), {}, [stump] * 3, np.ones(1), "squared", 0, None, History())
    return Scorer(model, device)


def _values() -> HostArray:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((500, 3))
    values[::7, 1] = np.nan
    values[:, 2] = rng.integers(0, 5, len(values))
    return values
