"""What the summaries of linear models share. They are queries, so they work under Connect too."""

from functools import cached_property
from typing import Any

from pyspark.sql import Column, DataFrame, functions

from sparkml_gpu.spark.columns import bridge, inputs


class Summary:
    """Its figures are computed when they are first asked for."""

    def __init__(self, model: Any, dataset: DataFrame) -> None:
        """`model` is a copy, so that later changes to its Params do not reach the summary."""
        if not hasattr(dataset, "sparkSession"):
            raise TypeError(f"dataset must be a DataFrame, and is a {type(dataset).__name__}.")
        for name in ("predictionCol", "probabilityCol"):
            if model.hasParam(name) and not model.getOrDefault(name):
                model._set(**{name: f"{name.removesuffix('Col')}_{model.uid}"})
        self._model, self._dataset = model, dataset

    @cached_property
    def predictions(self) -> DataFrame:
        """The result of `transform`."""
        scored: DataFrame = self._model.transform(self._dataset)
        return scored

    @property
    def predictionCol(self) -> str:
        return str(self._model.getPredictionCol())

    @property
    def labelCol(self) -> str:
        return str(self._model.getLabelCol())

    @property
    def featuresCol(self) -> str:
        return str(self._model.getFeaturesCol())

    def _weight_column(self) -> str | None:
        name: str | None = self._model._setting("weightCol")
        return name if name and name.lower() in map(str.lower, self.predictions.columns) else None

    def _scored(self, **more: Column) -> DataFrame:
        """The columns label, prediction and weight. Rows that lack weightCol weigh 1."""
        frame, weight = self.predictions, self._weight_column()
        label = bridge.find_field(frame, self.labelCol, "labelCol")
        names = getattr(self._model._fitted, "class_names", None)
        weights = inputs.number_column(frame, weight, "weightCol") if weight else None
        columns = {
            "label": inputs.class_numbers(label, names, len(names or ())),
            "prediction": bridge.column(self.predictionCol),
            "weight": functions.lit(1.0) if weights is None else weights,
        }
        absent = functions.raise_error(f"Column '{self.labelCol}' has a null. Drop those rows.")
        columns["label"] = functions.coalesce(columns["label"], absent)
        return frame.select(*(column.alias(name) for name, column in (columns | more).items()))


class TrainingSummary(Summary):
    @property
    def objectiveHistory(self) -> list[float]:
        """The objective at the start, and after each iteration."""
        return list(self._model._fitted.history)

    @property
    def totalIterations(self) -> int:
        return len(self.objectiveHistory) - 1
