"""Bad input is one clear error on the driver, and leaves nothing behind."""

import logging
import os
import threading

import pytest
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

from sparkml_gpu import DeviceError, InputError
from sparkml_gpu.classification import BoostedTreesClassifier
from sparkml_gpu.regression import BoostedTreesRegressor


@pytest.fixture(scope="module")
def good(spark):
    number = F.col("id").cast("double")
    return spark.range(0, 30_000, 1, 2).select(
        "id",
        array_to_vector(F.array(number, -number)).alias("features"),
        (number % 2).alias("label"),
        F.lit(1.0).alias("w"),
        (F.col("id") % 5 == 0).alias("v"),
    )


def spoiled(frame, name, value, where="id = 15001"):
    """The fault is early in the second worker's rows, so that it leaves the rest unread."""
    return frame.withColumn(name, F.when(F.expr(where), value).otherwise(F.col(name)))


def three():
    return array_to_vector(F.array(F.lit(1.0), F.lit(2.0), F.lit(3.0)))


IN_THE_DATA = {
    "'label' has a null label": lambda rows: spoiled(rows, "label", None),
    "'label' has the value NaN": lambda rows: spoiled(rows, "label", float("nan")),
    "'label' has the value -1.0; a class": lambda rows: spoiled(rows, "label", -1),
    "'w' has the value -2.0": lambda rows: spoiled(rows, "w", -2),
    "'w' is 0 in every": lambda rows: rows.withColumn("w", F.lit(0)),
    "'v' has a null": lambda rows: spoiled(rows, "v", None),
    "'features' has a null": lambda rows: spoiled(rows, "features", None),
    "'features' has rows of different sizes, 2 and 3": lambda rows: spoiled(
        rows, "features", three(), "id >= 15000"
    ),
    "The input has no rows": lambda rows: rows.where("id < 0"),
    "has no rows. Check": lambda rows: rows.limit(0),
    r"'features' \(featuresCol\) has type string": lambda rows: rows.withColumn(
        "features", F.lit("")
    ),
    r"'label' \(labelCol\) has type date": lambda rows: rows.withColumn("label", F.current_date()),
    r"'v' \(validationIndicatorCol\) has type int": lambda rows: rows.withColumn("v", F.lit(1)),
    "weightCol names 'w', which is not among": lambda rows: rows.drop("w"),
}


@pytest.mark.parametrize("message", IN_THE_DATA)
def test_in_the_data(good, message, caplog):
    estimator = BoostedTreesClassifier(weightCol="w", validationIndicatorCol="v", numWorkers=2)
    with pytest.raises(InputError, match=message) as caught:
        estimator.fit(IN_THE_DATA[message](good))
    assert len(str(caught.value)) < 300
    assert "Trying again" not in caplog.text


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"maxDepth": 31}, "maxDepth is 31; it must be from 0 to 30"),
        ({"maxBins": 65_536}, "maxBins is 65536"),
        ({"stepSize": 0}, "stepSize is 0"),
        ({"regLambda": float("nan")}, "regLambda is nan"),
        ({"featureSubsetStrategy": "1.5"}, "featureSubsetStrategy is '1.5'"),
        ({"device": "tpu"}, "device is 'tpu'"),
        ({"thresholds": [0, 0]}, r"thresholds is \[0.0, 0.0\]"),
        ({"earlyStoppingRounds": 2}, "no validation rows"),
        ({"featuresCols": ["id"], "featuresCol": "features"}, "Set only one"),
        ({"featuresCols": ["id", "LABEL"]}, "has the label column"),
        ({"featuresCols": ["features"]}, "goes in featuresCol"),
    ],
)
def test_in_the_params(good, params, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesClassifier(**params).fit(good)


def test_an_unknown_keyword_names_its_nearest():
    with pytest.raises(TypeError, match=r"no Param 'maxDept'\. Did you mean 'maxDepth'"):
        BoostedTreesRegressor(maxDept=3)


def test_cuda_without_a_gpu(good, standin):
    with pytest.raises(DeviceError, match="device is 'cuda', but"):
        BoostedTreesRegressor(device="cuda", numWorkers=2).fit(good)


def test_more_workers_than_slots_is_a_warning(good, caplog):
    with caplog.at_level(logging.INFO), pytest.warns(UserWarning, match="Using 3 workers"):
        BoostedTreesRegressor(numWorkers=9, maxIter=1).fit(good)
    assert "Workers: 3. Threads each: 1. Device: " in caplog.text
    assert "Round 1/1" in caplog.text


def test_a_failed_fit_leaves_no_thread_or_port(good):
    def held():
        return threading.active_count(), len(os.listdir("/dev/fd"))

    estimator = BoostedTreesRegressor(numWorkers=2, maxIter=1)
    expected = estimator.fit(good).fingerprint
    before = held()
    for _ in range(2):
        with pytest.raises(InputError):
            estimator.fit(spoiled(good, "label", None))
    assert all(now <= then for now, then in zip(held(), before, strict=True))
    assert estimator.fit(good).fingerprint == expected
