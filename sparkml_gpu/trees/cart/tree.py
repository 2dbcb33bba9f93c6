"""One tree as MLlib grows it: by gini, entropy or variance, with statistics in every node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    GINI,
    BinLayout,
    Layout,
    NodeTable,
    SplitRule,
    Summand,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.training import sampling
from sparkml_gpu.training.fixed_point import Magnitude, fixed_weights, scale_for
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.algorithms import ALGORITHMS, TREE, Algorithm
from sparkml_gpu.trees.data.class_weights import ClassFactors
from sparkml_gpu.trees.data.dataset import Binning, Dataset
from sparkml_gpu.trees.grow import chance
from sparkml_gpu.trees.grow.exact import ExactFinder
from sparkml_gpu.trees.grow.exact_checks import CheckedExactFinder
from sparkml_gpu.trees.grow.growing import Divert, Grower, Limits
from sparkml_gpu.trees.grow.growth import Growth, without_gaps
from sparkml_gpu.trees.grow.margins import Margins
from sparkml_gpu.trees.grow.splitting import SplitFinder, Statistics
from sparkml_gpu.trees.model.ensemble import Tree
from sparkml_gpu.trees.objectives import SQUARED


@dataclass(frozen=True)
class CartSettings:
    """The Params of MLlib's six estimators. The defaults are those of a decision tree."""

    algorithm: str = TREE.name
    impurity: str = "gini"  # of classes; a regression has variance whatever this says
    max_depth: int = 5
    max_bins: int = 32
    min_instances_per_node: int = 1
    min_weight_fraction_per_node: float = 0.0
    min_info_gain: float = 0.0
    max_memory_in_mb: int = 256
    prune_tree: bool = True
    split_method: str = "hist"
    seed: int = 0
    num_trees: int = 1
    bootstrap: bool = False
    subsampling_rate: float = 1.0
    feature_subset_strategy: str = "all"
    loss_type: str = SQUARED.name
    max_iter: int = 20
    step_size: float = 0.1
    validation_tol: float = 0.01
    class_weight: ClassFactors = ()
    # These two are no Params, and do not change the model.
    worker_memory_in_mb: int = 4096  # for a copy of all the rows
    check_exact: bool = False  # the validation mode of exact splits

    @property
    def family(self) -> Algorithm:
        return ALGORITHMS[self.algorithm]

    @property
    def binning(self) -> Binning:
        exact = self.split_method == "exact"
        return Binning(self.max_bins, True, self.worker_memory_in_mb << 20 if exact else None)

    @property
    def samples_rows(self) -> bool:
        return self.bootstrap or self.subsampling_rate < 1


class Source(NamedTuple):
    """What each row is worth before any is drawn: pairs of floats, and their scales."""

    pairs: DeviceArray
    scales: tuple[float, float]
    moments: DeviceArray  # (1, weight * target**2)
    moment_scale: float
    row_planes: DeviceArray | None = None
    centre: float = 0.0  # what was taken off the targets


class Sample(NamedTuple):
    """The rows drawn for one tree, in fixed point."""

    sums: Statistics
    moments: DeviceArray
    moment_unit: float
    centre: float


def target_source(worker: Worker, data: Dataset, margins: Margins, centre: float = 0.0) -> Source:
    """For a regression tree on the negative gradients of `margins`."""
    pairs, moments = (worker.device.empty((data.training.n_rows, 2), np.int64) for _ in "pm")
    magnitudes = margins.gradients(pairs, moments=moments)
    return scaled_source(pairs, moments, magnitudes, _weight_scale(worker, data), centre)


def scaled_source(
    pairs: DeviceArray,
    moments: DeviceArray,
    magnitudes: list[Magnitude],
    weight_scale: float,
    centre: float = 0.0,
) -> Source:
    """`magnitudes` are both of `pairs`, and the second of `moments`."""
    scale, _, moment_scale = (scale_for(sampling.MOST_COPIES * each.total) for each in magnitudes)
    return Source(pairs, (scale, weight_scale), moments, moment_scale, centre=centre)


