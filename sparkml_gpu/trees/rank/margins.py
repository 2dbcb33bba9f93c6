"""The running scores of a ranker, whose gradients come from pairs of rows within a query."""

import numpy as np
import pyarrow.compute as pc

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.ranking_kernels import Ranked
from sparkml_gpu.errors import InputError
from sparkml_gpu.training.fixed_point import Magnitude, total_magnitude
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees import objectives
from sparkml_gpu.trees.boost.settings import BoostingSettings
from sparkml_gpu.trees.data.dataset import BinnedRows, Dataset
from sparkml_gpu.trees.grow.margins import Margins
from sparkml_gpu.trees.rank.judge import Judge, gains_of, query_weights, shares

_ALL_RANKS = 2**31


class _Queries:
    """One worker's training queries, or its validation queries."""

    def __init__(
        self, worker: Worker, rows: BinnedRows, settings: BoostingSettings, columns: Columns
    ) -> None:
        assert rows.queries is not None
        self._group, self._k, self.groups = worker.group, settings.k, rows.queries
        gains = gains_of(rows.labels, settings.gain_type, str(columns.label))
        self.judge = Judge(worker.device, self.groups, gains)
        weights = query_weights(self.groups, rows.weights, columns.weight)
        self._weights = weights * self.judge.has_relevant
        self.total_weight = total_magnitude(self._group, self._weights)

    def mean(self, ranked: Ranked, metric: str) -> float:
        """Over all workers' queries that have a relevant row."""
        scores = self.judge.scores(ranked, metric, self._k)
        return total_magnitude(self._group, scores * self._weights) / self.total_weight


class QueryMargins(Margins):
    """Its losses are 1 - NDCG at k."""

    def __init__(
        self, worker: Worker, data: Dataset, settings: BoostingSettings, columns: Columns
    ) -> None:
        super().__init__(worker, data, objectives.GIVEN, np.zeros(1))
        self._settings, self._objective = settings, settings.objective(0)
        self._queries = [_Queries(worker, rows, settings, columns) for rows in self._sets]
        self._check(data, columns)
        self._norms = self._device.to_device(shares(1.0, self._best_sums()))

    def gradients(
        self, pairs: DeviceArray, output: int = 0, moments: DeviceArray | None = None
    ) -> list[Magnitude]:
        return self._pull(pairs, self._ranked(0))

    def record_losses(
        self, pairs: DeviceArray, moments: DeviceArray | None = None
    ) -> list[Magnitude]:
        rankings = list(map(self._ranked, range(len(self._queries))))
        for history, queries, ranked in zip(self.losses, self._queries, rankings, strict=False):
            history.append(1 - queries.mean(ranked, "ndcg"))
        self._last_ranked = rankings[-1]
        return self._pull(pairs, rankings[0])

    def validation_score(self) -> float:
        """As of `record_losses`."""
        return self._queries[1].mean(self._last_ranked, self._settings.validation_metric)

    def _ranked(self, number: int) -> Ranked:
        return self._queries[number].judge.kernels.rank(self._with_offsets(number)[0])

    def _pull(self, pairs: DeviceArray, ranked: Ranked) -> list[Magnitude]:
        kernels, truncation = self._queries[0].judge.kernels, self._settings.truncation_level
        found = kernels.pull(ranked, self._objective.code, truncation, self._norms)
        given = self._targets[0]._replace(labels=found[0], margins=found[1:], offsets=None)
        tallies = self._kernels.gradients(self._loss, given, 0, pairs)
        return self._totals(self._device.to_host(tallies[:2]))

    def _best_sums(self) -> HostArray:
        """By query, what takes the change of a swap to that of a metric from 0 to 1."""
        judge = self._queries[0].judge
        if self._objective is objectives.NDCG:
            return judge.best("ndcg", self._settings.truncation_level)
        if self._objective is objectives.MAP:
            return judge.best("map", _ALL_RANKS)
        return np.ones(len(self._queries[0].groups.keys))

    def _check(self, data: Dataset, columns: Columns) -> None:
        training, *held_out = self._queries
        labels = data.training.labels
        by_hits = self._objective is objectives.MAP
        n_useful = len(training.groups.varying(labels > 0 if by_hits else labels))
        if not self._worker.group.allreduce(np.array([n_useful]))[0]:
            wanted = "0 and a label above 0" if by_hits else "two different labels"
            raise InputError(
                f"No training query of '{columns.key}' has {wanted} in '{columns.label}', so there "
                "is no order to learn. Check that queryCol names what several rows compete for."
            )
        for validation in held_out:
            keys = validation.groups.keys
            if len(keys) and len(training.groups.keys):  # or the empty ones have no type
                for key in keys.filter(pc.is_in(keys, training.groups.keys))[:1]:
                    raise InputError(
                        f"Column '{columns.validation}' marks only some rows of the query "
                        f"{key.as_py()!r}. Mark whole queries, as by a hash of '{columns.key}'."
                    )
            if not validation.total_weight:
                raise InputError(
                    f"No validation query has a label above 0 in '{columns.label}'. Mark more "
                    f"queries in '{columns.validation}'."
                )
