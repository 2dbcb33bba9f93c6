"""The summaries of a linear regression, with MLlib's members."""

import math
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame, functions

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.stages.linear.summaries import Summary, TrainingSummary
from sparkml_gpu.training.intake import no_rows

# As text, they reach the JVM in one call.
_TERMS = {
    "rows": "count_if(weight > 0)",
    "weight": "sum(weight)",
    "weight2": "sum(weight * weight)",
    "about_zero": "sum(weight * (label * label))",
    "error": "sum(weight * error)",
    "absolute_error": "sum(weight * abs(error))",
    "error2": "sum(weight * (error * error))",
    "lowest": "min(error * sqrt(weight))",
    "highest": "max(error * sqrt(weight))",
}


class LinearRegressionSummary(Summary):
    @property
    def explainedVariance(self) -> float:
        bias = self._mean("error")
        return self._squares("prediction") / self._sums["weight"] + bias * bias

    @property
    def meanAbsoluteError(self) -> float:
        return self._mean("absolute_error")

    @property
    def meanSquaredError(self) -> float:
        return self._mean("error2")

    @property
    def rootMeanSquaredError(self) -> float:
        return math.sqrt(self.meanSquaredError)

    @property
    def r2(self) -> float:
        """As in MLlib, the label's variance takes weights to be of reliability."""
        sums, weight = self._sums, self._sums["weight"]
        total = sums["about_zero"]
        if self._model.getFitIntercept():
            total = _divided(self._squares("label") * (weight - 1), weight - self._mean("weight2"))
        return 1 - _divided(sums["error2"], total)

    @property
    def r2adj(self) -> float:
        free_rows = self.numInstances - self._model.getFitIntercept()
        return 1 - (1 - self.r2) * _divided(free_rows, self.degreesOfFreedom)

    @property
    def residuals(self) -> DataFrame:
        scored = self._scored()
        return scored.select((scored.label - scored.prediction).alias("residuals"))

    @property
    def numInstances(self) -> int:
        """The rows that have any weight."""
        return int(self._sums["rows"])

    @property
    def degreesOfFreedom(self) -> int:
        model = self._model
        fitted = model.numFeatures - model._fitted.n_references + model.getFitIntercept()
        return self.numInstances - int(fitted)

    @property
    def devianceResiduals(self) -> list[float]:
        """The lowest and the highest residual, each times the root of its weight."""
        return [self._sums["lowest"], self._sums["highest"]]

    @property
    def coefficientStandardErrors(self) -> list[float]:
        """With that of any intercept last. Infinite for a coefficient that was held at zero."""
        variances = self._variances()
        noise = _divided(self._sums["error2"], self.degreesOfFreedom)
        with np.errstate(invalid="ignore"):
            return list(map(float, np.sqrt(variances * noise)))

    @property
    def tValues(self) -> list[float]:
        errors, fitted = self.coefficientStandardErrors, self._model._fitted
        estimates = np.append(fitted.coefficients, fitted.intercepts)
        return list(map(_divided, estimates, errors))

    @property
    def pValues(self) -> list[float]:
        """Two-sided."""
        from scipy.special import stdtr  # which is slow to import

        return list(map(float, 2 * stdtr(self.degreesOfFreedom, -np.abs(self.tValues))))

    def _variances(self) -> HostArray:
        raise InputError(
            "Standard errors are only in the training summary of a fit by the normal equations, "
            "without L1, on features that are not collinear."
        )

    def _mean(self, name: str) -> float:
        return self._sums[name] / self._sums["weight"]

    def _squares(self, name: str) -> float:
        """About the column's mean."""
        return self._sums[f"{name}2"] - self._sums[name] * self._mean(name)

    @cached_property
    def _sums(self) -> dict[str, float]:
        """Labels and predictions are measured from near them, so squares keep their digits."""
        scored = self._scored()
        if self._weight_column():  # Spark's variance takes no weights, so some label is the origin
            if (first := scored.select("label").first()) is None:
                raise no_rows()
            scored = scored.withColumn("origin", functions.lit(first.label))
            moments = "sum(weight * ({0} - origin))", "sum(weight * pow({0} - origin, 2))"
        else:
            moments = "0", "var_pop({0}) * count(*)"
        terms = dict(_TERMS)
        for name in ("label", "prediction"):
            terms[name], terms[f"{name}2"] = (each.format(name) for each in moments)
        errors = scored.selectExpr("*", "label - prediction AS error")
        [sums] = errors.selectExpr(*(f"{sql} AS `{name}`" for name, sql in terms.items())).collect()
        if sums.weight is None:
            raise no_rows()
        if sums.weight == 0:
            raise InputError(
                f"Column '{self._weight_column()}' is 0 in every row. Give some rows weight."
            )
        return sums.asDict()


class LinearRegressionTrainingSummary(LinearRegressionSummary, TrainingSummary):
    """On the training rows."""

    def _variances(self) -> HostArray:
        variances: HostArray | None = self._model._fitted.variances
        return super()._variances() if variances is None else variances


def _divided(part: float, whole: float) -> float:
    """Infinite or NaN for a zero, as in the JVM."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.divide(part, whole))
