"""The CPU passes over hopeless splits. What it finds must be the best of all, in any units."""

import numpy as np
import pytest

from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import BIN, FEATURE, GAIN, TOTALS, BinLayout, SplitRule

N_FEATURES, N_BINS = 12, 40


def gains_of_all(sums, rule):
    """(features, bins, whether missing values go left), in the order that settles ties."""

    def score(side):
        shrunk = np.maximum(np.abs(side[..., 0] * rule.gradient_unit) - rule.reg_alpha, 0)
        return shrunk * shrunk / (side[..., 1] * rule.hessian_unit + rule.reg_lambda)

    total, below = sums[0].sum(axis=0), sums[:, :-1].cumsum(axis=1)
    left = np.stack([below, below + sums[:, -1:]], axis=2)
    gains = score(left) + score(total - left) - score(total)
    lighter = np.minimum(left, total - left)[..., 1]
    stands = (lighter > 0) & (lighter * rule.hessian_unit >= rule.min_hessian)
    return np.where(stands & (sums[:, :-1, 1:] > 0) & (gains > score(total) * 2.0**-48), gains, 0)


@pytest.mark.parametrize("gradient_bits", [2, 12, 20, 52])
@pytest.mark.parametrize("hessian_bits", [1, 20, 52])
def test_the_split_is_the_best_of_all(gradient_bits, hessian_bits):
    zeros = np.zeros(N_FEATURES + 1, np.int64)
    starts = (N_BINS + 1) * np.arange(N_FEATURES + 1)
    layout = BinLayout(np.zeros(N_FEATURES, np.uint8), starts, zeros, zeros, np.empty(0), zeros)
    n_split = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        n_rows, unit = rng.choice([5, 60, 400]), 2.0 ** rng.choice([-200, 0, 200])
        pairs = rng.integers(
            [-(2**gradient_bits), 1], 2 ** np.array([gradient_bits, hessian_bits]), (n_rows, 2)
        )
        if seed % 3 == 0:  # a mean that dwarfs the differences
            pairs[:, 0] = 2**gradient_bits - (np.abs(pairs[:, 0]) >> min(15, gradient_bits - 1))
            pairs[:, 1] = pairs[0, 1]
        bins = rng.integers(0, N_BINS + seed % 2, (n_rows, N_FEATURES))
        bins[:, 6:] = bins[:, :6]  # ties
        bins[0, 6:] = 0  # and near ones
        sums = np.zeros((N_FEATURES, N_BINS + 1, 2), np.int64)
        np.add.at(sums, (np.arange(N_FEATURES), bins), pairs[:, None])
        penalties = unit * rng.choice([0, 0, 1e-9, 1, 3], 3)
        rule = SplitRule(unit / 2**gradient_bits, unit / 2**hessian_bits, *penalties)
        table, best = np.zeros((1, TOTALS + 2), np.int64), np.zeros((1, 6), np.int64)
        table[0, TOTALS:] = pairs.sum(axis=0)

        where = (layout, 0, N_FEATURES), (table, 1), zeros[:1]
        core.search(
            1, sums.reshape(1, 1, -1, 2), None, None, None, *where, None, rule, None, None, best
        )

        with np.errstate(invalid="ignore", divide="ignore"):
            gains = gains_of_all(sums, rule)
        assert best[:, GAIN].view(np.float64)[0] == gains.max(), seed
        if gains.max():
            assert (
                tuple(best[0, [FEATURE, BIN]]) == np.unravel_index(gains.argmax(), gains.shape)[:2]
            )
            n_split += 1
    assert n_split >= 10
