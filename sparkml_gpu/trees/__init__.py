"""The tree engine. It needs no Spark, and `load_model` opens a saved model without it."""

from sparkml_gpu.trees.loading import LocalModel, load_model

__all__ = ["LocalModel", "load_model"]
