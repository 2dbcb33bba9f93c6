import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sparkml_gpu.arrays.matrices import DenseMatrix
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.devices.tree_data import BinLayout, Layout
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.training.features import Features, to_device
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.boost.boosting import BoostingSettings
from sparkml_gpu.trees.data import cuts
from sparkml_gpu.trees.data.dataset import Binning, prepare
from sparkml_gpu.trees.model.scoring import Scorer
from tests.support.tables import Table, train_shares


def binned(x, max_bins, device=None):
    device = device or CpuDevice()
    table = Table(x, np.arange(len(x), dtype=float))
    worker = Worker(device)
    (data,) = prepare([table.batch()], table.columns, worker, [Binning(max_bins)])
    layout = data.layout.host
    return device.to_host(data.training.bins.by_row)[:, : x.shape[1]], np.split(
        layout.table, layout.table_starts[1:-1]
    )


@given(arrays(np.float64, st.tuples(st.integers(1, 150), st.integers(1, 3))), st.integers(2, 20))
def test_bins_are_numpys_search_of_ascending_cuts(device, x, max_bins):
    bins, all_cuts = binned(x, max_bins, device)
    for values, found, own_cuts in zip(x.T, bins.T, all_cuts, strict=True):
        missing = np.isnan(values)
        assert (own_cuts[1:] > own_cuts[:-1]).all()
        expected = np.where(missing, len(own_cuts) + 1, np.searchsorted(own_cuts, values))
        np.testing.assert_array_equal(found, expected)
        assert len(own_cuts) + 1 + missing.any() <= max_bins
        if len(np.unique(values)) <= max_bins:
            assert len(np.unique(found)) == len(np.unique(values))


def test_bins_are_even_and_a_heavy_value_has_its_own():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(20_000, 2))
    x[rng.random(20_000) < 0.9, 1] = 1.0
    bins, _ = binned(x, 64)
    sizes = np.bincount(bins[:, 0])
    assert len(sizes) == 64
    assert sizes.max() - sizes.min() <= 2
    assert len(np.unique(bins[:, 1])) >= 60
    assert not np.isin(bins[x[:, 1] != 1, 1], bins[x[:, 1] == 1, 1]).any()


def test_one_byte_a_cell_where_the_bins_fit():
    x = np.arange(1000.0).reshape(-1, 1)
    assert binned(x, 257)[0].dtype == np.uint16
    x[0] = np.nan
    bins, _ = binned(x, 256)
    assert (bins.dtype, bins[0, 0]) == (np.uint8, 255)


@pytest.mark.parametrize("n_distinct", [1, 90, 101, 3000, 10**9])
def test_the_sample_has_the_smallest_hashes_however_many_rows_are_copies(n_distinct):
    hashes = np.random.default_rng(0).integers(n_distinct, size=20_000).astype(np.uint64)
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    rows, low, smallest = cuts._smallest(hashes, 101)
    np.testing.assert_array_equal(smallest, np.unique(hashes)[:101])
    np.testing.assert_array_equal(low, hashes[rows])
    assert set(np.flatnonzero(hashes <= smallest[-1])) <= set(rows)


def test_a_rare_flag_is_cut_though_the_sample_misses_it(monkeypatch):
    monkeypatch.setattr(cuts, "SAMPLE_ROWS", 100)
    x = np.tile([0.0, 1.0, 5.0], (50_000, 1))
    x[7] = 1, 0, 6
    assert [list(each) for each in binned(x, 2)[1]] == [[0.5], [0.5], [5.5]]


def test_the_rarest_of_too_many_categories_share_a_bin(device):
    names = np.char.add("id", np.arange(70_000).astype(str))
    texts = np.concatenate([names, names[-65_534:]])
    labels = np.append(np.arange(70_000) < 70_000 - 65_534, np.zeros(65_534))
    batch = pa.RecordBatch.from_pydict({"text0": texts, "label": labels})
    columns = Columns(Features(types=("string",), names={0: "user"}), classify=False)
    settings = BoostingSettings(max_iter=1, max_depth=1, step_size=1, reg_lambda=0)
    with pytest.warns(UserWarning, match="'user' has 70,000 categories"):
        model = train_shares([[batch[:40_000]], [batch[40_000:]]], columns, settings)
    assert model.category_bins[0].max() == 65_534
    (found,) = Scorer(model, device).stream([batch])
    assert found[: 70_000 - 65_534, 0] == pytest.approx(1)
    assert found[70_000:, 0] == pytest.approx(0, abs=1e-9)


