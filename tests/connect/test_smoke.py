from pyspark.ml.linalg import Vectors

from sparkml_gpu.feature import MaxAbsScaler


def test_a_stage_fits_and_transforms(connect):
    rows = connect.createDataFrame([(Vectors.dense(1, 2),), (Vectors.dense(2, -4),)], ["x"])
    model = MaxAbsScaler(inputCol="x", outputCol="y").fit(rows)
    assert model.transform(rows).first().y.tolist() == [0.5, 0.5]
