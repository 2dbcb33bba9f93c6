"""Feature transformers."""

from sparkml_gpu.spark.batch_stage import BatchStage

__all__ = ["BatchTransformer"]


class BatchTransformer(BatchStage):
    """Runs your function on each block of a column, as a CuPy array on a GPU or else NumPy.

    BatchTransformer("features", "squared", lambda x: x * x)
    """