def _weight_scale(worker: Worker, data: Dataset) -> float:
    """Without the low bits that no weight has, sums are narrow and quicker, and lose nothing."""
    most_weight = sampling.MOST_COPIES * data.training.total_weight
    own = np.bitwise_or.reduce(fixed_weights(data.training.weights, most_weight), keepdims=True)
    bits = int(worker.group.allreduce(own, np.bitwise_or)[0])
    return scale_for(most_weight) / (bits & -bits)


def class_source(worker: Worker, data: Dataset) -> Source:
    rows, to_device = data.training, worker.device.to_device
    scale, labels = _weight_scale(worker, data), rows.labels.astype(np.uint16)
    pairs = np.empty((rows.n_rows, 2))
    pairs[:, 1] = np.maximum(np.trunc(rows.weights * scale), rows.weights > 0) / scale
    pairs[:, 0] = pairs[:, 1] * (1 - (labels & 1))
    pairs[:, 1] -= pairs[:, 0]
    ones = np.tile([1.0, 0.0], (rows.n_rows, 1))
    planes = to_device(labels >> 1) if data.n_classes > 2 else None
    return Source(
        to_device(pairs.view(np.int64)), (scale, scale), to_device(ones.view(np.int64)), 1.0, planes
    )


class CartGrower:
    def __init__(self, worker: Worker, data: Dataset, settings: CartSettings, n_rows: int) -> None:
        """`n_rows` is how many rows `data.training.bins` has."""
        self._worker, self._data, self._settings = worker, data, settings
        self._kernels = kernels = TreeKernels.on(worker.device)
        self._n_classes = 0 if settings.family.boosts else data.n_classes
        n_planes = Statistics([], self._rule((1.0, 1.0))).n_planes
        kind = SplitFinder
        if settings.split_method == "exact":
            kind = CheckedExactFinder if settings.check_exact else ExactFinder
        self._finder = finder = kind(worker, data, n_planes, settings.max_memory_in_mb << 20)
        if not data.features.types:  # a vector gets MLlib's very trees
            finder.n_tested = 0
        strategy = settings.feature_subset_strategy
        if strategy == "auto":
            strategy = (
                "all" if settings.num_trees == 1 else "sqrt" if self._n_classes else "onethird"
            )
        features_a_node = sampling.subset_size(strategy, data.features.count)
        is_plain = settings.family.boosts and kind is SplitFinder
        limits = Limits(settings.max_depth, features_a_node, is_plain=is_plain)
        self.grower = Grower(kernels, finder, n_rows, limits)

        self._fixed: list[DeviceArray] = []  # a forest's room for a sample's pairs and moments

        # A node's totals are its histogram over a feature with one bin.
        self._one_bin = kernels.load_dense_bins(np.zeros((n_rows, 1), np.uint8))
        zeros = np.zeros(2, np.int64)
        one_cell = BinLayout(np.zeros(1, np.uint8), np.arange(2), zeros, zeros, np.empty(0), zeros)
        self._one_cell = Layout.on(kernels.device, one_cell)

    def draw(self, source: Source, number: int) -> tuple[Sample, Growth, DeviceArray | None]:
        """Starts a tree: its sample, its root, and each row's number of copies.

        It overwrites `source`, but for a forest's, which serves many trees.
        """
        settings, kernels = self._settings, self._kernels
        row_key, feature_key = sampling.tree_keys(settings.seed, number)
        draws = None
        if settings.samples_rows:
            limits = sampling.poisson_limits if settings.bootstrap else sampling.bernoulli_limits
            draws = kernels.draw_rows(
                self._data.row_keys, row_key, limits(settings.subsampling_rate)
            )
        device, rule = kernels.device, self._rule(source.scales)
        if settings.num_trees > 1 and not self._fixed:
            self._fixed = [device.empty(source.pairs.shape, np.int64) for _ in "pm"]
        pairs, moments = self._fixed or (source.pairs, source.moments)
        totals = device.zeros((2, 2), np.int64)
        kernels.quantise(source.pairs, source.scales, draws, pairs, totals[0])
        kernels.quantise(source.moments, (1.0, source.moment_scale), draws, moments, totals[1])
        sums = self.statistics(pairs, source.row_planes, moments, rule)
        self.grower.start(draws)
        if source.row_planes is None:
            totals = self._worker.summed(totals[: sums.n_planes])
        else:
            totals = self._totals(sums, device.zeros(1, np.int64))[0]
        root = self.grower.plant(totals, feature_key, rule)
        return Sample(sums, moments, 1 / source.moment_scale, source.centre), root, draws

    @staticmethod
    def statistics(
        pairs: DeviceArray, row_planes: DeviceArray | None, moments: DeviceArray, rule: SplitRule
    ) -> Statistics:
        counts = [Summand(moments, Statistics([], rule).n_planes - 1)] if rule.min_count else []
        return Statistics([Summand(pairs, 0, row_planes), *counts], rule)

    def grow(
        self, sample: Sample, growth: Growth, divert: Divert | None = None
    ) -> Callable[[], Tree]:
        """From the roots that `growth` has. The result gives the tree, and waits at most once."""
        device, n_roots = self._kernels.device, growth.n_nodes
        self.grower.grow(growth, sample.sums, divert)
        leaves, _ = self._kernels.list_leaves(growth.made)
        of_moments = Statistics([Summand(sample.moments, 0)], SplitRule(1, 1))
        moments = device.to_host_later(self._totals(of_moments, leaves))
        table = growth.on_host_later(device)

        def tree() -> Tree:
            nodes, used = without_gaps(table())
            return self._to_tree(sample, nodes, moments()[used, 0], n_roots)

        return tree

    def _to_tree(self, sample: Sample, table: NodeTable, moments: HostArray, n_roots: int) -> Tree:
        """`moments` are those of the leaves so far."""
        totals, rule = table.totals, sample.sums.rule
        covers = sample.sums.weights(totals) * rule.hessian_unit
        tree = self._finder.to_tree(table, np.empty((len(covers), 0)), covers)
        for nodes in reversed(tree.split_levels(n_roots)):
            left = tree.left_children[nodes]
            moments[nodes] = moments[left] + moments[left + 1]

        weights = np.where(covers > 0, covers, 1)  # a sample may leave the root empty
        if self._n_classes:
            values = sample.sums.class_weights(totals) * rule.hessian_unit
            shares = values / weights[:, None]
            logs = np.log2(shares, out=np.zeros_like(shares), where=shares > 0)
            impurities = (shares * (1 - shares if rule.criterion == GINI else -logs)).sum(axis=1)
        else:
            means = -totals[:, 0, 0] * rule.gradient_unit / weights
            values = (sample.centre + means)[:, None]
            impurities = np.maximum(moments[:, 1] * sample.moment_unit / weights - means**2, 0)
        return tree._replace(values=values, impurities=impurities, counts=moments[:, 0])

    def _totals(self, sums: Statistics, nodes: DeviceArray) -> DeviceArray:
        rows = self.grower.router.rows
        found = self._kernels.build_histograms(
            self._one_bin, self._one_cell, sums.summands, sums.n_planes, rows, nodes
        )
        return self._worker.summed(found.reshape(len(nodes), sums.n_planes, 2))

    def _rule(self, scales: tuple[float, float]) -> SplitRule:
        settings, fewest = self._settings, self._settings.min_instances_per_node
        rule = SplitRule(
            gradient_unit=1 / scales[0],
            hessian_unit=1 / scales[1],
            min_hessian=settings.min_weight_fraction_per_node * self._data.training.total_weight,
            min_count=float(fewest if fewest > 1 else 0),
            unseen_right=1.0,
            min_gain=float(settings.min_info_gain),
            gain_by_weight=1.0,
            spared_categories=float(chance.spared_categories(self._data)),
            chance_deviations=chance.CART_DEVIATIONS,
        )
        if not self._n_classes:
            return rule
        n_bins = min(settings.max_bins, self._data.n_rows)
        return rule._replace(
            criterion=float(TREE.objectives[settings.impurity].code),
            n_classes=float(self._n_classes),
            max_unordered=float((n_bins // 2 + 1).bit_length() if self._n_classes > 2 else 0),
        )
