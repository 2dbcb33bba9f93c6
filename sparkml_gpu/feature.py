"""Feature transformers."""

from sparkml_gpu.spark.tensor_stages import DecoderStage, EncoderStage

__all__ = ["TensorDecoder", "TensorEncoder"]


class TensorEncoder(EncoderStage):
    """Writes a column of vectors, arrays, maps or cell structs as Vespa tensors.

    TensorEncoder(inputCol="embedding", outputCol="bytes", tensorType="tensor<float>(x[384])")
    """


class TensorDecoder(DecoderStage):
    """Reads a column of Vespa tensors as vectors, arrays, maps or cell structs.

    TensorDecoder(inputCol="bytes", outputCol="features", tensorType="tensor<float>(x[384])")
    """
