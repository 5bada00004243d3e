"""The meta-classifier of one branch whose scores are reported unchanged."""

from dataclasses import dataclass

import scipy

from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.stacking.base import StackedModel
from dermbof.stacking.branch import LabelledSamples, TrainingIndices
from dermbof.stacking.stacking_classifier import FittedStackingClassifier, StackingClassifier


@dataclass(frozen=True)
class ThresholdClassifier(StackingClassifier):
    """Selects only the threshold, for one branch whose decision values on the training samples are held out already.

    A calibration would differ between the folds, and so would change the pooled AUC.
    """

    def get_cache_key(self) -> str:
        return hash_values(super().get_cache_key(), hash_source_code(__name__))

    def is_calibrated(self) -> bool:
        return False

    def fit(self, samples: LabelledSamples, train_indices: TrainingIndices) -> StackedModel:
        model = super().fit(samples, train_indices)
        [log_odds] = model.compute_decision_values(samples, train_indices.labelled)
        if log_odds.shape[1] > 1 or not self.threshold.is_learned:
            return model
        threshold = self.threshold.select_threshold(log_odds[:, 0], samples.y[train_indices.labelled] == 1)
        return StackedModel(model.branches, FittedStackingClassifier(None, float(scipy.special.expit(threshold))))
