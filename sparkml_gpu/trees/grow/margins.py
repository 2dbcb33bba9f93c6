"""The running scores of one worker's rows, for both kinds of boosting."""

import math
from collections.abc import Sequence

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import Loss, Targets
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.fixed_point import Magnitude
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.data.dataset import Dataset
from sparkml_gpu.trees.grow.growing import Router
from sparkml_gpu.trees.grow.growth import Growth
from sparkml_gpu.trees.model.ensemble import Tree


class Margins:
    def __init__(self, worker: Worker, data: Dataset, loss: Loss, base: HostArray) -> None:
        """Rows that an initial model has scored start from there, and not from `base`."""
        self._worker, self._kernels, self._loss = worker, TreeKernels.on(worker.device), loss
        self._device = device = worker.device
        self._sets = [rows for rows in (data.training, data.validation) if rows]
        self._targets = [
            Targets(
                device.to_device(rows.labels),
                device.to_device(rows.weights),
                device.to_device(
                    np.repeat(base[:, None], rows.n_rows, axis=1)
                    if rows.starts is None
                    else rows.starts.T.copy()
                ),
                None if rows.offsets is None else device.to_device(rows.offsets),
                device.empty(rows.n_rows if len(base) > 1 else 0, np.float64),
            )
            for rows in self._sets
        ]
        self._validation_router = data.validation and Router(
            self._kernels, data.validation.bins, data.layout, data.validation.n_rows
        )
        self.losses: tuple[list[float], list[float]] = [], []

    def gradients(
        self, pairs: DeviceArray, output: int = 0, moments: DeviceArray | None = None
    ) -> list[Magnitude]:
        """Writes the training rows' pairs as floats. Returns the group's two magnitudes.

        Any `moments` have a third. A round of softmax begins with output 0.
        """
        tallies = self._kernels.gradients(self._loss, self._targets[0], output, pairs, moments)
        return self._totals(np.delete(self._device.to_host(tallies), 2, axis=0))

    def residuals(self) -> DeviceArray:
        """Of the training rows, for a single output."""
        return self._targets[0].labels - self._with_offsets(0)[0]

    def of_validation(self) -> DeviceArray:
        """float64, (outputs, rows)."""
        return self._with_offsets(1)

    def add(
        self,
        growth: Growth,
        output: int,
        router: Router,
        draws: DeviceArray | None,
        factor: float,
        centre: float = 0.0,
    ) -> None:
        """Adds (centre + step) * factor. `router` has the drawn rows in the leaves already."""
        add, margins = self._kernels.add_leaf_values, self._targets[0].margins[output]
        leaves = self._kernels.list_leaves(growth.made, centre, factor)
        add(router.rows, *leaves, margins)
        if draws is not None:
            router.follow(growth, draws)
            add(router.rows, *leaves, margins)
        if self._validation_router:
            self._validation_router.follow(growth)
            add(self._validation_router.rows, *leaves, self._targets[1].margins[output])

    def replay(self, trees: Sequence[Tree], data: Dataset) -> None:
        """Adds trees that were grown on these very bins, to the same bits as `add` did."""
        if trees:
            router = Router(self._kernels, data.training.bins, data.layout, data.training.n_rows)
            for tree in trees:
                growth = Growth.of_tree(self._device, tree, data.layout)
                router.follow(growth)
                self.add(growth, tree.output, router, None, tree.weight)

    def swap_outputs(self, shares: Sequence[range]) -> None:
        """Each worker of the team has added to its share of the outputs, and gets the others'."""
        team, device = self._worker.team, self._device
        own = shares[team.rank]
        for targets in self._targets:
            parts = team.all_gather(device.to_host(targets.margins[own.start : own.stop]))
            for share, part in zip(shares, parts, strict=True):
                if share != own:
                    heard = np.frombuffer(part, np.float64).reshape(len(share), -1)
                    targets.margins[share.start : share.stop] = device.to_device(heard)

    def record_losses(
        self, pairs: DeviceArray, moments: DeviceArray | None = None
    ) -> list[Magnitude]:
        """The same wait serves `gradients` of `pairs` and, for a third magnitude, of `moments`."""
        gradients, (training, *held_out) = self._kernels.gradients, self._targets
        tallies = [gradients(self._loss, training, 0, pairs, moments)]
        tallies += [gradients(self._loss, each, 0, None)[2:] for each in held_out]
        arriving = list(map(self._device.to_host_later, tallies))
        totals = self._totals(np.vstack([each() for each in reversed(arriving)][::-1]))
        of_moments = [] if moments is None else [totals.pop(3)]
        for history, losses, rows in zip(self.losses, totals[2:], self._sets, strict=False):
            history.append(losses.total / rows.total_weight)
        return totals[:2] + of_moments

    def report(self, n_rounds: int, last: bool) -> None:
        training, validation = self.losses
        held_out = f", validation {validation[-1]:.6g}" if validation else ""
        text = f"Round {len(training)}/{n_rounds}: loss {training[-1]:.6g}{held_out}"
        self._worker.progress(text, last)

    def _totals(self, tallies: HostArray) -> list[Magnitude]:
        totals = list(map(Magnitude.of_tally, self._worker.group.allreduce(tallies)))
        if not all(math.isfinite(each.total) for each in totals):
            raise InputError(
                "Boosting diverged: the loss overflowed. Lower stepSize, or check that any offset "
                "is on the scale of the margins."
            )
        return totals

    def _with_offsets(self, number: int) -> DeviceArray:
        """Of the training rows (0) or the validation rows (1)."""
        targets = self._targets[number]
        return targets.margins if targets.offsets is None else targets.margins + targets.offsets
