"""Multiclass AdaBoost (SAMME) with SVMs as the weak learners."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from dermbof.classifiers.base import FittedClassifier
from dermbof.classifiers.svm import Svm
from dermbof.io.serialization import Array

MIN_ERROR_RATE = 1e-3
"""The lower bound of an SVM's error ε, its accuracy 1 − ε and its weight α, so that α is finite and positive."""


@dataclass(frozen=True)
class WeightedEnsemble(
    FittedClassifier, name="weighted vote", version=1, field_keys={"classifiers": "voters", "weights": "votes"}
):
    """The weighted mean of the decision values of `classifiers`. The `weights` sum to 1."""

    classifiers: list[FittedClassifier]
    weights: Array

    def decision_function(self, x: Array) -> Array:
        return np.tensordot(self.weights, [classifier.decision_function(x) for classifier in self.classifiers], 1)


class BoostedSvm(Svm):
    """A sequence of SVMs, each fitted with higher weights for the samples that earlier ones misclassified (SAMME)."""

    rounds: int = Field(10, ge=1, le=200, description="The maximum number of SVMs.")

    def fit_with_precomputed_kernel(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> None:  # type: ignore[override]
        """Return None, since the inherited method would fit a single SVM instead of the ensemble."""
        return None

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> WeightedEnsemble:
        """Fit the ensemble (Zhu et al. 2009).

        An SVM with the weighted error ε has the weight α = log((classes − 1)(1 − ε)/ε), and the weights of the samples
        that it misclassifies are multiplied by exp(α). Boosting stops at ε = 0, or at an SVM no better than chance.
        """
        svms: list[FittedClassifier] = []
        alphas = []
        for _ in range(self.rounds):
            svm = super().fit_with_precomputed_kernel(x, y, weights, rng).fitted
            decision_values = svm.decision_function(x)
            is_binary = decision_values.shape[1] == 1
            predicted = decision_values[:, 0] > 0 if is_binary else decision_values.argmax(axis=1)
            is_misclassified = predicted != y
            error = float(np.average(is_misclassified, weights=weights))
            alpha = np.log(y.max() * max(1 - error, MIN_ERROR_RATE) / max(error, MIN_ERROR_RATE))
            if alpha <= 0 and svms:
                break
            svms.append(svm)
            alphas.append(max(alpha, MIN_ERROR_RATE))
            if error == 0:
                break
            weights = weights * np.exp(alphas[-1] * is_misclassified)
            weights /= weights.mean()
        return WeightedEnsemble(svms, np.array(alphas) / sum(alphas))
