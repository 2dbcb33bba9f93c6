"""The allowlist for MLflow's autologging. See docs/mlflow.md. This does not import MLflow."""

from importlib import resources

__all__ = ["ALLOWLIST", "ALLOWLIST_FILE"]

_FILE = resources.files("sparkml_gpu") / "mlflow_allowlist.txt"

# For the Spark setting spark.mlflow.pysparkml.autolog.logModelAllowlistFile.
ALLOWLIST_FILE = str(_FILE)

# For mlflow.pyspark.ml.autolog(log_model_allowlist=...).
ALLOWLIST = tuple(
    line for line in _FILE.read_text("utf-8").splitlines() if line and not line.startswith("#")
)
