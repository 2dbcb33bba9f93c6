"""Write a Parquet or CSV table again, with a model's predictions added."""

import argparse

from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession, types

from sparkml_gpu.cli import files, stages
from sparkml_gpu.spark import bridge
from sparkml_gpu.spark.tree_models import TreeClassificationModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="DIR", help="as saved by train")
    files.add_input_arguments(parser)
    parser.add_argument("--output", required=True, metavar="PATH", help="a folder to write")
    parser.add_argument("--output-format", choices=files.FORMATS, default="parquet")
    stages.add_param_argument(parser, "device=cpu or thresholds=[0.8,0.2]")
    parser.add_argument("--overwrite", action="store_true", help="replace what is at --output")


def run(spark: SparkSession, options: argparse.Namespace) -> None:
    keep = [options.input, options.model]
    files.require_free(spark, options.output, options.overwrite, keep=keep)
    model = stages.load_model(spark, options.model)
    stages.set_params(model, options.param)
    names = model.getFeaturesCols() if model.isSet("featuresCols") else []
    frame = files.read_input(spark, options, dict(zip(names, model.featureTypes, strict=False)))
    if isinstance(model, TreeClassificationModel):
        scored = _with_plain_probabilities(model, frame)
    else:
        scored = model.transform(frame)
    writer = scored.write.mode("overwrite" if options.overwrite else "errorifexists")
    if options.output_format == "csv":
        for field in scored.schema:
            if not isinstance(field.dataType, types.AtomicType):
                raise bridge.wrong_type(field, "--output-format csv", "a plain value; use parquet")
        as_written = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
        writer.options(**as_written).csv(options.output, header=True, escape='"')
    else:
        writer.parquet(options.output)
    added = ", ".join(scored.columns[len(frame.columns) :])
    print(f"Wrote {options.output}, with the added columns {added}")


def _with_plain_probabilities(model: TreeClassificationModel, frame: DataFrame) -> DataFrame:
    """A column for each class: few readers outside Spark know its vectors."""
    scored = model.setRawPredictionCol("").transform(frame)
    if not (vector := model.getProbabilityCol()):
        return scored
    names = [f"{vector}_{label}" for label in model.labels]
    if len({name.lower() for name in names}) < len(names):  # Spark would take them for one
        names = [f"{vector}_{number}" for number in range(len(names))]
    bridge.require_new_columns(scored, names)
    chances = vector_to_array(bridge.column(vector))
    return scored.select("*", *(chances[i].alias(name) for i, name in enumerate(names))).drop(
        vector
    )
