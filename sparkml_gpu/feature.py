"""Feature transformers."""

from sparkml_gpu.spark.batch_stage import BatchStage
from sparkml_gpu.spark.tensor_stages import DecoderStage, EncoderStage

__all__ = ["BatchTransformer", "TensorDecoder", "TensorEncoder"]


class TensorEncoder(EncoderStage):
    """Writes a column of vectors, arrays, maps or cell structs as Vespa tensors.

    TensorEncoder(inputCol="embedding", outputCol="bytes", tensorType="tensor<float>(x[384])")
    """


class TensorDecoder(DecoderStage):
    """Reads a column of Vespa tensors as vectors, arrays, maps or cell structs.

    TensorDecoder(inputCol="bytes", outputCol="features", tensorType="tensor<float>(x[384])")
    """


class BatchTransformer(BatchStage):
    """Runs your function on each block of a column, as a CuPy array on a GPU or else NumPy.

    BatchTransformer("features", "squared", lambda x: x * x)
    """
