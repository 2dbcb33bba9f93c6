"""What tasks check of a vector, as expressions, for stages that stay in classic Spark's JVM."""

from pyspark.sql import Column, functions

from sparkml_gpu.arrays.columns import null_row, wrong_size
from sparkml_gpu.spark.columns import bridge
from sparkml_gpu.spark.session.jvm_calls import as_object, call
from sparkml_gpu.training.one_hot import MAX_VALUE


def of_size(name: str, width: int) -> Column:
    """The vector, which may be null, or an error if it has another size.

    With a width of 0 any will do, and the error only makes the expression look costly to Spark.
    """
    vector = bridge.column(name)
    fields = functions.unwrap_udt(vector)
    size = functions.greatest(fields["size"], functions.array_size(fields["values"]))
    error = functions.raise_error(_wrong_size(name, size, width))
    return functions.when(size != width if width else size < 0, error).otherwise(vector)


def finite(name: str, width: int) -> Column:
    """The vector, or an error where `OneHot.checked` would raise one. MLlib passes NaN on."""
    present = functions.coalesce(of_size(name, width), functions.raise_error(str(null_row(name))))
    return functions.when(_is_too_large(name), not_finite(name)).otherwise(present)


def first_term(term: float, name: str, width: int, must_be_finite: bool = False) -> Column:
    """`term`, or an error for a bad row. In a sum, it shares the object of the other terms."""
    vector = as_object(bridge.column(name))
    size = call(vector, "size", "integer")
    is_sound, fault = size == width, functions.when(size.isNull(), str(null_row(name)))
    fault = fault.when(size != width, _wrong_size(name, size, width))
    if must_be_finite:  # one quick pass clears all but rows near the limit
        is_short = call(vector, "dot", "double", vector) < MAX_VALUE**2 / 2
        is_sound &= is_short | ~_is_too_large(name)
        fault = fault.otherwise(_not_finite(name))
    # One error for all faults, as Spark takes milliseconds to plan each.
    return functions.when(is_sound, term).otherwise(functions.raise_error(fault))


def not_finite(name: str) -> Column:
    return functions.raise_error(_not_finite(name))


def _not_finite(name: str) -> str:
    fault = f"NaN, an infinity or a value beyond ±{MAX_VALUE:g}. Drop or fill such rows"
    return f"Column '{name}' has {fault}."


def _is_too_large(name: str) -> Column:
    values = functions.unwrap_udt(bridge.column(name))["values"]
    largest = functions.greatest(functions.array_max(values), -functions.array_min(values))
    return largest > MAX_VALUE  # to Spark, NaN is the largest number


def _wrong_size(name: str, size: Column, width: int) -> Column:
    before, _, after = str(wrong_size(name, "{}", width)).rpartition("{}")
    parts = functions.array(functions.lit(before), size.cast("string"), functions.lit(after))
    # Spark counts a join as costly, and so copies no expression that has one into a filter.
    return functions.array_join(parts, "")
