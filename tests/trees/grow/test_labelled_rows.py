"""A byte for each row's node, beside lists of rows and beside NumPy."""

import numpy as np
import pytest

from sparkml_gpu.devices.cpu import labels
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import (
    BIN,
    FEATURE,
    LEFT_CHILD,
    MISSING,
    MISSING_LEFT,
    TOTALS,
    NodeTable,
    Summand,
)
from sparkml_gpu.training import fixed_point
from sparkml_gpu.trees import train
from sparkml_gpu.trees.model.storage import dump_ensemble
from tests.kernels.calls import fenced
from tests.support.tables import tiny_tasks
from tests.trees.grow.test_histograms import table_of

N_ROWS = 20_011
HELD_OUT = np.arange(N_ROWS) % 7 == 0


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("grain", [16, 700, 10**6])  # the last leaves too few rows for one sweep
@pytest.mark.parametrize("shares", [[1], [0.3], [0.5, 0, 0.4, 0.05], [0.8] + [0.01] * 19])
def test_histograms_equal_numpys(instructions, threads, grain, shares):
    rng = np.random.default_rng(0)
    nodes = np.array([254, 0, 128, 7, *range(20, 180, 10)])[: len(shares)]
    given = rng.choice([*nodes, 255], N_ROWS, p=[*shares, max(0, 1 - sum(shares))]).astype(np.uint8)
    given[-1], slots = nodes[0], np.zeros(256, int)
    slots[nodes], inside = np.arange(len(nodes)), given != 255
    for width, first, bits in (
        (3, 0, (20, 19)),
        (28, 0, (18, 18)),
        (40, 5, (36, 1)),
        (9, 8, (50, 9)),
    ):
        values, _, bins, layout, router = table_of(CpuDevice(), [5] * width, np.array([N_ROWS]))
        planes = rng.integers(-1, np.left_shift(1, bits), (2, N_ROWS, 2)) * [-1, 1]
        planes[0, [7001, 7002, 15_001]] += [[2**55, 0], [0, 2**31], [-(2**30), 0]]
        summands = tuple(Summand(pairs, plane) for plane, pairs in enumerate(planes))
        added = bins._replace(by_row=fenced(bins.by_row)), (layout.host, first, width), summands
        found = np.full((len(nodes), 2, width - first, 5, 2), 7)
        where = fenced(given), router.rows._replace(ranges=np.zeros((255, 2), np.int64)), nodes
        with tiny_tasks(grain):
            core.build_by_labels(threads, *added, *where, None, found.reshape(len(nodes), 2, -1, 2))
        expected = np.zeros_like(found)
        for plane, pairs in enumerate(planes):
            at = slots[given[inside], None], plane, np.arange(width - first), values[inside, first:]
            np.add.at(expected, at, pairs[inside, None])
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("n_cells", [2, 3, 128, 129, 255, 256])
@pytest.mark.parametrize("missing_left", [False, True])
def test_every_threshold_sends_each_bin_its_way(instructions, n_cells, missing_left):
    n_rows = 2 * 512 + 256 + 3 * 16 + 5  # blocks of every size
    values, _, bins, layout, _ = table_of(CpuDevice(), [n_cells] * 2, np.array([n_rows]))
    before = np.random.default_rng(0).choice([0, 1, 130, 255], n_rows).astype(np.uint8)
    table, nodes = np.zeros((255, TOTALS + 2), np.int64), np.array([130, 1])
    table[nodes, FEATURE], table[nodes, LEFT_CHILD] = [0, 1], [253, 127]
    table[nodes, MISSING] = MISSING_LEFT * missing_left
    for last_left in range(n_cells - 1):
        table[nodes, BIN], found = last_left, fenced(before)
        given = fenced(bins.by_feature), layout.host, NodeTable(table, 1), nodes
        core.relabel_rows(1, *given, found)
        right = np.where(values == n_cells - 1, not missing_left, values > last_left)
        children = [253 + right[:, 0], 127 + right[:, 1]]
        np.testing.assert_array_equal(
            found, np.select([before == 130, before == 1], children, before)
        )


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

    monkeypatch.setattr(fixed_point, "_NARROW_ROWS", 0)
    expected = saved()
    assert not calls
    monkeypatch.setattr(labels, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(labels, "_AVX2", 0)
    assert saved() == expected
    assert calls
    with tiny_tasks(64):  # all nodes in one sweep
        assert saved() == expected
