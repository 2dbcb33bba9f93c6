"""Tops up a click model every night, as ads come and go. The views are generated."""

import tempfile

from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_gpu.classification import BoostedTreesClassifier


def views(spark, day, n_rows=100_000):
    """Each day 20 of the 100 ads are new."""

    def appeal(name):
        return F.pmod(F.hash(F.lit(name), name), 1000) / 500

    rows = spark.range(0, n_rows, 1, 2).select(
        (20 * day + F.floor(100 * F.rand(10 * day))).alias("ad"),
        F.floor(2000 * F.rand(10 * day + 2) ** 3).alias("site"),
        F.floor(5 * F.rand(10 * day + 4)).alias("position"),
    )
    odds = F.exp(-4 + 1.5 * appeal("ad") + appeal("site") - F.col("position") / 4)
    return rows.withColumn("label", (F.rand(10 * day + 6) < odds / (1 + odds)).cast("double"))


def main(spark, folder):
    estimator = BoostedTreesClassifier(
        featuresCols=["ad", "site", "position"],
        categoricalCols=["ad", "site"],
        maxLeaves=15,
        maxIter=20,
        stepSize=0.2,
    )
    first = model = estimator.fit(views(spark, 0))
    for day in (1, 2):
        model.save(f"{folder}/{day - 1}")
        model = estimator.setInitialModel(f"{folder}/{day - 1}").fit(views(spark, day))
    tomorrow, evaluator = views(spark, 3), BinaryClassificationEvaluator()
    return {
        "AUC of the first model": evaluator.evaluate(first.transform(tomorrow)),
        "AUC topped up": evaluator.evaluate(model.transform(tomorrow)),
        "trees": model.getNumTrees,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as models:
        print(main(SparkSession.builder.getOrCreate(), models))
