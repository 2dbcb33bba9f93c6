"""A tree in one call to the core, beside a call for each step."""

import numpy as np
import pandas as pd
import pytest

from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.cpu.trees import CpuTreeKernels
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.trees import train
from sparkml_gpu.trees.model.storage import dump_ensemble

N_ROWS = 3000


@pytest.mark.parametrize(
    "params",
    [
        {"maxDepth": 0},
        {"maxDepth": 1},
        {"maxDepth": 2, "maxBins": 1000},
        {"maxDepth": 7},
        {"minInfoGain": 30.0},
        {"minInstancesPerNode": 200},
        {"subsamplingRate": 0.3, "validationIndicatorCol": np.arange(N_ROWS) % 7 == 0},
        {"monotoneConstraints": {"x0": 1}, "maxDeltaStep": 0.5},
        {"lossType": "huber"},
        {"algorithm": "gbt", "maxBins": 64, "subsamplingRate": 0.5},
    ],
)
def test_the_model_is_that_of_single_steps(monkeypatch, params):
    rng = np.random.default_rng(1)
    x, levels = rng.standard_normal((N_ROWS, 4)), rng.integers(0, 40, N_ROWS)
    y = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(levels) + rng.standard_normal(N_ROWS)
    x[rng.random(x.shape) < 0.1] = np.nan
    table = pd.DataFrame(x).add_prefix("x").assign(level=levels.astype(str))
    grow, sizes = core.grow_tree, []
    monkeypatch.setattr(core, "grow_tree", lambda *given: sizes.append(grow(*given)) or sizes[-1])

    def saved():
        model = train(table, y, task="regression", device="cpu", threads=2, maxIter=3, **params)
        return dump_ensemble(model._ensemble)

    found = saved()
    monkeypatch.setattr(CpuTreeKernels, "grow_tree", TreeKernels.grow_tree)
    assert saved() == found
    assert len(sizes) == 3
