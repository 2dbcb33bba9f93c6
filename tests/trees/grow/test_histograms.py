"""The histogram and partition kernels beside NumPy, at the shapes where their layouts change."""

import numpy as np
import pytest

from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.tree_data import (
    BIN,
    FEATURE,
    LEFT_CHILD,
    MISSING,
    TOTALS,
    BinLayout,
    Layout,
    NodeTable,
    SparseBins,
    Summand,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.trees.grow.growing import Router
from tests.kernels.calls import fenced

NODE_SIZES = np.array([0, 1, 127, 128, 2300, 0, 1025, 5])


def table_of(device, n_bins, sizes=NODE_SIZES):
    rng, zeros = np.random.default_rng(0), np.zeros(len(n_bins) + 1, np.int64)
    values = rng.integers(0, n_bins, (sizes.sum(), len(n_bins)))
    cell_starts, kinds = np.append(0, np.cumsum(n_bins)), np.zeros(len(n_bins), np.uint8)
    layout = Layout.on(device, BinLayout(kinds, cell_starts, zeros, zeros, np.empty(0), zeros))
    kernels = TreeKernels.on(device)
    bins = kernels.load_dense_bins(values.astype(np.min_scalar_type(max(n_bins) - 1)))
    router = Router(kernels, bins, layout, len(values))
    router.start_in_roots(sizes)
    return values, kernels, bins, layout, router


@pytest.mark.parametrize(
    ("n_bins", "features", "n_planes"),
    [
        ([1], range(1), 1),
        ([256] * 7, range(7), 1),
        ([3, 100] * 36, range(3, 70), 1),
        ([9] * 6, range(1, 3), 3),
        ([2, 5000, 30, 256, 7], range(5), 1),
        ([200] * 5, range(5), 13),
    ],
)
@pytest.mark.parametrize(("bits", "is_narrow"), [(48, False), (19, True), (33, True)])
def test_histograms_equal_numpys(device, n_bins, features, n_planes, bits, is_narrow):
    values, kernels, bins, layout, router = table_of(device, n_bins)
    rng, layout = np.random.default_rng(1), layout.narrowed(features)
    pairs = rng.integers(-(2**bits), 2**bits, (len(values), 2)) * (
        rng.random((len(values), 2)) < 0.8
    )
    planes = rng.integers(0, n_planes, len(values)).astype(np.uint16)
    summand = Summand(
        device.to_device(pairs), 0, device.to_device(planes) if n_planes > 1 else None, is_narrow
    )
    nodes = np.arange(len(NODE_SIZES))[::-1].copy()

    where = router.rows, device.to_device(nodes)
    found = kernels.build_histograms(bins, layout, [summand], n_planes, *where)

    expected = np.zeros((len(nodes), n_planes, len(layout.cells), 2), np.int64)
    for feature in features:
        cells = values[:, feature] + layout.host.cell_starts[feature] - layout.cells.start
        np.add.at(expected, (nodes.repeat(NODE_SIZES), planes, cells), pairs)
    np.testing.assert_array_equal(device.to_host(found), expected)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1), (-1, -1)])
@pytest.mark.parametrize("outlier", [0, 2**29, 2**31, 2**60])
def test_packed_words_never_overflow(threads, signs, outlier):
    """Cells fill at once or slowly, with amounts of one sign, as large as are packed."""
    n_rows, n_bins, rng = 40_000, [1, 3, 200, 10, 18, 40] * 2, np.random.default_rng(0)
    values, kernels, bins, layout, router = table_of(CpuDevice(threads), n_bins, np.array([n_rows]))
    pairs = (2**20 - 1 - rng.integers(0, 2, (n_rows, 2))) * signs
    pairs[[700, 20_000]] += outlier * np.array(signs)
    allowed = np.arange(len(n_bins))[None] % 5 != 3
    for chosen in (None, allowed.view(np.uint8)):
        where = router.rows, np.zeros(1, np.int64), chosen
        found = kernels.build_histograms(bins, layout, [Summand(pairs, 0)], 1, *where)[0, 0]
        for feature in np.flatnonzero(allowed):
            expected = np.zeros((n_bins[feature], 2), np.int64)
            np.add.at(expected, values[:, feature], pairs)
            first = layout.host.cell_starts[feature]
            np.testing.assert_array_equal(found[first : first + len(expected)], expected)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("bits", [(20, 20), (21, 3), (36, 2), (39, 0), (39, 3)])
