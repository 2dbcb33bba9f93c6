"""Makes the stock MLlib stage that has the numbers of one of ours."""

import importlib
import json
import posixpath
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyspark.ml.common import _py2java
from pyspark.ml.linalg import DenseMatrix, DenseVector, MatrixUDT, VectorUDT
from pyspark.ml.wrapper import JavaWrapper
from pyspark.sql import DataFrame, SparkSession, functions, types

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.session.compat import write_metadata

_SCALARS = {bool: types.BooleanType(), int: types.IntegerType(), float: types.DoubleType()}


def feature_function(name: str, *arrays: HostArray | DenseMatrix, **params: Any) -> Any:
    """What a feature stage does to each vector. Its constructor takes `arrays` after the uid."""
    stage: Any = JavaWrapper._new_java_obj(
        f"org.apache.spark.ml.feature.{name}", name, *map(_as_cell, arrays)
    )
    for param, value in {**params, "inputCol": "given", "outputCol": "made"}.items():
        stage.set(param, value)
    given = functions.lit(None).cast(VectorUDT()).alias("given")
    plan = stage.transform(SparkSession.active().range(0).select(given)._jdf).queryExecution()
    return plan.analyzed().projectList().last().child().function()


def jvm_vector(values: HostArray | list[float]) -> Any:
    return _py2java(SparkSession.active().sparkContext, DenseVector(values))


def stock_class(jvm_name: str) -> Any:
    module, _, name = jvm_name.replace("org.apache.spark", "pyspark").rpartition(".")
    return getattr(importlib.import_module(module), name)


def constructed(jvm_name: str, uid: str, arguments: Sequence[Any]) -> Any:
    """On classic Spark, with no job."""
    return stock_class(jvm_name)(JavaWrapper._new_java_obj(jvm_name, uid, *arguments))


def old_kmeans(centres: HostArray, measure: str, cost: float, n_rounds: int) -> Any:
    """The model of the RDD API, which MLlib's wraps. The centres cross in one call."""
    context: Any = SparkSession.active().sparkContext
    old = context._jvm.org.apache.spark.mllib
    matrix = old.linalg.Matrices.fromML(_py2java(context, _as_cell(centres)))
    matrix.rowIter().copyToArray(
        rows := context._gateway.new_array(old.linalg.Vector, len(centres))
    )
    return old.clustering.KMeansModel(rows, measure, cost, n_rounds)


def with_params(stock: Any, params: Mapping[str, Any]) -> Any:
    """Also in the JVM, which `predict` would not tell. Those that it lacks are left out."""
    stock._set(**{name: value for name, value in params.items() if stock.hasParam(name)})
    stock._transfer_params_to_java()
    return stock


@contextmanager
def folder_for_stock(spark: SparkSession, path: str | None) -> Iterator[str]:
    """`path`, or else a temporary one on a local session."""
    if path is not None:
        yield path
    elif str(spark.conf.get("spark.master", "")).startswith("local"):
        with tempfile.TemporaryDirectory() as folder:
            yield f"file://{Path(folder, 'model')}"
    else:
        raise InputError(
            "Under Spark Connect, give to_mllib(path) a new folder that the driver and the "
            "executors can reach: MLlib takes a model only from storage."
        )


def through_folder(
    spark: SparkSession,
    jvm_name: str,
    uid: str,
    rows: Sequence[Mapping[str, Any]],
    params: Mapping[str, Any],
    path: str,
) -> Any:
    """`params` are as JSON holds them, and `rows` have NumPy arrays for vectors and matrices."""
    stock = stock_class(jvm_name)
    metadata = {
        "class": jvm_name,
        "timestamp": int(time.time() * 1000),
        "sparkVersion": spark.version,
        "uid": uid,
        "paramMap": {name: value for name, value in params.items() if hasattr(stock, name)},
        "defaultParamMap": {},
    }
    # The metadata comes first, as the write that refuses a folder in use.
    write_metadata(spark, json.dumps(metadata), path)
    fields = [types.StructField(name, _type_of(cell)) for name, cell in rows[0].items()]
    cells = [tuple(map(_as_cell, row.values())) for row in rows]
    data = spark.createDataFrame(cells, types.StructType(fields))
    data.coalesce(1).write.parquet(posixpath.join(path, "data"))
    return stock.load(path)


def give_summary(stock: Any, jvm_name: str, predictions: DataFrame, *arguments: Any) -> None:
    """Builds a training summary in the JVM. A list among `arguments` is of doubles."""

    def converted(argument: Any) -> Any:
        if isinstance(argument, list):  # in one call, however long
            return jvm_vector(argument).toArray()
        return getattr(argument, "_java_obj", argument)

    made = JavaWrapper._create_from_java_class(jvm_name, predictions, *map(converted, arguments))
    set_summary(stock, made)


def n_arguments(stock: Any, jvm_name: str) -> int:
    """Of the constructor of a class that lies beside that of `stock`."""
    found = stock._java_obj.getClass().getClassLoader().loadClass(jvm_name)
    return int(found.getConstructors()[0].getParameterCount())


def set_summary(stock: Any, summary: Any) -> None:
    """Both wrap objects in the JVM."""
    context: Any = SparkSession.active().sparkContext
    stock._java_obj.setSummary(context._jvm.scala.Some(summary._java_obj))


def _type_of(cell: Any) -> types.DataType:
    return _SCALARS.get(type(cell)) or (VectorUDT() if cell.ndim == 1 else MatrixUDT())


def _as_cell(cell: Any) -> Any:
    if type(cell) in (*_SCALARS, DenseMatrix):
        return cell
    if cell.ndim == 1:
        return DenseVector(cell)
    return DenseMatrix(len(cell), cell.shape[1], cell.ravel(), isTransposed=True)
