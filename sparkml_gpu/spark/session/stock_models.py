"""Hands a model to stock MLlib, and takes one from it, in memory or in MLlib's folder format."""

import json
import posixpath
import time
from collections.abc import Mapping
from typing import Any

from pyspark.ml import Model
from pyspark.sql import SparkSession

from sparkml_gpu.spark.session.compat import collect_arrow, local_frame, write_metadata
from sparkml_gpu.spark.session.stock_twins import jvm_vector, stock_class, with_params
from sparkml_gpu.trees.algorithms import TREE
from sparkml_gpu.trees.formats import mllib_format
from sparkml_gpu.trees.model.ensemble import Ensemble
from sparkml_gpu.trees.objectives import VARIANCE


def in_jvm(model: Ensemble, uid: str) -> Any:
    """The JVM object of MLlib's model, with no job. `model` is `expressible`."""
    context: Any = SparkSession.active().sparkContext
    jvm, gateway, family = context._jvm, context._gateway, model.family
    ml, jackson = jvm.org.apache.spark.ml, jvm.com.fasterxml.jackson
    reader = getattr(getattr(ml.tree, "DecisionTreeModelReadWrite$"), "MODULE$")
    node = getattr(ml.tree, "DecisionTreeModelReadWrite$NodeData")
    mapper = jackson.databind.ObjectMapper()
    mapper.registerModule(getattr(getattr(jackson.module.scala, "DefaultScalaModule$"), "MODULE$"))
    mapper.configure(jackson.core.JsonParser.Feature.ALLOW_NON_NUMERIC_NUMBERS, True)
    # As JSON, the nodes of all trees cross in one call.
    text = json.dumps([mllib_format.write_tree(model, tree).to_pylist() for tree in model.trees])
    nodes = mapper.readValue(text, gateway.new_array(node, 0, 0).getClass())

    weighs = model.holds_class_weights
    sizes = [model.features.count, *[model.n_classes] * weighs]
    impurity = model.loss if weighs else VARIANCE.name
    member = getattr(ml, TREE.model_class("classification" if weighs else "regression"))
    trees = gateway.new_array(member, len(model.trees))
    for number in range(len(model.trees)):
        root = reader.buildTreeFromNodes(nodes[number], impurity)
        trees[number] = member(uid if family.is_one_tree else f"{uid}_{number}", root, *sizes)
    if family.is_one_tree:
        made = trees[0]
    elif family.averages:
        made = getattr(ml, model.model_class)(uid, trees, *sizes)
    else:
        weights = jvm_vector([tree.weight for tree in model.trees]).toArray()
        made = getattr(ml, model.model_class)(
            uid, trees, weights, *sizes, *[2] * bool(model.n_classes)
        )
    for name, value in mllib_format.fixed_params(model).items():
        made.set(name, value)
    return made


def stock_in_memory(model: Ensemble, uid: str, params: Mapping[str, Any]) -> Model:
    stock = stock_class(f"org.apache.spark.ml.{model.model_class}")(in_jvm(model, uid))
    given: Model = with_params(stock, {**params, **mllib_format.fixed_params(model)})
    return given


def save_and_load_stock(
    spark: SparkSession, model: Ensemble, uid: str, params: Mapping[str, Any], path: str
) -> Model:
    """`model` is `expressible`. Params that the stock class lacks are left out."""
    stock = stock_class(f"org.apache.spark.ml.{model.model_class}")
    known = {key: value for key, value in params.items() if hasattr(stock, key)}
    common = {"timestamp": int(time.time() * 1000), "sparkVersion": spark.version, "uid": uid}
    metadata, members = mllib_format.write_metadata(model, known, common)

    # The metadata comes first, as the write that refuses a folder in use.
    write_metadata(spark, json.dumps(metadata), path)
    tables = {"data": mllib_format.write_nodes(model), "treesMetadata": members}
    for folder, table in tables.items():
        if table is not None:
            local_frame(spark, table).coalesce(1).write.parquet(posixpath.join(path, folder))
    loaded: Model = stock.load(path)
    return loaded


def read_stock(spark: SparkSession, metadata: Mapping[str, Any], path: str) -> Ensemble:
    return mllib_format.read_model(
        metadata, lambda folder: collect_arrow(spark.read.parquet(posixpath.join(path, folder)))
    )
