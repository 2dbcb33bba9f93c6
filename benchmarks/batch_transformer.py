"""BatchTransformer beside Spark's own way: `python -m benchmarks.batch_transformer`."""

import numpy as np
from pyspark.ml.functions import array_to_vector, predict_batch_udf, vector_to_array
from pyspark.sql.types import ArrayType, DoubleType

from benchmarks import harness, workloads
from sparkml_gpu.feature import BatchTransformer


def main():
    weights = np.random.default_rng(0).standard_normal((28, 8))

    def layer(x):
        return np.tanh(x @ weights)

    with harness.local_spark() as (spark, folder):
        frame = harness.standard_frame(spark, folder, 1_000_000, 0)
        udf = predict_batch_udf(
            lambda: layer,
            return_type=ArrayType(DoubleType()),
            batch_size=workloads.BATCH_ROWS,
            input_tensor_shapes=[[28]],
        )
        results = {
            "ours": BatchTransformer("features", "y", layer, device="cpu").transform(frame),
            "theirs": frame.withColumn("y", array_to_vector(udf(vector_to_array("features")))),
        }
        np.testing.assert_allclose(*(result.first().y for result in results.values()))
        actions = {
            name: result.select("y").write.format("noop").mode("overwrite").save
            for name, result in results.items()
        }
        seconds, _ = harness.alternating(actions, repeats=5)
    print(
        f"1000000 vectors of 28 to vectors of 8: {seconds['ours']:.2f} s, predict_batch_udf "
        f"{seconds['theirs']:.2f} s, {seconds['theirs'] / seconds['ours']:.2f}x"
    )


if __name__ == "__main__":
    main()
