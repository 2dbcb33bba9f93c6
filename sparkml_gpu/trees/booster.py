"""One round of second-order boosting: from margins to gradients, trees and new margins."""

import math

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    LEFT_CHILD,
    NODE,
    NUMERIC,
    POISSON,
    Constraints,
    SplitRule,
    Summand,
)
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees import sampling
from sparkml_gpu.trees.boosting_settings import BoostingSettings
from sparkml_gpu.trees.dataset import Dataset
from sparkml_gpu.trees.fixed_point import scale_for
from sparkml_gpu.trees.growing import Grower, Growth, Limits
from sparkml_gpu.trees.locations import LOCATED_LOSSES, locations
from sparkml_gpu.trees.margins import Margins
from sparkml_gpu.trees.model import Tree
from sparkml_gpu.trees.splitting import Level, SplitFinder, Statistics
from sparkml_gpu.trees.steps import constrained, newton_steps
from sparkml_gpu.trees.storage import pack_trees, unpack_trees
from sparkml_gpu.trees.worker import Worker

# Where counts lie far above their mean, Newton's step overshoots by orders of magnitude.
_POISSON_MAX_STEP = 0.7


class Booster:
    def __init__(
        self, worker: Worker, data: Dataset, settings: BoostingSettings, margins: Margins
    ) -> None:
        self._worker, self._kernels, self._margins = worker, worker.kernels, margins
        self._device = device = worker.kernels.device
        self._data, self._settings = data, settings
        self._loss = settings.loss(data.n_classes)[1]

        longest = settings.max_delta_step
        if longest is None and self._loss.code == POISSON:
            longest = _POISSON_MAX_STEP
        self._on_values = self._on_search = _root_constraints(data, settings, longest)
        if self._loss.code in LOCATED_LOSSES:  # their steps are not in the units of the labels
            self._on_search = _root_constraints(data, settings, None)

        n_rows = data.training.n_rows
        self._ones = None
        if settings.min_instances_per_node > 1:
            self._ones = device.to_device(np.tile([1.0, 0.0], (n_rows, 1)).view(np.int64))
        n_planes = 1 if self._ones is None else 2
        finder = SplitFinder(worker, data, n_planes, settings.max_memory_in_mb << 20)
        self._features_a_tree = math.ceil(settings.feature_fraction_per_tree * data.features.count)
        features_a_node = sampling.subset_size(
            settings.feature_subset_strategy, self._features_a_tree
        )
        limits = Limits(settings.max_depth, features_a_node, settings.min_info_gain)
        self._grower = Grower(worker.kernels, finder, n_rows, limits)
        self._pairs = device.empty((n_rows, 2), np.int64)
        self._magnitudes: list[float] = []  # of `_pairs`, while they hold the next tree's floats

    def add_round(self, first_number: int, n_outputs: int) -> list[Tree]:
        """Also records the losses. A tree's number decides its random draws."""
        team, trees = self._worker.team, []
        edges = [n_outputs * rank // team.size for rank in range(team.size + 1)]
        shares = list(map(range, edges, edges[1:]))
        self._magnitudes = self._magnitudes or self._margins.gradients(self._pairs, 0)
        for output in shares[team.rank]:
            if output:
                self._magnitudes = self._margins.gradients(self._pairs, output)
            trees.append(self._add_tree(first_number + output, output))
        if team.size > 1:
            self._margins.swap_outputs(shares)
            parts = team.all_gather(pack_trees(trees))
            trees = [tree for part in parts for tree in unpack_trees(part)]
        self._magnitudes = self._margins.record_losses(self._pairs)
        return trees

    def _add_tree(self, number: int, output: int) -> Tree:
        settings = self._settings
        row_key, feature_key = sampling.tree_keys(settings.seed, number)
        draws = None
        if settings.samples_rows:
            limits = sampling.bernoulli_limits(settings.subsampling_rate)
            draws = self._kernels.draw_rows(self._data.row_keys, row_key, limits)
        sums, totals = self._quantised(draws)
        n_features = self._data.features.count
        self._grower.start(
            draws, sampling.tree_features(row_key, n_features, self._features_a_tree)
        )
        root = Level.root(totals, feature_key)._replace(constraints=self._on_search)
        if settings.max_leaves and settings.max_leaves < 2**settings.max_depth:
            growth = self._grower.grow_best_first(root, sums, settings.max_leaves)
        else:
            growth = self._grower.grow(root, sums)
        hessians = growth.totals[:, 0, 1] * sums.rule.hessian_unit
        if self._loss.code in LOCATED_LOSSES:
            steps = self._located_steps(growth, hessians)
        else:
            steps = newton_steps(growth.totals, sums.rule)
        if self._on_values:
            steps = constrained(steps, self._on_values, (step.splits for step in growth.steps))
        tree = growth.to_tree(settings.step_size * steps[:, None], hessians, output)
        self._margins.add(tree, growth, self._grower.router, draws)
        return tree

    def _quantised(self, draws: DeviceArray | None) -> tuple[Statistics, HostArray]:
        kernels, settings = self._kernels, self._settings
        gradient_scale, hessian_scale = map(scale_for, self._magnitudes)
        row_hessian = (
            self._magnitudes[1] / self._data.n_rows
        )  # histograms have no counts, as a rule
        fewest = settings.min_instances_per_category or min(100, self._data.n_rows // 1000)
        summands = [Summand(self._pairs, 0)]
        sums = [kernels.quantise(self._pairs, (gradient_scale, hessian_scale), draws)]
        if self._ones is not None:
            summands.append(Summand(self._ones.copy(), 1))
            sums.append(kernels.quantise(summands[1].pairs, (1.0, 1.0), draws))
        totals = self._worker.group.allreduce(np.stack(list(map(self._device.to_host, sums))))
        rule = SplitRule(
            gradient_unit=1 / gradient_scale,
            hessian_unit=1 / hessian_scale,
            reg_lambda=float(settings.reg_lambda),
            reg_alpha=float(settings.reg_alpha),
            min_hessian=float(settings.min_child_weight),
            min_count=float(0 if self._ones is None else settings.min_instances_per_node),
            category_smoothing=settings.category_smoothing * row_hessian,
            min_category_hessian=(fewest - 0.5) * row_hessian if fewest > 1 else 0.0,
            few_categories=0.0 if settings.min_instances_per_category else 64.0,
        )
        return Statistics(summands, rule), totals

    def _located_steps(self, growth: Growth, covers: HostArray) -> HostArray:
        """A leaf's is located among its residuals; above, it is the mean of the leaves'."""
        is_leaf = np.ones(len(covers), bool)
        for step in growth.steps:
            is_leaf[step.splits[:, NODE]] = False
        leaves = np.flatnonzero(is_leaf)
        groups = self._device.zeros(len(self._pairs), np.float64) - 1.0
        numbers = np.arange(1.0, len(leaves) + 1)
        self._kernels.add_leaf_values(self._grower.router.rows, leaves, numbers, groups)
        rows = self._margins.residuals(), self._pairs[:, 1].copy(), groups
        steps = np.empty(len(covers))
        steps[leaves] = locations(self._worker, self._loss, *rows, len(leaves))
        for step in reversed(growth.steps):
            nodes, left = step.splits[:, NODE], step.splits[:, LEFT_CHILD]
            both = steps[left] * covers[left] + steps[left + 1] * covers[left + 1]
            steps[nodes] = both / covers[nodes]
        return steps


def _root_constraints(
    data: Dataset, settings: BoostingSettings, longest: float | None
) -> Constraints | None:
    features = data.features
    directions = np.zeros(features.count, np.int8)
    for feature, direction in settings.monotone_constraints:
        if feature >= features.count:
            raise InputError(
                f"monotoneConstraints has position {feature}, and column '{features.column}' has "
                f"{features.count} features. Count them from 0."
            )
        if direction and data.layout.host.kinds[feature] != NUMERIC:
            raise InputError(
                f"monotoneConstraints names '{features.name(feature)}', whose categories have no "
                "order. Take it out, or make the feature a number."
            )
        directions[feature] = direction
    if not longest and not directions.any():
        return None
    return Constraints(np.array([[-1.0, 1.0]]) * (longest or np.inf), directions)
