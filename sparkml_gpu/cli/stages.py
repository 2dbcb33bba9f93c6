"""The stages that commands make or load, and the Params given for them."""

import argparse
import json
import posixpath
from typing import Any

from pyspark.ml.util import DefaultParamsReader
from pyspark.sql import SparkSession

from sparkml_gpu import classification, regression
from sparkml_gpu.cli import files
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.compat import metadata_handle
from sparkml_gpu.spark.params import StageParams
from sparkml_gpu.spark.tree_models import TreeModel


def add_param_argument(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--param",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"a Param, such as {example}; a list is written as JSON; repeatable",
    )


def set_params(stage: StageParams, settings: list[str]) -> None:
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--param {setting} has no value. Write it as NAME=VALUE.")
        try:
            try:
                stage._set_keywords({name: json.loads(text)})
            except (TypeError, json.JSONDecodeError):
                stage._set_keywords({name: text})  # text needs no quotes
        except TypeError as error:
            raise InputError(f"--param {setting}: {error}") from None


def is_saved_stage(spark: SparkSession, path: str) -> bool:
    return files.exists(spark, posixpath.join(path, "metadata"))


def load_model(spark: SparkSession, path: str) -> TreeModel:
    if not is_saved_stage(spark, path):
        raise InputError(f"There is no model at {path}. Check --model.")
    saved = DefaultParamsReader.loadMetadata(path, metadata_handle(spark))["class"]
    for module in (classification, regression):
        for name in module.__all__:
            stage: Any = getattr(module, name)
            if saved == f"{module.__name__}.{name}" and issubclass(stage, TreeModel):
                model: TreeModel = stage.load(path)
                return model
    raise InputError(f"{path} holds a {saved}. Give --model a tree model of sparkml_gpu.")
