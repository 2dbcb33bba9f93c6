"""A node's Newton step, and the bounds that keep steps short and predictions monotone."""

from collections.abc import Iterable

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import FEATURE, LEFT_CHILD, NODE, Constraints, SplitRule


def newton_steps(totals: HostArray, rule: SplitRule) -> HostArray:
    gradients, hessians = (totals[:, 0] * [rule.gradient_unit, rule.hessian_unit]).T
    shrunk = np.sign(gradients) * np.maximum(np.abs(gradients) - rule.reg_alpha, 0)
    steps = np.zeros(len(gradients))  # where the sample left the root empty
    np.divide(-shrunk, hessians + rule.reg_lambda, out=steps, where=hessians > 0)
    return steps + 0.0


def for_children(parents: Constraints, features: HostArray, steps: HostArray) -> Constraints:
    """At a monotone split, the middle of the children's `steps` parts all that lies below them."""
    bounds = np.repeat(parents.bounds, 2, axis=0)
    middles = steps.clip(*bounds.T).reshape(-1, 2).mean(axis=1)
    directions = parents.directions[features]
    splits = np.flatnonzero(directions)
    lower = 2 * splits + (directions[splits] < 0)
    bounds[lower, 1] = bounds[lower ^ 1, 0] = middles[splits]
    return parents._replace(bounds=bounds)


def constrained(steps: HostArray, root: Constraints, splits: Iterable[HostArray]) -> HostArray:
    """Every node's step within its bounds, from tables of splits with parents first."""
    bounds = np.repeat(root.bounds, len(steps), axis=0)
    for table in splits:
        children = (table[:, LEFT_CHILD, None] + np.arange(2)).ravel()
        parents = root._replace(bounds=bounds[table[:, NODE]])
        bounds[children] = for_children(parents, table[:, FEATURE], steps[children]).bounds
    return np.asarray(steps.clip(*bounds.T))
