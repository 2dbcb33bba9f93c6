import pytest
from pyspark.ml import Estimator, Model, Transformer

from sparkml_gpu import classification, feature, neighbors, regression
from tests.spark.every_stage import CASES, EveryStage


@pytest.fixture(scope="module")
def session(spark):
    return spark


@pytest.mark.cluster
class TestClassic(EveryStage):
    pass


def test_every_public_stage_has_a_case():
    modules = (classification, feature, neighbors, regression)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    stages = {kind for kind in public if issubclass(kind, Estimator | Transformer)}
    models = {kind for kind in stages if issubclass(kind, Model)}
    assert {type(make()) for make, _ in CASES.values()} == stages - models
