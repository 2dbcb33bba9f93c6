"""Most models score in the JVM, and give what our kernels give."""

from dataclasses import replace

import numpy as np
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions

from sparkml_gpu import classification, regression
from tests.support.frames import frame_of, plan_of
from tests.support.tables import awkward


def in_python(frame):
    return "Python" in plan_of(frame)


def column_of(rows, name):
    cells = [row[name] for row in rows]
    return np.array([cell.toArray() if hasattr(cell, "toArray") else cell for cell in cells])


@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (classification.DecisionTreeClassifier(maxDepth=7, thresholds=[0.2, 0.5, 0.3]), 3),
        (classification.GBTClassifier(maxIter=5), 2),
        (classification.RandomForestClassifier(numTrees=5, thresholds=[0.0, 1.0]), 2),
        (classification.RandomForestClassifier(numTrees=5), 11),
        (classification.BoostedTreesClassifier(maxIter=9, thresholds=[0.3, 0.7]), 2),
        (classification.BoostedTreesClassifier(maxIter=3, maxLeaves=9, maxDepth=8), 11),
        (regression.BoostedTreesRegressor(maxIter=9, lossType="poisson"), 0),
        (regression.DecisionTreeRegressor(maxDepth=0), 0),
        (regression.DecisionTreeRegressor(maxDepth=7), 0),
        (regression.RandomForestRegressor(numTrees=7), 0),
        (regression.GBTRegressor(maxIter=5), 0),
    ],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.parametrize("has_categories", [True, False])
def test_every_output_is_that_of_our_kernels(spark, estimator, n_classes, has_categories):
    table = awkward(n_classes=n_classes, n_rows=600)
    table = replace(table, y=np.abs(table.y), n_codes=table.n_codes if has_categories else {})
    model = estimator.fit(frame_of(spark, table, "mixed"))
    # Values on the thresholds, and those that no category or number is.
    rng, x = np.random.default_rng(0), table.x.astype(np.float64)
    edges = np.concatenate([tree.thresholds for tree in model._ensemble.trees])
    odd = np.append(edges, [np.nan, -np.inf, np.inf, -0.0, -1, 0.5, 1e9] * 20)
    x = np.where(rng.random(x.shape) < 0.2, rng.choice(odd, x.shape), x)
    scored = model.transform(frame_of(spark, replace(table, x=x), "mixed"))
    assert not in_python(scored)
    rows = scored.collect()
    x = column_of(rows, "features")
    for name in ("prediction", "rawPrediction", "probability")[: 3 if n_classes else 1]:
        np.testing.assert_array_equal(column_of(rows, name), model.predict_array(x, name))


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize("depth", [2, 6])  # a row takes fewer steps than it has features, or more
def test_arrays_raw_columns_and_an_assemblers_cells(spark, kind, depth):
    x = np.random.default_rng(0).normal(size=(300, 6)).astype({"float": "f4", "double": "f8"}[kind])
    labels, names = x.sum(axis=1).tolist(), list("abcdef")
    x[x > 1] = np.nan
    cells = [
        [None if cell > 1e9 else cell for cell in row]
        for row in np.nan_to_num(x, nan=1e10).tolist()
    ]
    schema = ", ".join(f"{name} {kind}" for name in names) + ", label double"
    table = spark.createDataFrame([(*row, y) for row, y in zip(cells, labels, strict=True)], schema)
    table = table.coalesce(1).localCheckpoint()
    assembler = VectorAssembler(inputCols=names, outputCol="features", handleInvalid="keep")
    for frame, params in (
        (table, {"featuresCols": names}),
        (table.withColumn("features", functions.array(*names)), {}),
        (assembler.transform(table), {}),
    ):
        model = regression.DecisionTreeRegressor(maxDepth=depth, **params).fit(frame)
        scored = model.transform(frame)
        assert scored.columns == [*frame.columns, "prediction"]
        assert not in_python(scored)
        found = column_of(scored.select("prediction").collect(), "prediction")
        np.testing.assert_array_equal(found, model.predict_array(x))
    guard = "UDF(Column 'features' has a null"  # which keeps the scoring out of filters
    assert "UDF" not in plan_of(scored.select("prediction")).replace(guard, "", 1)
    assert plan_of(scored.where("prediction > 0")).count("sparkml_gpu.Trees") == 1


def test_bad_rows_are_named_and_other_outputs_make_the_trip(spark):
    def frame(*vectors):
        return spark.createDataFrame(
            [(v, float(i)) for i, v in enumerate(vectors)], ["features", "label"]
        )

    good = Vectors.dense(0, 1), Vectors.dense(1, 0)
    model = regression.DecisionTreeRegressor().fit(frame(*good))
    for bad, message in ((None, "'features' has a null"), (Vectors.sparse(3, {}), "row of size 3")):
        with pytest.raises(Exception, match=message):
            model.transform(frame(*good, bad)).collect()
    twice = model.transform(model.transform(frame(*good)), {model.predictionCol: "again"})
    assert twice.columns == ["features", "label", "prediction", "again"]
    assert [(row.prediction, row.again) for row in twice.collect()] == [(0, 0), (1, 1)]
    assert in_python(model.transform(frame(*good), {model.leafCol: "leaf"}))
