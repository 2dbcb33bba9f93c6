"""Second-order boosting written slowly and plainly in float64, with every threshold tried."""

import numpy as np


def best_split(x, g, h, reg_lambda, min_child_weight):
    """(gain, feature, threshold) of the best split, or None."""
    best = None
    parent = g.sum() ** 2 / (h.sum() + reg_lambda)
    for feature in range(x.shape[1]):
        for threshold in np.unique(x[:, feature])[:-1]:
            left = x[:, feature] <= threshold
            if min(h[left].sum(), h[~left].sum()) < min_child_weight:
                continue
            gain = sum(g[side].sum() ** 2 / (h[side].sum() + reg_lambda) for side in (left, ~left))
            if gain - parent > (best[0] if best else 0):
                best = gain - parent, feature, threshold
    return best


def tree_values(x, g, h, new_x, depth, reg_lambda, min_child_weight):
    """What a tree grown on `x` adds for each row of `new_x`."""
    split = depth and best_split(x, g, h, reg_lambda, min_child_weight)
    if not split:
        return np.full(len(new_x), -g.sum() / (h.sum() + reg_lambda))
    _, feature, threshold = split
    values = np.empty(len(new_x))
    for side in (np.less_equal, np.greater):
        old, new = side(x[:, feature], threshold), side(new_x[:, feature], threshold)
        rest = depth - 1, reg_lambda, min_child_weight
        values[new] = tree_values(x[old], g[old], h[old], new_x[new], *rest)
    return values


def boost_squared(x, y, w, new_x, rounds, depth, step, reg_lambda=1.0, min_child_weight=1.0):
    both = np.vstack([x, new_x])
    centre = np.average(y, weights=w)
    margins = np.zeros(len(both))
    for _ in range(rounds):
        g = (margins[: len(x)] - (y - centre)) * w
        margins += step * tree_values(x, g, w, both, depth, reg_lambda, min_child_weight)
    return centre + margins[len(x) :]
