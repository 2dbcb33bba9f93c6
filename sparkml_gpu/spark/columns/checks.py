"""What tasks check of a vector, as expressions, for stages that stay in classic Spark's JVM."""

from pyspark.sql import Column, functions

from sparkml_gpu.arrays.columns import null_row, wrong_size
from sparkml_gpu.spark.columns import bridge
from sparkml_gpu.spark.session.jvm_calls import as_object, call
from sparkml_gpu.training.one_hot import MAX_VALUE


def of_size(name: str, width: int) -> Column:
    """The vector, which may be null, or an error if it has another size."""
    vector = bridge.column(name)
    fields = functions.unwrap_udt(vector)
    size = functions.greatest(fields["size"], functions.array_size(fields["values"]))
    return functions.when(size != width, _wrong_size(name, size, width)).otherwise(vector)


def finite(name: str, width: int) -> Column:
    """The vector, or an error where `OneHot.checked` would raise one. MLlib passes NaN on."""
    present = functions.coalesce(of_size(name, width), _null(name))
    return functions.when(_is_too_large(name), not_finite(name)).otherwise(present)


def first_term(term: float, name: str, width: int, must_be_finite: bool = False) -> Column:
    """`term`, or an error for a bad row. In a sum, it shares the object of the other terms."""
    vector = as_object(bridge.column(name))
    size = call(vector, "size", "integer")
    is_sound = size == width
    if must_be_finite:  # one quick pass clears all but rows near the limit
        is_sound &= call(vector, "dot", "double", vector) < MAX_VALUE**2 / 2
    checked = functions.when(is_sound, term).when(size.isNull(), _null(name))
    checked = checked.when(size != width, _wrong_size(name, size, width))
    if must_be_finite:
        checked = checked.when(_is_too_large(name), not_finite(name))
    return checked.otherwise(term)


def not_finite(name: str) -> Column:
    fault = f"NaN, an infinity or a value beyond ±{MAX_VALUE:g}. Drop or fill such rows"
    return functions.raise_error(f"Column '{name}' has {fault}.")


def _is_too_large(name: str) -> Column:
    values = functions.unwrap_udt(bridge.column(name))["values"]
    largest = functions.greatest(functions.array_max(values), -functions.array_min(values))
    return largest > MAX_VALUE  # to Spark, NaN is the largest number


def _null(name: str) -> Column:
    return functions.raise_error(str(null_row(name)))


def _wrong_size(name: str, size: Column, width: int) -> Column:
    before, _, after = str(wrong_size(name, "{}", width)).rpartition("{}")
    parts = functions.array(functions.lit(before), size.cast("string"), functions.lit(after))
    # Spark counts a join as costly, and so copies no expression that has one into a filter.
    return functions.raise_error(functions.array_join(parts, ""))
