"""`KMeans` beside MLlib's."""

import doctest
import re
from pathlib import Path

import numpy as np
import pyspark
import pytest
from pyspark import cloudpickle
from pyspark.ml import clustering as stock
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

from sparkml_gpu import InputError, clustering
from sparkml_gpu.clustering import KMeans, KMeansModel
from sparkml_gpu.spark.stages import kmeans_scoring
from tests.support.clusters import blobs, fit_clusters
from tests.support.frames import as_vector, plan_of

X, WEIGHTS = blobs()
SAMPLE = Path(__file__).parents[1] / "saved" / "v3" / "kmeans"
pytestmark = pytest.mark.filterwarnings("ignore:KMeans stopped")


def frame_of(spark, x, weights):
    rows = [
        (i, as_vector(row, i % 3 == 0), float(weight))
        for i, (row, weight) in enumerate(zip(x, weights, strict=True))
    ]
    return spark.createDataFrame(rows, ["id", "features", "w"]).cache()


@pytest.fixture(scope="module")
def frame(spark):
    yield (cached := frame_of(spark, X, WEIGHTS))
    cached.unpersist()


def labels(model, frame):
    return [row.prediction for row in sorted(model.transform(frame).collect())]


def test_it_has_mllibs_params_defaults_and_members(spark):
    ours, theirs = (
        {param.name: value for param, value in stage.extractParamMap().items()}
        for stage in (KMeans(), stock.KMeans())
    )
    del theirs["seed"]  # which is a hash, and differs from process to process
    assert theirs.items() <= ours.items()
    for name in ("KMeans", "KMeansModel"):
        members = {each for each in dir(getattr(stock, name)) if each[0] != "_"}
        assert members - set(dir(getattr(clustering, name))) == set()


def test_it_is_written_as_pmml(frame, tmp_path):
    KMeans(k=3).fit(frame).write().format("pmml").save(str(tmp_path / "model"))
    assert 'numberOfClusters="3"' in (tmp_path / "model" / "part-00000").read_text()


def test_pysparks_own_doctest_passes(spark, tmp_path):
    names = {"spark": spark, "temp_path": str(tmp_path), "KMeans": KMeans}
    text = stock.KMeans.__doc__.replace(", dtype=bool", "")  # as NumPy 1.13 printed it
    test = doctest.DocTestParser().get_doctest(
        text, names | {"KMeansModel": KMeansModel}, "", "", 0
    )
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert (failed, tried > 30) == (0, True)


def test_pysparks_own_example_runs(spark, monkeypatch):
    home = Path(pyspark.__file__).parent
    source = (home / "examples/src/main/python/ml/kmeans_example.py").read_text()
    source = re.sub(r"\bpyspark\.ml\b", "sparkml_gpu", source).replace('"data/', f'"{home}/data/')
    monkeypatch.setattr(SparkSession, "stop", lambda _: None)
    exec(source, names := {"__name__": "__main__"})
    assert isinstance(names["model"], KMeansModel)
    np.testing.assert_allclose(names["centers"], [[0.1] * 3, [9.1] * 3])
    assert names["silhouette"] > 0.999


def test_it_opens_an_estimator_that_mllib_saved(spark, tmp_path):
    stock.KMeans(k=5, initMode="random").save(path := str(tmp_path / "stock"))
    loaded = KMeans.load(path)
    assert (loaded.getK(), loaded.getInitMode()) == (5, "random")


@pytest.mark.parametrize("measure", ["euclidean", "cosine"])
def test_clear_clusters_give_mllibs_centres_and_summary(spark, measure, tmp_path):
    rng = np.random.default_rng(0)
    x = (1000 * np.eye(3))[np.arange(60) % 3] + rng.integers(-1, 2, (60, 3))
    rows = frame_of(spark, x, rng.uniform(0.5, 2, 60))
    params = {"k": 3, "seed": 1, "weightCol": "w", "distanceMeasure": measure, "tol": 0.0}
    ours, theirs = KMeans(**params).fit(rows), stock.KMeans(**params).fit(rows)
    order = [theirs.predict(Vectors.dense(centre)) for centre in ours.clusterCenters()]
    np.testing.assert_allclose(ours.clusterCenters(), np.take(theirs.clusterCenters(), order, 0))
    assert ours.summary.trainingCost == pytest.approx(theirs.summary.trainingCost)
    for name in ("k", "clusterSizes", "featuresCol", "predictionCol"):
        assert getattr(ours.summary, name) == getattr(theirs.summary, name)
    assert ours.summary.cluster.schema[0].metadata == theirs.summary.cluster.schema[0].metadata
    assert ours.summary.predictions.dtypes == theirs.summary.predictions.dtypes

    theirs.save(str(tmp_path / "stock"))
    loaded = KMeansModel.load(str(tmp_path / "stock"))
    np.testing.assert_array_equal(loaded.clusterCenters(), theirs.clusterCenters())
    assert loaded.getDistanceMeasure() == measure
    assert loaded.predict_array(x).tolist() == labels(theirs, rows)
    rows.unpersist()


