"""One round of second-order boosting: from margins to gradients, trees and new margins."""

import math
from collections.abc import Callable

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import NUMERIC, STEP, NodeTable, SplitRule, Summand
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.errors import InputError
from sparkml_gpu.training import sampling
from sparkml_gpu.training.fixed_point import Magnitude, may_narrow, narrow_scales, scale_for
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.boost.locations import locations
from sparkml_gpu.trees.boost.settings import BoostingSettings
from sparkml_gpu.trees.data.dataset import Dataset
from sparkml_gpu.trees.grow import chance
from sparkml_gpu.trees.grow.growing import Grower, Limits
from sparkml_gpu.trees.grow.growth import Growth, without_gaps
from sparkml_gpu.trees.grow.margins import Margins
from sparkml_gpu.trees.grow.splitting import SplitFinder, Statistics
from sparkml_gpu.trees.model.ensemble import Tree
from sparkml_gpu.trees.model.storage import pack_trees, unpack_trees


class Booster:
    def __init__(
        self, worker: Worker, data: Dataset, settings: BoostingSettings, margins: Margins
    ) -> None:
        self._worker, self._kernels, self._margins = worker, TreeKernels.on(worker.device), margins
        self._device = device = worker.device
        self._data, self._settings = data, settings
        self._loss = settings.objective(data.n_classes)

        longest = settings.max_delta_step
        longest = self._loss.longest_step if longest is None else longest
        self._longest_step, self._directions = longest or math.inf, _directions(data, settings)
        # The steps of a located loss's search are not in the units of the labels.
        longest = math.inf if self._loss.location else self._longest_step
        bounded = self._directions.any() or longest < math.inf

        n_rows = data.training.n_rows
        self._ones = None
        if settings.min_instances_per_node > 1:
            self._ones = device.to_device(np.tile([1.0, 0.0], (n_rows, 1)).view(np.int64))
        n_planes = 1 if self._ones is None else 2
        self._finder = SplitFinder(worker, data, n_planes, settings.max_memory_in_mb << 20)
        if self._loss.location:
            self._finder.blind_nodes = 0
        self._features_a_tree = math.ceil(settings.feature_fraction_per_tree * data.features.count)
        features_a_node = sampling.subset_size(
            settings.feature_subset_strategy, self._features_a_tree
        )
        is_by_level = not 0 < (settings.max_leaves or 0) < 2**settings.max_depth
        self._max_leaves = None if is_by_level else settings.max_leaves
        directions = self._directions if bounded else None
        limits = Limits(settings.max_depth, features_a_node, directions, longest, is_by_level)
        self._grower = Grower(self._kernels, self._finder, n_rows, limits)
        self._pairs = device.empty((n_rows, 2), np.int64)
        self._magnitudes: list[Magnitude] = []  # of `_pairs`, while they hold floats
        self._may_narrow = may_narrow(
            Magnitude.of(worker.group, data.training.weights), data.n_rows
        )

    def add_round(self, first_number: int, n_outputs: int) -> list[Tree]:
        """Also records the losses. A tree's number decides its random draws."""
        team, arriving = self._worker.team, []
        edges = [n_outputs * rank // team.size for rank in range(team.size + 1)]
        shares = list(map(range, edges, edges[1:]))
        self._magnitudes = self._magnitudes or self._margins.gradients(self._pairs, 0)
        for output in shares[team.rank]:
            if output:
                self._magnitudes = self._margins.gradients(self._pairs, output)
            arriving.append(self._add_tree(first_number + output, output))
        if team.size > 1:
            self._margins.swap_outputs(shares)
        self._magnitudes = self._margins.record_losses(self._pairs)
        trees = [tree() for tree in arriving]
        if team.size > 1:
            parts = team.all_gather(pack_trees(trees))
            trees = [tree for part in parts for tree in unpack_trees(part)]
        return trees

    def _add_tree(self, number: int, output: int) -> Callable[[], Tree]:
        """The result gives the tree, and after the next gradients it need not wait."""
        settings = self._settings
        row_key, feature_key = sampling.tree_keys(settings.seed, number)
        draws = None
        if settings.samples_rows:
            limits = sampling.bernoulli_limits(settings.subsampling_rate)
            draws = self._kernels.draw_rows(self._data.row_keys, row_key, limits)
        sums, totals = self._quantised(draws, first_round=number == output)
        n_features = self._data.features.count
        self._grower.start(
            draws, sampling.tree_features(row_key, n_features, self._features_a_tree)
        )
        growth = self._grower.plant(totals, feature_key, sums.rule)
        if self._max_leaves:
            self._grower.grow_best_first(growth, sums, self._max_leaves)
        else:
            self._grower.grow(growth, sums)
        if self._loss.location:
            self._locate_steps(growth, sums.rule)
        self._margins.add(growth, output, self._grower.router, draws, settings.step_size)
        table = growth.on_host_later(self._device)
        return lambda: self._to_tree(without_gaps(table())[0], sums.rule, output)

    def _to_tree(self, table: NodeTable, rule: SplitRule, output: int) -> Tree:
        values = self._settings.step_size * table.rows[:, STEP, None].view(np.float64)
        return self._finder.to_tree(
            table, values, table.totals[:, 0, 1] * rule.hessian_unit, output
        )

    def _quantised(
        self, draws: DeviceArray | None, first_round: bool
    ) -> tuple[Statistics, DeviceArray]:
        kernels, settings = self._kernels, self._settings
        # At first many rows have one gradient, whose rounding would not average out.
        narrow = (
            self._may_narrow
            and not first_round
            and narrow_scales(self._magnitudes, self._data.n_rows)
        )
        gradient_scale, hessian_scale = narrow or [scale_for(m.total) for m in self._magnitudes]
        row_hessian = self._magnitudes[1].total / self._data.n_rows  # histograms lack counts
        fewest = settings.min_instances_per_category or min(100, self._data.n_rows // 1000)
        summands = [Summand(self._pairs, 0, is_narrow=bool(narrow))]
        totals = self._device.zeros((1 if self._ones is None else 2, 2), np.int64)
        kernels.quantise(
            self._pairs, (gradient_scale, hessian_scale), draws, self._pairs, totals[0]
        )
        if self._ones is not None:
            counts = self._device.empty(self._ones.shape, np.int64)
            summands.append(Summand(counts, 1, is_narrow=True))
            kernels.quantise(self._ones, (1.0, 1.0), draws, summands[1].pairs, totals[1])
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
            min_gain=float(settings.min_info_gain),
            spared_categories=float(chance.spared_categories(self._data)),
            chance_deviations=chance.BOOSTED_DEVIATIONS,
            gradient_widening=scale_for(self._magnitudes[0].total) / gradient_scale,
        )
        return Statistics(summands, rule), self._worker.summed(totals)

    def _locate_steps(self, growth: Growth, rule: SplitRule) -> None:
        """A leaf's is located among its residuals; above, it is the mean of the leaves'."""
        device, table = self._device, growth.on_host(self._device)
        tree, steps = self._to_tree(table, rule, 0), table.rows[:, STEP].view(np.float64)
        leaves = np.flatnonzero(tree.left_children < 0)
        groups = device.zeros(len(self._pairs), np.float64) - 1.0
        on_device, numbers = map(device.to_device, (leaves, np.arange(1.0, len(leaves) + 1)))
        self._kernels.add_leaf_values(self._grower.router.rows, on_device, numbers, groups)
        rows = self._margins.residuals(), self._pairs[:, 1].copy(), groups
        steps[leaves] = locations(self._worker, self._loss, *rows, len(leaves))
        for nodes in reversed(tree.split_levels()):
            left, covers = tree.left_children[nodes], tree.covers
            both = steps[left] * covers[left] + steps[left + 1] * covers[left + 1]
            steps[nodes] = both / covers[nodes]
        core.bound_steps(table, self._longest_step, self._directions)
        growth.table = table._replace(rows=device.to_device(table.rows))


def _directions(data: Dataset, settings: BoostingSettings) -> HostArray:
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
    return directions
