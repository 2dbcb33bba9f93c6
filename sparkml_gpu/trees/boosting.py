"""Second-order boosting."""

import math
import time
from dataclasses import dataclass

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import TALLY_SLOTS, SplitRule, Summand, Targets
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees import objectives, sampling
from sparkml_gpu.trees.dataset import BinnedRows, Dataset
from sparkml_gpu.trees.fixed_point import scale_for, tally_total
from sparkml_gpu.trees.growing import Grower, Router
from sparkml_gpu.trees.model import Ensemble, History, Tree
from sparkml_gpu.trees.worker import Worker

_REPORT_SECONDS = 1.0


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


def boost(worker: Worker, data: Dataset, settings: BoostingSettings) -> Ensemble:
    patience = settings.early_stopping_rounds
    if patience and data.validation is None:
        raise InputError(
            f"earlyStoppingRounds is {patience}, but no validation row has any weight. Mark some "
            "rows in validationIndicatorCol, or leave earlyStoppingRounds unset."
        )
    booster = _Booster(worker, data, settings)
    trees: list[Tree] = []
    training: list[float] = []
    validation: list[float] = []
    best_round, reported = 0, time.monotonic()
    for round_ in range(settings.max_iter):
        for output in range(len(booster.base)):
            trees.append(booster.add_tree(len(trees), output))
        losses = booster.mean_losses()
        training.append(losses[0])
        validation += losses[1:]
        if validation and validation[-1] < validation[best_round]:
            best_round = round_
        last = round_ + 1 == settings.max_iter or round_ - best_round == patience
        if last or time.monotonic() - reported > _REPORT_SECONDS:
            held_out = f", validation {validation[-1]:.6g}" if validation else ""
            worker.report(f"Round {round_ + 1}/{settings.max_iter}: loss {losses[0]:.6g}{held_out}")
            reported = time.monotonic()
        if last:
            break
    if patience:
        trees = trees[: (best_round + 1) * len(booster.base)]
    return Ensemble(
        features=data.features,
        category_bins=data.category_bins(),
        trees=trees,
        base=booster.base,
        loss=booster.loss,
        n_classes=data.n_classes,
        class_names=data.class_names,
        history=History(training, validation, best_round if patience else None),
    )


class _Booster:
    """The margins of one worker's rows, and the trees that move them."""

    def __init__(self, worker: Worker, data: Dataset, settings: BoostingSettings) -> None:
        self._kernels, self._group = worker.kernels, worker.group
        self._device = device = worker.kernels.device
        self._data, self._settings = data, settings
        self.loss = objectives.loss_for(data.n_classes)
        self._loss_code = objectives.LOSS_CODES[self.loss]
        self.base = objectives.base_margins(worker.group, data)

        self._sets = [rows for rows in (data.training, data.validation) if rows]
        self._targets = [self._new_targets(rows) for rows in self._sets]
        self._counted = settings.min_instances_per_node > 1
        self._grower = Grower(
            worker,
            data,
            n_planes=1 + self._counted,
            max_depth=settings.max_depth,
            min_gain=settings.min_info_gain,
            features_a_node=sampling.subset_size(
                settings.feature_subset_strategy, data.features.count
            ),
            budget_bytes=settings.max_memory_in_mb << 20,
        )
        self._validation_router = data.validation and Router(
            self._kernels, data.validation.bins, data.layout, data.validation.n_rows
        )
        n_rows = data.training.n_rows
        self._pairs = device.empty((n_rows, 2), np.int64)
        if self._counted:
            self._ones = device.to_device(np.tile([1.0, 0.0], (n_rows, 1)).view(np.int64))
            self._counts = device.empty((n_rows, 2), np.int64)
        if self.loss == "softmax":
            self.mean_losses()  # for `log_sums`

    def add_tree(self, number: int, output: int) -> Tree:
        settings, data = self._settings, self._data
        row_key, feature_key = sampling.tree_keys(settings.seed, number)
        draws = None
        if settings.subsampling_rate < 1:
            limits = sampling.bernoulli_limits(settings.subsampling_rate)
            draws = self._kernels.draw_rows(data.row_keys, row_key, limits)
        summands, totals, rule = self._gradients(output, draws)
        growth = self._grower.grow(summands, totals, rule, draws, feature_key)
        gradients, hessians = (growth.totals[:, 0] * [rule.gradient_unit, rule.hessian_unit]).T
        values = settings.step_size * _newton_steps(gradients, hessians, rule)
        tree = growth.to_tree(data.layout.host, values[:, None], hessians, output)

        router, margins = self._grower.router, self._targets[0].margins[output]
        router.add_leaf_values(tree, margins)
        if draws is not None:
            router.follow(growth, draws)
            router.add_leaf_values(tree, margins)
        if self._validation_router:
            self._validation_router.follow(growth)
            self._validation_router.add_leaf_values(tree, self._targets[1].margins[output])
        return tree

    def mean_losses(self) -> list[float]:
        """Of the training rows, and of the validation rows if there are any."""
        tallies = self._device.zeros((len(self._sets), TALLY_SLOTS), np.int64)
        for i, targets in enumerate(self._targets):
            self._kernels.tally_losses(self._loss_code, targets, tallies[i])
        totals = self._totals(tallies)
        return [total / rows.total_weight for total, rows in zip(totals, self._sets, strict=True)]

    def _gradients(
        self, output: int, draws: DeviceArray | None
    ) -> tuple[list[Summand], HostArray, SplitRule]:
        kernels, settings = self._kernels, self._settings
        tallies = kernels.gradients(self._loss_code, self._targets[0], output, self._pairs)
        magnitude, hessian = self._totals(tallies)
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
        )
        return summands, totals, rule

    def _totals(self, tallies: DeviceArray) -> list[float]:
        totals = [
            tally_total(tally) for tally in self._group.allreduce(self._device.to_host(tallies))
        ]
        if not all(map(math.isfinite, totals)):
            raise InputError(
                "Boosting diverged: the loss overflowed. Raise regLambda or lower stepSize."
            )
        return totals

    def _new_targets(self, rows: BinnedRows) -> Targets:
        device = self._device
        return Targets(
            device.to_device(rows.labels),
            device.to_device(rows.weights),
            device.to_device(np.repeat(self.base[:, None], rows.n_rows, axis=1)),
            device.empty(rows.n_rows if self.loss == "softmax" else 0, np.float64),
        )


def _newton_steps(gradients: HostArray, hessians: HostArray, rule: SplitRule) -> HostArray:
    shrunk = np.sign(gradients) * np.maximum(np.abs(gradients) - rule.reg_alpha, 0)
    steps = np.zeros(len(gradients))  # where the sample left the root empty
    np.divide(-shrunk, hessians + rule.reg_lambda, out=steps, where=hessians > 0)
    return steps + 0.0
