import pytest

from tests.spark.saving import Saving


@pytest.fixture
def session(spark):
    return spark


class TestClassic(Saving):
    pass