def test_two_workers_give_the_centres_of_one_and_mllib_takes_them(frame, tmp_path, monkeypatch):
    model = KMeans(k=7, seed=3, weightCol="w", numWorkers=2).fit(frame)
    assert model.fingerprint == fit_clusters(X, WEIGHTS, k=7, seed=3).fingerprint
    expected = model.predict_array(X).tolist()
    assert labels(model, frame) == expected
    assert labels(model.to_mllib(str(tmp_path / "m")), frame) == expected
    assert cloudpickle.loads(cloudpickle.dumps(model)).predict(X[5]) == expected[5]

    model._give_summary(twin := model.to_mllib())
    np.testing.assert_array_equal(twin.clusterCenters(), model.clusterCenters())
    for name in ("k", "clusterSizes", "numIter", "trainingCost"):
        assert getattr(twin.summary, name) == getattr(model.summary, name)

    in_jvm = model.transform(frame).schema["prediction"]
    monkeypatch.setattr(kmeans_scoring, "_LIMITS", ())
    ours = model.transform(frame).schema["prediction"]
    assert (ours.dataType, ours.metadata) == (in_jvm.dataType, in_jvm.metadata)
    assert labels(model, frame) == expected


@pytest.mark.parametrize(
    "params", [{}, {"standardization": True}, {"distanceMeasure": "cosine"}], ids=str
)
@pytest.mark.parametrize("k", [5, 21])  # one by one, and all at once
def test_the_jvm_breaks_near_ties_as_our_kernels_do(spark, frame, params, k):
    model, rng = KMeans(k=k, seed=0, **params).fit(frame), np.random.default_rng(0)
    centres = np.array(model.clusterCenters())
    one, other = centres[rng.integers(0, k, (2, 600))]
    x = (one + other) / 2 * (1 + 2e-16 * rng.integers(-2, 3, one.shape))
    x[::2, 1:] *= rng.random((300, x.shape[1] - 1)) < 0.7
    rows = frame_of(spark, x, np.ones(len(x)))
    assert "Python" not in model.transform(rows.localCheckpoint())._jdf.queryExecution().toString()
    assert labels(model, rows) == model.predict_array(x).tolist()
    rows.unpersist()


@pytest.mark.parametrize(
    ("k", "width", "stays"),
    [
        *[(50, 60, True), (51, 60, False), (40, 500, True), (41, 500, False)],
        *[(3, 40_000, True), (11, 40_000, False)],
    ],
)
def test_few_wide_centres_stay_in_the_jvm(spark, k, width, stays):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, width)) * (rng.random((60, width)) < 50 / width)
    model = KMeansModel()
    model._fitted = fit_clusters(x, k=k, max_iter=1)
    rows = [(as_vector(row, width > 500 or at % 2),) for at, row in enumerate(x)]
    scored = model.transform(spark.createDataFrame(rows, ["features"]).coalesce(1))
    assert ("sparkml_gpu.Centres@" in plan_of(scored)) == stays
    found = [row.prediction for row in scored.select("prediction").collect()]
    assert found == model.predict_array(x).tolist()


def test_a_grid_on_the_gpu(spark_gpu, frame, task_launches):
    kmeans = KMeans(maxIter=2, device="auto")
    models = kmeans.fit(frame, [{kmeans.k: 2}, {kmeans.k: 3}])
    for k, model in enumerate(models, 2):
        assert model.fingerprint == fit_clusters(X, k=k, max_iter=2).fingerprint
    assert task_launches()["move_rows<double>"] > 4


def test_raw_columns(spark):
    people = [(20, 1e4, "cook"), (22, 1.1e4, "cook"), (60, 3e4, "vet"), (62, 2.6e4, "vet")]
    rows = spark.createDataFrame(people, ["age", "pay", "job"])
    kmeans = KMeans(featuresCols=rows.columns, standardization=True)
    model = kmeans.fit(rows)
    assert model.featureNames == ["age", "pay", "job=cook", "job=vet"]
    np.testing.assert_allclose(model.clusterCenters(), [[21, 10500, 1, 0], [61, 28000, 0, 1]])
    assert labels(model, rows) == labels(KMeansModel.load(str(SAMPLE)), rows) == [0, 0, 1, 1]
    assert model.predict({"age": 59, "pay": 1.5e4, "job": "vet"}) == 1
    with pytest.raises(InputError, match="Column 'age' has NaN or a null"):
        kmeans.fit(rows.replace(22, None, "age"))
