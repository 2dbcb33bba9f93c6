"""Turns a classifier that `mlflow.spark.log_model` logged into one that is served without Spark.

    python examples/mlflow_serving.py runs:/RUN_ID/model

It prints the new model's URI, for `mlflow models serve` or `mlflow.pyfunc.load_model`. That model
takes the classifier's featuresCols by name, and gives a column of probabilities for each class.
"""

import sys
from pathlib import Path

import mlflow
import pandas as pd

from sparkml_gpu import __version__
from sparkml_gpu.trees import load_model


class Probabilities(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.model = load_model(context.artifacts["classifier"])

    def predict(self, context, model_input, params=None):
        chances = self.model.predict_array(model_input, "probability")
        return pd.DataFrame(chances, columns=self.model.labels)


def log_for_serving(spark_model_uri):
    # MLflow saves even a single model as a pipeline.
    stages = list(
        Path(mlflow.artifacts.download_artifacts(spark_model_uri)).glob("sparkml/stages/*")
    )
    if len(stages) != 1:
        sys.exit(f"{spark_model_uri} has {len(stages)} Spark stages. Log the classifier alone.")
    if not load_model(stages[0]).labels:
        sys.exit(f"{spark_model_uri} is a regressor, which has no probabilities.")
    logged = mlflow.pyfunc.log_model(
        name="probabilities",
        python_model=__file__,  # logged as code, not as a pickle
        artifacts={"classifier": str(stages[0])},
        pip_requirements=[f"sparkml-gpu=={__version__}"],
    )
    return logged.model_uri


mlflow.models.set_model(Probabilities())

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(log_for_serving(sys.argv[1]))
