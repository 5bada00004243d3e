"""Baseline classifiers that ignore the lesion's content: they use its area, or the background around it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dermbof.classifiers.base import Classifier, FittedClassifier
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array
from dermbof.metrics.classification import compute_nanmean
from dermbof.splitters.schemes import Split
from dermbof.stacking.base import ClassifierOutput, StackedModel
from dermbof.stacking.branch import TrainingIndices
from dermbof.stacking.stacking_classifier import StackingClassifier
from dermbof.stacking.thresholds import Threshold
from dermbof.stacking.vector_branch import ClassifierTrainer, LabelledVectors, VectorBranch, VectorSamples

AREA_BASELINE, BACKGROUND_BASELINE = "lesion area alone", "surroundings alone"
COVARIANCE_RIDGE = 0.02
"""Added to the diagonal of the within-class covariance matrix, so that the matrix is invertible."""


@dataclass(frozen=True)
class _Projection(FittedClassifier, name="projection", version=1):
    origin: Array
    directions: Array

    def decision_function(self, x: Array) -> Array:
        return (x - self.origin) @ self.directions


class _FisherDiscriminant(Classifier):
    """Fisher's discriminant of each class against the rest, scaled to unit variance on the training set.

    Without the scaling, the discriminant has the smallest norm in the folds whose test samples it classifies best.
    That biases the pooled AUC of permuted labels below 0.5.
    """

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> _Projection:
        means = np.array([x[y == label].mean(axis=0) for label in range(y.max() + 1)], float)
        residuals = x - means[y]
        covariance = (residuals.T * weights) @ residuals / len(x) + COVARIANCE_RIDGE * np.eye(x.shape[1])
        mean_offsets = means - means.mean(axis=0)
        directions = np.linalg.solve(covariance, (mean_offsets[1:] if len(means) == 2 else mean_offsets).T)
        return _Projection(means.mean(axis=0), directions / ((x @ directions).std(axis=0) + 1e-12))


def _standardize_features(features: Array, mean: Array, std: Array) -> Array:
    """Drop the columns that were constant in training, and impute missing values with the mean."""
    is_variable = std > 1e-6
    if not is_variable.any():
        return np.zeros((len(features), 1), np.float32)
    return (np.nan_to_num(features - mean)[:, is_variable] / std[is_variable]).astype(np.float32)


@dataclass(frozen=True)
class BaselineClassifier(Serializable, name="baseline", version=1, field_keys={"std": "deviation", "model": "stack"}):
    """Linear discriminant analysis of standardised features, calibrated and thresholded like a pipeline."""

    mean: Array
    std: Array
    model: StackedModel

    @classmethod
    def fit(cls, features: Array, y: Array, groups: Array, threshold: Threshold, seed: int) -> Self:
        """Fit to (n, d) `features`, which may contain NaN."""
        mean = compute_nanmean(features)
        std = np.nan_to_num(features - mean).std(axis=0)
        samples = LabelledVectors([_standardize_features(features, mean, std)], y=y, groups=groups)
        stacking = StackingClassifier(
            [VectorBranch(ClassifierTrainer(_FisherDiscriminant()))], "weights", threshold, seed
        )
        return cls(mean, std, stacking.fit(samples, TrainingIndices.from_indices(samples.get_all_indices())))

    def predict(self, features: Array) -> ClassifierOutput:
        """Predict from (n, d) `features`."""
        return self.model.predict(VectorSamples([_standardize_features(features, self.mean, self.std)]))


def fit_and_predict_baseline(
    features: Array, y: Array, groups: Array, split: Split, threshold: Threshold, seed: int
) -> ClassifierOutput:
    """Fit a baseline on the class-balanced training samples of `split`, and predict its test samples."""
    train = split.balanced_train
    baseline = BaselineClassifier.fit(features[train], y[train], groups[train], threshold, seed)
    return baseline.predict(features[split.test])
