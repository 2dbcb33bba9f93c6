import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sparkml_gpu.collective.group import Alone
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import Targets
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.training import fixed_point
from sparkml_gpu.trees.objectives import LOGISTIC, SQUARED

magnitudes = st.floats(1e-40, 1e40)
signed = st.builds(math.copysign, magnitudes, st.sampled_from([-1, 1])) | st.just(0.0)


@given(st.lists(st.tuples(signed, magnitudes), min_size=1, max_size=300))
def test_sums_cannot_overflow_and_keep_their_digits(device, rows):
    labels, weights = map(np.array, zip(*rows, strict=True))
    kernels = TreeKernels.on(device)
    rows_on_device = map(device.to_device, (labels, weights, np.zeros((1, len(rows)))))
    targets = Targets(*rows_on_device, None, device.empty(0, np.float64))
    pairs = device.empty((len(rows), 2), np.int64)
    tallies = device.to_host(kernels.gradients(SQUARED.formula, targets, 0, pairs))[:2]
    exact = np.column_stack([-labels * weights, weights])
    totals = [fixed_point.Magnitude.of_tally(tally).total for tally in tallies]
    assert totals == pytest.approx(np.abs(exact).sum(axis=0), rel=2**-26)
    assert totals == [fixed_point.total_magnitude(Alone(), each.copy()) for each in exact.T]
    scales = tuple(map(fixed_point.scale_for, totals))
    kernels.quantise(pairs, scales, None, pairs, sums := device.zeros(2, np.int64))
    fixed, sums = device.to_host(pairs), device.to_host(sums)
    assert (fixed[:, 1] > 0).all()
    assert (np.abs(fixed - exact * scales) <= 1).all()
    assert 2**59 < np.abs(fixed).astype(object).sum(axis=0).max() < 2**62
    np.testing.assert_array_equal(sums, fixed.sum(axis=0))


@given(st.floats(-600, 600) | st.floats(-2, 2), st.sampled_from([0.0, 1.0]))
@example(0.0, 1.0)
@example(40.0, 1.0)
def test_a_logistic_loss_has_all_the_bits_that_a_tally_keeps(device, margin, label):
    row = map(device.to_device, (np.array([label]), np.ones(1), np.array([[margin]])))
    targets = Targets(*row, None, device.empty(0, np.float64))
    tallies = device.to_host(TreeKernels.on(device).gradients(LOGISTIC.formula, targets, 0, None))
    found = fixed_point.Magnitude.of_tally(tallies[2]).total
    exact = np.logaddexp(0, margin * (1 - 2 * label))
    assert -(2**-27) - 2**-35 < found / exact - 1 < 2**-35


def test_the_mean_of_large_labels_is_exact_to_rounding():
    labels = 1e9 + np.random.default_rng(0).normal(size=10_000)
    found = fixed_point.weighted_mean(Alone(), labels, np.ones(10_000), 10_000)
    assert found == pytest.approx(math.fsum(labels) / 10_000, abs=2e-7)


def test_our_exp_and_log_are_numpys_to_a_few_last_places():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-700, 700, 5000), rng.normal(1, 0.1, 5000), [1, 1e-300]])
    core.exponentials(exps := x.copy())
    core.logarithms(logs := np.abs(x))
    np.testing.assert_array_max_ulp(exps, np.exp(x), 2)
    np.testing.assert_array_max_ulp(logs, np.log(np.abs(x)), 4)
