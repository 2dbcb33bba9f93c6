"""A byte for each row's node, beside lists of rows and beside NumPy."""

import numpy as np
import pytest

from sparkml_gpu.devices.cpu import labels
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import NO_NODE, Partition
from sparkml_gpu.trees import train
from sparkml_gpu.trees.model.storage import dump_ensemble

N_ROWS = 20_011
HELD_OUT = np.arange(N_ROWS) % 7 == 0


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shares", [[1], [0.5, 0, 0.45, 0.05], [0.97, 0.02, 0.005, 0.005]])
def test_lists_equal_numpys(threads, shares):
    numbers = np.array([254, 0, 128, 7])[: len(shares)]
    given = np.random.default_rng(0).choice(numbers, N_ROWS, p=shares).astype(np.uint8)
    rows = Partition(np.zeros(2 * N_ROWS, np.uint32), np.zeros((255, 2), np.int64))
    core.list_rows(threads, given, np.append(numbers, NO_NODE), rows)
    for node in numbers:
        listed = rows.rows[slice(*rows.ranges[node])]
        np.testing.assert_array_equal(listed, np.flatnonzero(given == node))
    assert not rows.rows[N_ROWS:].any()


@pytest.mark.parametrize(
    "params",
    [
        {"maxDepth": 7},
        {"maxDepth": 1},
        {"subsamplingRate": 0.3, "validationIndicatorCol": HELD_OUT},
        {"minInstancesPerNode": 900, "featureSubsetStrategy": "2"},
        {"lossType": "quantile", "subsamplingRate": 0.8},
        {"maxBins": 255, "maxMemoryInMB": 1, "maxDepth": 7},
        {"algorithm": "gbt", "maxDepth": 7},
        {"algorithm": "gbt", "subsamplingRate": 0.5, "minInstancesPerNode": 50},
    ],
)
def test_the_model_is_that_of_lists(monkeypatch, params):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((N_ROWS, 6))
    y = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) + rng.standard_normal(N_ROWS)
    x[rng.random(x.shape) < 0.1] = np.nan
    add, calls = core.add_by_label, []
    monkeypatch.setattr(core, "add_by_label", lambda *given: calls.append(add(*given)))

    def saved():
        model = train(x, y, task="regression", device="cpu", threads=2, maxIter=3, **params)
        return dump_ensemble(model._ensemble)

    expected = saved()
    assert not calls
    monkeypatch.setattr(labels, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(labels, "_AVX2", 0)
    assert saved() == expected
    assert calls
