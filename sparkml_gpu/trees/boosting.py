"""Second-order boosting."""

from dataclasses import dataclass

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import SplitRule, Summand
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees import objectives, sampling
from sparkml_gpu.trees.dataset import Binning, Dataset
from sparkml_gpu.trees.fixed_point import scale_for
from sparkml_gpu.trees.growing import Grower, Limits
from sparkml_gpu.trees.margins import Margins
from sparkml_gpu.trees.model import Ensemble, History, Tree
from sparkml_gpu.trees.splitting import Level, SplitFinder, Statistics
from sparkml_gpu.trees.worker import Worker


@dataclass(frozen=True)
class BoostingSettings:
    """The Params of `BoostedTrees…`, which take their defaults from here."""

    max_iter: int = 100
    max_depth: int = 6
    step_size: float = 0.1
    max_bins: int = 256
    subsampling_rate: float = 1.0
    feature_subset_strategy: str = "all"
    min_info_gain: float = 0.0
    min_instances_per_node: int = 1
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    min_child_weight: float = 1.0
    early_stopping_rounds: int | None = None
    max_memory_in_mb: int = 256
    seed: int = 0
    category_smoothing: float = 10.0
    min_instances_per_category: int | None = None

    @property
    def binning(self) -> Binning:
        return Binning(self.max_bins)

    @property
    def samples_rows(self) -> bool:
        return self.subsampling_rate < 1


def boost(worker: Worker, data: Dataset, settings: BoostingSettings) -> Ensemble:
    patience = settings.early_stopping_rounds
    if patience and data.validation is None:
        raise InputError(
            f"earlyStoppingRounds is {patience}, but no validation row has any weight. Mark some "
            "rows in validationIndicatorCol, or leave earlyStoppingRounds unset."
        )
    booster = _Booster(worker, data, settings)
    trees: list[Tree] = []
    margins, best_round = booster.margins, 0
    training, validation = margins.history[:2]
    for round_ in range(settings.max_iter):
        for output in range(len(booster.base)):
            trees.append(booster.add_tree(len(trees), output))
        margins.record_losses()
        if validation and validation[-1] < validation[best_round]:
            best_round = round_
        last = round_ + 1 == settings.max_iter or round_ - best_round == patience
        margins.report(settings.max_iter, last)
        if last:
            break
    if patience:
        trees = trees[: (best_round + 1) * len(booster.base)]
    history = History(training, validation, best_round if patience else None)
    return data.model("boosted", booster.loss, trees, booster.base, history)


class _Booster:
    def __init__(self, worker: Worker, data: Dataset, settings: BoostingSettings) -> None:
        self._kernels, self._group = worker.kernels, worker.group
        self._device = device = worker.kernels.device
        self._data, self._settings = data, settings
        self.loss = objectives.loss_for(data.n_classes)
        self.base = objectives.base_margins(worker.group, data)
        self.margins = Margins(worker, data, objectives.LOSS_CODES[self.loss], self.base)

        n_rows = data.training.n_rows
        self._counted = settings.min_instances_per_node > 1
        finder = SplitFinder(worker, data, 1 + self._counted, settings.max_memory_in_mb << 20)
        features_a_node = sampling.subset_size(
            settings.feature_subset_strategy, data.features.count
        )
        limits = Limits(settings.max_depth, features_a_node, settings.min_info_gain)
        self._grower = Grower(worker.kernels, finder, n_rows, limits)
        self._pairs = device.empty((n_rows, 2), np.int64)
        if self._counted:
            self._ones = device.to_device(np.tile([1.0, 0.0], (n_rows, 1)).view(np.int64))
            self._counts = device.empty((n_rows, 2), np.int64)

    def add_tree(self, number: int, output: int) -> Tree:
        settings = self._settings
        row_key, feature_key = sampling.tree_keys(settings.seed, number)
        draws = None
        if settings.samples_rows:
            limits = sampling.bernoulli_limits(settings.subsampling_rate)
            draws = self._kernels.draw_rows(self._data.row_keys, row_key, limits)
        sums, totals = self._gradients(output, draws)
        self._grower.start(draws)
        growth, rule = self._grower.grow(Level.root(totals, feature_key), sums), sums.rule
        gradients, hessians = (growth.totals[:, 0] * [rule.gradient_unit, rule.hessian_unit]).T
        values = settings.step_size * _newton_steps(gradients, hessians, rule)
        tree = growth.to_tree(values[:, None], hessians, output)
        self.margins.add(tree, growth, self._grower.router, draws)
        return tree

    def _gradients(self, output: int, draws: DeviceArray | None) -> tuple[Statistics, HostArray]:
        kernels, settings = self._kernels, self._settings
        magnitude, hessian = self.margins.gradients(self._pairs, output)
        gradient_scale, hessian_scale = scale_for(magnitude), scale_for(hessian)
        row_hessian = hessian / self._data.n_rows  # histograms have no counts, as a rule
        fewest = settings.min_instances_per_category or min(100, self._data.n_rows // 1000)
        summands = [Summand(self._pairs, 0)]
        sums = [kernels.quantise(self._pairs, (gradient_scale, hessian_scale), draws)]
        if self._counted:
            self._counts[:] = self._ones
            summands.append(Summand(self._counts, 1))
            sums.append(kernels.quantise(self._counts, (1.0, 1.0), draws))
        totals = self._group.allreduce(np.stack([self._device.to_host(pair) for pair in sums]))
        rule = SplitRule(
            gradient_unit=1 / gradient_scale,
            hessian_unit=1 / hessian_scale,
            reg_lambda=float(settings.reg_lambda),
            reg_alpha=float(settings.reg_alpha),
            min_hessian=float(settings.min_child_weight),
            min_count=float(settings.min_instances_per_node if self._counted else 0),
            category_smoothing=settings.category_smoothing * row_hessian,
            min_category_hessian=(fewest - 0.5) * row_hessian if fewest > 1 else 0.0,
            few_categories=0.0 if settings.min_instances_per_category else 64.0,
        )
        return Statistics(summands, rule), totals


def _newton_steps(gradients: HostArray, hessians: HostArray, rule: SplitRule) -> HostArray:
    shrunk = np.sign(gradients) * np.maximum(np.abs(gradients) - rule.reg_alpha, 0)
    steps = np.zeros(len(gradients))  # where the sample left the root empty
    np.divide(-shrunk, hessians + rule.reg_lambda, out=steps, where=hessians > 0)
    return steps + 0.0
