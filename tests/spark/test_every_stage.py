"""Each stage is fitted and saved once. One query a source then checks all of them."""

from functools import reduce

import numpy as np
import pytest
from pyspark.ml import Estimator, Model, PipelineModel, Transformer
from pyspark.sql import functions as F

from sparkml_gpu import classification, clustering, feature, neighbors, ranking, regression
from sparkml_gpu.namesakes import own_classes
from sparkml_gpu.spark.session.compat import has_arrow_udf
from tests.spark.every_stage import (
    CASES,
    EveryStage,
    X,
    assert_cells,
    reloaded,
    streamed,
    write_table,
)

STRINGS = ["kind", "literal"]
NUMBERS = ["id", "first", "label"]  # a cache of nothing else gives columnar batches


def _on_a_number(kind):
    return lambda: kind(featuresCols=["first"], predictionCol="out", contributionsCol="why")


ON_NUMBERS = {
    "DecisionTreeClassifier of a number": (
        _on_a_number(classification.DecisionTreeClassifier),
        lambda model: model.predict_array({"first": X[:, 0]}),
    ),
    "BatchTransformer of a number": (
        lambda: feature.BatchTransformer("first", "out", "numpy:vstack"),
        lambda _: X[:, :1],
    ),
}
ON_STRINGS = [
    "BoostedTreesClassifier",
    "BoostedTreesRegressor",
    "KMeans of columns",
    "LinearRegression",
    "TensorDecoder",
]


@pytest.fixture(scope="module")
def session(spark):
    return spark


@pytest.fixture(scope="module")
def settings(spark):
    return dict(spark.sql("SET").collect())


@pytest.fixture(scope="module")
def table(spark, settings, tmp_path_factory):
    return write_table(spark, tmp_path_factory.mktemp("table") / "rows", n_files=1)


@pytest.fixture(scope="module")
def fitted(table, tmp_path_factory):
    """Each stage as it loads, and what it should give."""
    cases = CASES | ON_NUMBERS
    stages = [make() for make, _ in cases.values()]
    models = [each.fit(table) if isinstance(each, Estimator) else each for each in stages]
    loaded = reloaded(PipelineModel(models), tmp_path_factory.mktemp("stages") / "model").stages
    wanted = (expected(model) for (_, expected), model in zip(cases.values(), models, strict=True))
    return dict(zip(cases, zip(loaded, wanted, strict=True), strict=True))


class Abreast:
    """Gives each stage the source itself, and each stage's results rows of their own."""

    def __init__(self, stages):
        self.stages = stages

    def transform(self, source):
        def results(name, stage):
            result = stage.transform(source)
            # The vectors that were read, or that a classifier adds, are what Spark trips on.
            beside = [each for each in ("features", "probability") if each in result.columns]
            return result.select("id", *beside, F.col("out").alias(name))

        frames = [results(name, stage) for name, stage in self.stages.items()]
        return reduce(lambda one, other: one.unionByName(other, True), frames)


def _stored(form):
    def source(rows, folder):
        rows.write.format(form).save(str(folder))
        return rows.sparkSession.read.load(str(folder), form, rows.schema)

    return source


SOURCES = {
    "cached": lambda rows, _: rows.cache(),
    "parquet": _stored("parquet"),
    "orc": _stored("orc"),
    "local": lambda rows, _: rows.sparkSession.createDataFrame(
        rows.collect(), rows.schema
    ).coalesce(1),
    "stream": _stored("parquet"),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_stage_on_every_source(spark, settings, table, fitted, kind, tmp_path):
    on_vectors = [name for name in CASES if name not in ON_STRINGS]
    tables = [
        (table.drop(*STRINGS), on_vectors),
        (table, [*ON_STRINGS, *ON_NUMBERS]),
        (table.select(NUMBERS), ON_NUMBERS),
    ]
    for number, (rows, names) in enumerate(tables):
        source = SOURCES[kind](rows, tmp_path / str(number))
        stages = Abreast({name: fitted[name][0] for name in names})
        if kind == "stream":
            found = streamed(stages, source, tmp_path / f"checkpoint{number}").collect()
        else:
            found = stages.transform(source).collect()
        source.unpersist()
        found.sort(key=lambda row: row.id)
        for name in names:
            assert_cells([row[name] for row in found if row[name] is not None], fitted[name][1])
    assert dict(spark.sql("SET").collect()) == settings


def _plan(frame):
    return frame._jdf.queryExecution().optimizedPlan().toString()


def _python_steps(frame):
    return _plan(frame).count("ArrowEvalPython") + _plan(frame).count("MapInArrow")


def test_a_filter_on_a_result_adds_no_evaluation(table, fitted):
    for name, (stage, _) in fitted.items():
        result = stage.transform(table)
        kept = result.where(F.col("out").cast("string") > "0")
        assert _python_steps(kept) == _python_steps(result), name
        assert _plan(kept).count(".deserialize") == _plan(result).count(".deserialize"), name


@pytest.mark.skipif(not has_arrow_udf(), reason="contributions go through mapInArrow")
def test_other_filters_still_reach_the_scan_and_unused_results_cost_nothing(table, fitted):
    result = fitted["BoostedTreesClassifier"][0].transform(table)
    kept = result.where("out = 1 and id < 7")
    assert "LessThan(id,7)" in kept._jdf.queryExecution().executedPlan().toString()
    assert [_python_steps(result.select(name)) for name in ("out", "id")] == [1, 0]
    assert result.count() == len(X)


def test_a_function_sees_each_row_once(spark):
    def coin(rows):
        seen.add(len(rows))
        return np.random.default_rng().integers(0, 2, len(rows))

    seen, rows = spark.sparkContext.accumulator(0), spark.range(0, 1000, 1, 1)
    tossed = feature.BatchTransformer("id", "out", coin, outputType="int").transform(rows)
    assert {row.out for row in tossed.where("out = 1").collect()} == {1}
    assert seen.value == 1000


def test_wide_rows_come_in_batches_of_bounded_bytes(spark):
    """Spark 4 sees to that itself."""
    wide = F.array_repeat(F.lit(1.0), 27_000).alias(
        "x", metadata={"ml_attr": {"num_attrs": 27_000}}
    )
    stage = feature.BatchTransformer(
        "x", "bytes", lambda x: np.full(len(x), x.nbytes), outputType="long"
    )
    [[most]] = (
        stage.transform(spark.range(0, 1300, 1, 1).select(wide)).agg(F.max("bytes")).collect()
    )
    assert 0 < most <= 256 << 20
    assert spark.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch") == "10000"


@pytest.mark.cluster
class TestClassic(EveryStage):
    pass


def test_every_public_stage_has_a_case():
    modules = (classification, clustering, feature, neighbors, ranking, regression)
    public = [kind for module in modules for kind in own_classes(module).values()]
    stages = {kind for kind in public if issubclass(kind, Estimator | Transformer)}
    models = {kind for kind in stages if issubclass(kind, Model)}
    assert {type(make()) for make, _ in CASES.values()} == stages - models
