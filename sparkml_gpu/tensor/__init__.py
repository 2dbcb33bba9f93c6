"""Vespa's typed tensors, and their binary, literal and JSON forms."""

from sparkml_gpu.tensor.tensors import Tensor, decode, encode
from sparkml_gpu.tensor.types import Dimension, TensorType

__all__ = ["Dimension", "Tensor", "TensorType", "decode", "encode"]
