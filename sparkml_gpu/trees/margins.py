"""The running scores of one worker's rows, for both kinds of boosting."""

import math

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import SOFTMAX, TALLY_SLOTS, Targets
from sparkml_gpu.errors import InputError
from sparkml_gpu.trees.dataset import Dataset
from sparkml_gpu.trees.fixed_point import tally_total
from sparkml_gpu.trees.growing import Growth, Router
from sparkml_gpu.trees.model import History, Tree
from sparkml_gpu.trees.worker import Worker


class Margins:
    def __init__(self, worker: Worker, data: Dataset, loss: int, base: HostArray) -> None:
        self._worker, self._kernels, self._loss = worker, worker.kernels, loss
        self._device = device = worker.kernels.device
        self._sets = [rows for rows in (data.training, data.validation) if rows]
        self._targets = [
            Targets(
                device.to_device(rows.labels),
                device.to_device(rows.weights),
                device.to_device(np.repeat(base[:, None], rows.n_rows, axis=1)),
                device.empty(rows.n_rows if loss == SOFTMAX else 0, np.float64),
            )
            for rows in self._sets
        ]
        self._validation_router = data.validation and Router(
            self._kernels, data.validation.bins, data.layout, data.validation.n_rows
        )
        self._losses: tuple[list[float], list[float]] = [], []
        if loss == SOFTMAX:
            self._mean_losses()  # for `log_sums`

    @property
    def history(self) -> History:
        """Its lists grow with each `record_losses`."""
        return History(*self._losses)

    def gradients(self, pairs: DeviceArray, output: int = 0, flags: int = 0) -> list[float]:
        """Writes the training rows' pairs as floats. Returns the group's two sums of magnitudes."""
        tallies = self._kernels.gradients(self._loss | flags, self._targets[0], output, pairs)
        return self._totals(tallies)

    def add(self, tree: Tree, growth: Growth, router: Router, draws: DeviceArray | None) -> None:
        """`router` has the drawn rows in the tree's leaves already."""
        margins = self._targets[0].margins[tree.output]
        router.add_leaf_values(tree, margins)
        if draws is not None:
            router.follow(growth, draws)
            router.add_leaf_values(tree, margins)
        if self._validation_router:
            self._validation_router.follow(growth)
            self._validation_router.add_leaf_values(tree, self._targets[1].margins[tree.output])

    def record_losses(self) -> None:
        for history, loss in zip(self._losses, self._mean_losses(), strict=False):
            history.append(loss)

    def report(self, n_rounds: int, last: bool) -> None:
        training, validation = self._losses
        held_out = f", validation {validation[-1]:.6g}" if validation else ""
        text = f"Round {len(training)}/{n_rounds}: loss {training[-1]:.6g}{held_out}"
        self._worker.progress(text, last)

    def _mean_losses(self) -> list[float]:
        tallies = self._device.zeros((len(self._sets), TALLY_SLOTS), np.int64)
        for i, targets in enumerate(self._targets):
            self._kernels.tally_losses(self._loss, targets, tallies[i])
        totals = self._totals(tallies)
        return [total / rows.total_weight for total, rows in zip(totals, self._sets, strict=True)]

    def _totals(self, tallies: DeviceArray) -> list[float]:
        totals = list(map(tally_total, self._worker.group.allreduce(self._device.to_host(tallies))))
        if not all(map(math.isfinite, totals)):
            raise InputError("Boosting diverged: the loss overflowed. Lower stepSize.")
        return totals
