import pytest

from sparkml_gpu import InputError
from sparkml_gpu.classification import RandomForestClassifier
from tests.spark.every_stage import EveryStage
from tests.spark.saving import Saving

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def session(connect):
    return connect


class TestConnect(EveryStage):
    def test_a_forests_summary_is_refused_with_the_remedy(self, table):
        with pytest.raises(InputError, match=r"Spark Connect .* evaluators"):
            RandomForestClassifier(numTrees=1).fit(table).evaluate(table)


class TestSaving(Saving):
    pass