@given(
    cuts=st.lists(st.floats(allow_nan=False) | st.floats(-3, 3), max_size=40, unique=True),
    values=st.lists(st.floats() | st.floats(-4, 4), max_size=40),
)
@example(cuts=[-np.inf, 0.0, np.inf], values=[-0.0, 1.0])
@example(cuts=[0.0, 5e-324], values=[1.0])
@example(cuts=[-1e308, 1e308], values=[0.0])
@example(cuts=[0.0, 1.0, 2.0, 3.0], values=[0.5, 2.5])  # one cut in a step of the CPU's ruler
@example(cuts=[0.0, 0.01, 2.0, 2.01, 3.0], values=[0.005, 2.005, 2.5])  # two
@example(cuts=[0.0, 2.0, 2.01, 2.02, 3.0], values=[2.005, 2.015, 2.5])  # three
def test_a_values_bin_counts_the_cuts_below_it(device, cuts, values):
    cuts, zeros = np.sort(np.array(cuts, float)), np.zeros(2, np.int64)
    with np.errstate(over="ignore"):
        beside = np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)
    x = np.concatenate([values, cuts, *beside, [np.inf, -np.inf, np.nan]])
    starts = np.array([0, len(cuts)])
    host = BinLayout(
        np.zeros(1, np.uint8), np.array([0, len(cuts) + 2]), zeros, starts, cuts, zeros
    )
    kernels, raw = TreeKernels.on(device), to_device(device, DenseMatrix(x[:, None]))
    bins = kernels.new_dense_bins(len(x), 1, np.uint8)
    kernels.bin_dense(raw, Layout.on(device, host), bins, 0)
    expected = np.where(np.isnan(x), len(cuts) + 1, (cuts < x[:, None]).sum(axis=1))
    np.testing.assert_array_equal(device.to_host(bins.by_feature)[0], expected)


@pytest.mark.parametrize("n_features", [1, 16, 37])
def test_many_float32_rows_get_the_bins_of_their_doubles(device, n_features):
    rng, tiny = np.random.default_rng(n_features), np.finfo(np.float32).smallest_subnormal
    pool = np.float32([*rng.standard_normal(300), 0, -0.0, tiny, -tiny, 3e38, np.inf, -np.inf])
    near = [np.nextafter(np.float64(pool[:-2]), side) for side in (np.inf, -np.inf)]
    choices = np.unique(np.concatenate([pool, *near, [1e300, -1e300]]))
    counts = rng.choice([0, 1, 31, 32, 127, 128, 254], n_features)
    counts[0] = 255  # which leaves no bin for NaN
    tables = [np.sort(rng.choice(choices, count, replace=False)) for count in counts]
    x = rng.choice(pool, (1003, n_features))
    x[::7, 1:] = np.nan
    starts, zeros = np.append(0, counts.cumsum()), np.zeros(n_features + 1, np.int64)
    cells, kinds = starts + 2 * np.arange(n_features + 1), np.zeros(n_features, np.uint8)
    host = BinLayout(kinds, cells, zeros, starts, np.concatenate(tables), zeros)
    kernels = TreeKernels.on(device)
    bins = kernels.new_dense_bins(5 + len(x), n_features, np.uint8)
    kernels.bin_dense(to_device(device, DenseMatrix(x)), Layout.on(device, host), bins, 5)
    below = [
        np.searchsorted(cuts, np.float64(each)) for cuts, each in zip(tables, x.T, strict=True)
    ]
    expected = np.where(np.isnan(x), counts + 1, np.transpose(below))
    np.testing.assert_array_equal(device.to_host(bins.by_feature)[:, 5:].T, expected)
    np.testing.assert_array_equal(device.to_host(bins.by_row)[5:, :n_features], expected)
