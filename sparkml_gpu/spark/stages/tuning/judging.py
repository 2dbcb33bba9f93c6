"""Scores many models in one pass over the rows, and computes their metric where the rows are."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml import evaluation as stock
from pyspark.ml.evaluation import Evaluator
from pyspark.sql import Column, DataFrame, functions, types

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.reduction_kernels import ReductionKernels
from sparkml_gpu.devices.selection import Trials
from sparkml_gpu.reductions.evaluation import Areas, Confusion, Errors, LogLoss, Measure
from sparkml_gpu.reductions.partials import BLOCK_VALUES, Aggregation, Batches, Partial, joined
from sparkml_gpu.spark.columns import bridge, inputs
from sparkml_gpu.spark.columns.result_batches import Compute
from sparkml_gpu.spark.columns.selections import Selection
from sparkml_gpu.spark.run.exchange import aggregate
from sparkml_gpu.spark.session.shipping import within_plan_limit
from sparkml_gpu.spark.stages.group import GroupModel

# Points of 32 bytes: for the curves of all models together, and the fewest for one.
_CURVE_POINTS, _FEWEST_POINTS = 2**20, 2**15
_UNUSABLE = "unusable"


def judge(models: Sequence[Any], frame: DataFrame, evaluator: Evaluator) -> list[float | None]:
    """What `evaluator` would say of each model's `transform`, or None where only it can say."""
    values: list[float | None] = [None] * len(models)
    if not (known := _measure_of(evaluator, len(models))):
        return values
    measure, output = known
    passes: dict[str, dict[int, tuple[Compute, int]]] = defaultdict(dict)
    selections = {}
    for index, model in enumerate(models):
        if not isinstance(model, GroupModel) or not (scoring := model._scoring(frame)):
            continue
        names = [result.name for result in scoring.results]
        if output in names and scoring.features and (truth := _truth(model, frame, evaluator)):
            needed = [*scoring.packed, *truth]
            key = repr((scoring.features.column, needed))
            selections[key] = Selection.of_features(frame, scoring.features, needed)
            passes[key][index] = scoring.compute, names.index(output)
    for key, scorers in passes.items():
        tables = within_plan_limit(frame.sparkSession, partial(_tables, measure, scorers))
        judging = _Judging(output, measure, tables)
        total = aggregate(selections[key], judging, "cpu", large=isinstance(measure, Areas))
        if total is not None and _UNUSABLE not in total:
            for index in scorers:
                values[index] = measure.value(total[str(index)])
    return values


def _measure_of(evaluator: Any, n_models: int) -> tuple[Measure, str] | None:
    """With the column that it reads. A subclass may compute anything."""
    if type(evaluator) is stock.RegressionEvaluator:
        errors = Errors(evaluator.getMetricName(), evaluator.getThroughOrigin())
        return errors, evaluator.getPredictionCol()
    if type(evaluator) is stock.BinaryClassificationEvaluator:
        points = max(_FEWEST_POINTS, _CURVE_POINTS // n_models)
        areas = Areas(evaluator.getMetricName(), evaluator.getNumBins(), points)
        return areas, evaluator.getRawPredictionCol()
    if type(evaluator) is not stock.MulticlassClassificationEvaluator:
        return None
    if (name := str(evaluator.getMetricName())) == "logLoss":
        return LogLoss(name, evaluator.getEps()), evaluator.getProbabilityCol()
    confusion = Confusion(name, evaluator.getMetricLabel(), evaluator.getBeta())
    return confusion, evaluator.getPredictionCol()


def _truth(model: Any, frame: DataFrame, evaluator: Any) -> list[Column] | None:
    """The evaluator's label and weight, if they are to be had without `transform`."""
    numbers = {
        field.name: bridge.column(field.name).cast("double")
        for field in frame.schema
        if isinstance(field.dataType, types.NumericType)
        and field.name in evaluator.extractParamMap().values()
    }
    if indexed := model._setting("indexedLabelCol"):
        label = bridge.find_field(frame, model.getLabelCol(), "labelCol")
        numbers[indexed] = inputs.class_numbers(label, model.labels, model.numClasses)
    weight = evaluator.isDefined("weightCol") and evaluator.getWeightCol()
    if evaluator.getLabelCol() not in numbers or (weight and weight not in numbers):
        return None
    weights = numbers[weight] if weight else functions.lit(1.0)
    return [numbers[evaluator.getLabelCol()].alias("label"), weights.alias("weight")]


@dataclass(frozen=True)
class _Judging(Aggregation):
    """A partial has a table for each model, by its index."""

    measure: Measure
    tables: Callable[[Batches], Iterator[Partial]]

    def trials(self) -> Trials:
        return ()  # each model chooses its own device

    def partials(
        self, kernels: ReductionKernels, batches: Batches, partition: int
    ) -> Iterator[Partial]:
        return self.tables(batches)

    def merge(self, held: Partial, other: Partial) -> None:
        if _UNUSABLE in held | other:
            held[_UNUSABLE] = np.zeros(1)
            return
        for name, table in other.items():
            held[name] = self.measure.compact(np.vstack([held[name], table]))


def _tables(
    measure: Measure, scorers: dict[int, tuple[Compute, int]], batches: Batches
) -> Iterator[Partial]:
    """One model at a time is on the device, for a large block of rows."""
    for batch in joined(batches, BLOCK_VALUES):
        labels, weights = (
            batch[name].to_numpy(zero_copy_only=False) for name in ("label", "weight")
        )
        if not (np.isfinite([labels, weights]).all() and (weights >= 0).all()):
            yield {_UNUSABLE: np.zeros(1)}
            continue
        rows = batch.to_struct_array()
        yield {
            str(index): measure.table(labels, weights, _scores(compute, output, rows))
            for index, (compute, output) in scorers.items()
        }


def _scores(compute: Compute, output: int, rows: pa.StructArray) -> HostArray:
    return np.concatenate([arrays[output] for arrays in compute(iter([rows]))])
