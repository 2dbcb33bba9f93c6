"""Scores a linear model inside classic Spark's JVM."""

import math
from typing import Any

from pyspark.sql import Column, functions

from sparkml_gpu.linear.model import LinearFit
from sparkml_gpu.spark.columns import bridge, checks, twins
from sparkml_gpu.spark.columns.twins import Twin
from sparkml_gpu.spark.session.jvm_calls import (
    VECTOR,
    as_column,
    as_object,
    call,
    constant,
    dense_vector,
)
from sparkml_gpu.spark.session.stock_twins import jvm_vector


def margin(name: str, fitted: LinearFit) -> Column:
    """Of a model with one output. `name` is a vector column's."""
    coefficients = constant(jvm_vector(fitted.coefficients[0]), VECTOR)
    intercept = checks.first_term(float(fitted.intercepts[0]), name, fitted.encoding.count)
    total = intercept + call(coefficients, "dot", "double", as_object(bridge.column(name)))
    # Dense coefficients pass on any NaN or infinity, which spares a look at each value. The
    # remainder turns an infinity into NaN, and leaves any other number as it is.
    return functions.nanvl(total % math.inf, checks.not_finite(name))


def binomial(name: str, fitted: LinearFit, margin_cut: float) -> Twin:
    log_odds = twins.value()
    chances = [1 / (1 + functions.exp(each)) for each in (log_odds, -log_odds)]
    vectors = [dense_vector(functions.array(*pair)) for pair in ((-log_odds, log_odds), chances)]
    return Twin(margin(name, fitted), [*vectors, (log_odds > margin_cut).cast("double")])


def multinomial(name: str, fitted: LinearFit, stock: Any) -> Twin:
    """`stock` is MLlib's model in the JVM."""
    model, raw = constant(stock, fitted.MLLIB_CLASS), as_object(twins.value())
    given = as_object(checks.finite(name, fitted.encoding.count))
    chances = as_column(call(model, "raw2probability", VECTOR, raw))
    results = [twins.value(), chances, call(model, "raw2prediction", "double", raw)]
    return Twin(as_column(call(model, "predictRaw", VECTOR, given)), results)
