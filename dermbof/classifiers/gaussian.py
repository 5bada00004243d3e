"""Quadratic discriminant analysis with shrinkage, and linear discriminant analysis with stepwise feature selection."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from dermbof.classifiers.base import Classifier, FittedClassifier
from dermbof.core.errors import InputError
from dermbof.encoding.gaussians import ClassGaussians, compute_class_moments
from dermbof.io.serialization import Array

MAX_FEATURE_COUNT = 2000


@dataclass(frozen=True)
class FittedGaussians(
    FittedClassifier, name="gaussian classifier", version=1, field_keys={"selected_features": "selected"}
):
    """One Gaussian per class, over the columns `selected_features`, or over all columns if that is None."""

    gaussians: ClassGaussians
    selected_features: Array | None

    def decision_function(self, x: Array) -> Array:
        """Compute asinh of each class's log odds against the most probable other class, with shape (n, 1 or classes).

        The log odds are compressed because Gaussian tails give extreme values that the data do not support.
        """
        if self.selected_features is not None:
            x = x[:, self.selected_features]
        logits = self.gaussians.compute_log_posteriors(x)
        sorted_logits = np.sort(logits, axis=1)
        highest, second_highest = sorted_logits[:, -1:], sorted_logits[:, -2:-1]
        log_odds = logits - np.where(logits == highest, second_highest, highest)
        return np.arcsinh(log_odds[:, 1:] if logits.shape[1] == 2 else log_odds)


def _check_feature_count(x: Array) -> None:
    if x.shape[1] > MAX_FEATURE_COUNT:
        raise InputError(
            f"a Gaussian classifier supports at most {MAX_FEATURE_COUNT} features, but there are {x.shape[1]}. "
            "Use svm or logistic."
        )


class Gaussian(Classifier):
    """One Gaussian per class, with a maximum a posteriori decision. For balanced classes, it is maximum likelihood."""

    shrinkage: float = Field(
        0.3, ge=0, le=1, description="The shrinkage of each class's covariance towards the pooled variances."
    )

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> FittedGaussians:
        _check_feature_count(x)
        return FittedGaussians(ClassGaussians.fit(x, y, weights, self.shrinkage), None)


def _partial_out_feature(covariance: Array, feature: int) -> Array:
    """Return the covariance of the residuals after regressing every feature on the one at index `feature`."""
    return covariance - np.outer(covariance[feature], covariance[feature]) / covariance[feature, feature]


def select_features_stepwise(x: Array, y: Array, weights: Array, max_count: int) -> list[int]:
    """Select features by greedy forward minimisation of Wilks' lambda.

    Wilks' lambda is det(W)/det(T), where W is the within-class and T the total covariance. Adding feature j multiplies
    it by Wⱼⱼ/Tⱼⱼ, after the selected features have been regressed out of both matrices.

    Parameters
    ----------
    x : (n, d) array
    y : (n,) int array
    weights : (n,) array
    max_count : int

    Returns
    -------
    list of int
        min(max_count, d) column indices, in the order of selection.
    """
    priors, means, covariances = compute_class_moments(x, y, weights)
    centered_means = means - priors @ means
    between_covariance = (centered_means.T * priors) @ centered_means
    within_covariance = np.tensordot(priors, covariances, 1)
    # A small ridge keeps the ratio defined for constant and collinear features.
    within_covariance += np.diag(1e-3 * np.diag(within_covariance + between_covariance) + 1e-12)
    total_covariance = within_covariance + between_covariance
    selected_features: list[int] = []
    for _ in range(min(max_count, x.shape[1])):
        partial_lambdas = np.diag(within_covariance) / np.maximum(np.diag(total_covariance), 1e-300)
        partial_lambdas[selected_features] = np.inf
        feature = int(partial_lambdas.argmin())
        selected_features.append(feature)
        within_covariance = _partial_out_feature(within_covariance, feature)
        total_covariance = _partial_out_feature(total_covariance, feature)
    return selected_features


class Discriminant(Classifier):
    """Stepwise selection of features, then linear discriminant analysis."""

    features: int = Field(35, ge=1, description="The number of features to select.")
    shrinkage: float = Field(0.2, ge=0, le=1, description="The shrinkage of the covariance towards its diagonal.")

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> FittedGaussians:
        _check_feature_count(x)
        selected_features = np.array(select_features_stepwise(x, y, weights, self.features))
        gaussians = ClassGaussians.fit(x[:, selected_features], y, weights, self.shrinkage, tied_covariance=True)
        return FittedGaussians(gaussians, selected_features)
