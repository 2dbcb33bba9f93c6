"""Scores card payments of which one in a thousand is fraud. The payments are generated."""

from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_gpu.classification import BoostedTreesClassifier


def payments(spark, n_rows=400_000):
    rows = spark.range(0, n_rows, 1, 4).select(
        F.exp(3 + F.randn(10)).alias("amount"),
        F.floor(24 * F.rand(20)).alias("hour"),
        F.floor(40 * F.rand(30)).alias("merchant_type"),
        (-20 * F.log(F.rand(40))).alias("km_from_home"),
        F.rand(50).alias("part"),
    )
    odds = F.expr(
        "exp(-15.1 + 1.5 * ln(amount) + km_from_home / 40"
        " + 2 * int(hour < 5) + 3 * int(merchant_type % 13 = 0))"
    )
    is_fraud = F.rand(60) < odds / (1 + odds)
    return rows.withColumn("outcome", F.when(is_fraud, "stolen").otherwise("genuine"))


def main(spark):
    rows = payments(spark)
    known = rows.where("part < 0.75").withColumn("held_out", F.col("part") > 0.6)
    model = BoostedTreesClassifier(
        featuresCols=["amount", "hour", "merchant_type", "km_from_home"],
        categoricalCols=["merchant_type"],
        labelCol="outcome",
        indexedLabelCol="is_fraud",
        scalePosWeight=10,
        maxDeltaStep=1,
        maxDepth=3,
        monotoneConstraints={"amount": 1, "km_from_home": 1},
        validationIndicatorCol="held_out",
        validationMetric="areaUnderPR",
        earlyStoppingRounds=20,
    ).fit(known)
    scored = model.transform(rows.where("part >= 0.75")).cache()
    figures = {"share of fraud": scored.agg(F.mean("is_fraud")).first()[0]}
    for name in ("areaUnderROC", "areaUnderPR"):
        evaluator = BinaryClassificationEvaluator(labelCol="is_fraud", metricName=name, numBins=0)
        figures[name] = evaluator.evaluate(scored)
    scored.unpersist()
    return figures


if __name__ == "__main__":
    print(main(SparkSession.builder.getOrCreate()))
