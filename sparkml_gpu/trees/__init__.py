"""The tree engine. It needs no Spark, and `load_model` opens a saved model without it."""

from sparkml_gpu.trees.loading import LocalModel, load_model
from sparkml_gpu.trees.xgboost_import import from_xgboost_json

__all__ = ["LocalModel", "from_xgboost_json", "load_model"]