@pytest.mark.parametrize("outlier", [(0, 0), (2**48, 0), (0, 2**13), (-(2**55), -(2**40))])
def test_rows_of_any_width_pack_in_either_way(threads, bits, outlier):
    """A precise gradient beside a count packs too. An outlier comes after some words have moved."""
    rng, sizes = np.random.default_rng(0), np.array([9000, 65, 1100])
    for width in (1, 2, 10, 11, 15, 16, 17, 28, 32, 33, 49, 64, 67):
        values, kernels, bins, layout, router = table_of(CpuDevice(threads), [4] * width, sizes)
        pairs = rng.integers(-1, np.left_shift(1, bits), (len(values), 2), endpoint=True)
        pairs[:, 0] *= -1 if width % 2 else 1
        pairs[8500] += outlier
        nodes, bins = np.arange(len(sizes)), bins._replace(by_row=fenced(bins.by_row))
        found = kernels.build_histograms(bins, layout, [Summand(pairs, 0)], 1, router.rows, nodes)
        expected = np.zeros((len(sizes), width, 4, 2), np.int64)
        np.add.at(
            expected, (nodes.repeat(sizes)[:, None], np.arange(width), values), pairs[:, None]
        )
        np.testing.assert_array_equal(found.reshape(expected.shape), expected)


@pytest.mark.parametrize("densities", [(0.5, 0.5), (0.02, 0.9), (0.0, 1.0)])
def test_sparse_rows_of_any_lengths_reach_their_child(densities):
    rng, n_rows, width = np.random.default_rng(0), 600, 120
    values, kernels, _, layout, _ = table_of(CpuDevice(), [10] * width, np.array([n_rows]))
    stored = rng.random(values.shape) < rng.choice(densities, (n_rows, 1))
    cells = fenced((values + 10 * np.arange(width))[stored].astype(np.int32))
    bins = SparseBins(np.append(0, stored.sum(axis=1).cumsum()), cells)
    for feature in range(width):
        router, table = Router(kernels, bins, layout, n_rows), np.zeros((3, TOTALS + 2), np.int64)
        table[0, [FEATURE, BIN, LEFT_CHILD]] = feature, 2, 1
        router.start()
        router.apply(NodeTable(table, 1), np.zeros(1, np.int64))
        right = router.rows.rows[slice(*router.rows.ranges[2])]
        np.testing.assert_array_equal(right, np.flatnonzero((values * stored)[:, feature] > 2))


def test_every_row_reaches_its_child(device):
    values, _, _, _, router = table_of(device, [10] * len(NODE_SIZES))
    nodes = np.arange(len(NODE_SIZES))
    lefts, missing_left = len(nodes) + 2 * nodes, nodes % 2
    table = np.zeros((3 * len(nodes), TOTALS + 2), np.int64)
    for column, own in {
        FEATURE: nodes,
        BIN: nodes,
        MISSING: missing_left,
        LEFT_CHILD: lefts,
    }.items():
        table[nodes, column] = own

    router.apply(NodeTable(device.to_device(table), 1), device.to_device(nodes))

    parents = nodes.repeat(NODE_SIZES)
    own = values[np.arange(len(values)), parents]
    expected = lefts[parents] + np.where(own == 9, 1 - missing_left[parents], own > parents)
    rows, ranges = map(device.to_host, (router.rows.rows, router.rows.ranges))
    for child in range(lefts[0], lefts[-1] + 2):
        assert sorted(rows[slice(*ranges[child])]) == np.flatnonzero(expected == child).tolist()
