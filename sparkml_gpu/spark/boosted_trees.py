"""What `BoostedTreesClassifier` and `BoostedTreesRegressor` share."""

from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.tree_estimators import M, TreeEstimator
from sparkml_gpu.spark.tree_models import TreeModel
from sparkml_gpu.spark.tree_params import BoostedParams, BoostedSetters
from sparkml_gpu.trees.boosting import BoostingSettings


class BoostedEstimator(TreeEstimator[M], BoostedSetters):
    def _engine_settings(self) -> BoostingSettings:
        patience = self._optional(self.earlyStoppingRounds)
        if patience and not self._optional(self.validationIndicatorCol):
            raise InputError(
                f"earlyStoppingRounds is {patience}, but there are no validation rows. Set "
                "validationIndicatorCol to a boolean column that marks them."
            )
        strategy = self.getFeatureSubsetStrategy().lower().replace("auto", "all")
        return self._settings(BoostingSettings, feature_subset_strategy=strategy)


class BoostedModel(TreeModel, BoostedParams):
    @property
    def getNumTrees(self) -> int:
        """With more than two classes, a round adds one tree for each."""
        return len(self._ensemble.trees)

    @property
    def trainingLoss(self) -> list[float]:
        """The weighted mean loss after each round that was run: log loss, or squared error."""
        return list(self._ensemble.history.training)

    @property
    def validationLoss(self) -> list[float]:
        """As `trainingLoss`; empty if there were no validation rows."""
        return list(self._ensemble.history.validation)

    @property
    def bestIteration(self) -> int | None:
        """With earlyStoppingRounds, the last round that was kept, counted from 0."""
        return self._ensemble.history.best_round
