"""Logistic regression, fitted by scikit-learn and stored as plain arrays."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from dermbof.classifiers.base import Classifier, FittedClassifier, compute_total_variance, normalize_logits
from dermbof.core.convergence import watch_estimator
from dermbof.io.serialization import Array

MAX_ITERATIONS = 2000


@dataclass(frozen=True)
class LinearModel(FittedClassifier, name="linear", version=1, field_keys={"coefficients": "slopes"}):
    """A classifier with the logits x·coefficients + bias.

    Attributes
    ----------
    coefficients : (d, 1 or classes) array
    bias : (1 or classes,) array
    """

    coefficients: Array
    bias: Array

    def decision_function(self, x: Array) -> Array:
        return normalize_logits(x @ self.coefficients + self.bias)


class Logistic(Classifier):
    """L2-regularised logistic regression, on vectors that are centred and scaled to a total variance of 1."""

    C: float = Field(10.0, gt=0, le=1e6, description="The inverse strength of the penalty.")

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> LinearModel:
        """Minimise |w|²/2 + C·Σ weight·log loss on the scaled vectors, and return a model for unscaled input."""
        from sklearn.linear_model import LogisticRegression

        mean = x.mean(axis=0)
        scale = np.float32(compute_total_variance(x) ** -0.5)
        model = LogisticRegression(C=self.C, max_iter=MAX_ITERATIONS)
        with watch_estimator(f"Logistic regression with C={self.C:g}"):
            model.fit((x - mean) * scale, y, sample_weight=weights)
        coefficients = model.coef_.T.astype(float) * scale
        return LinearModel(coefficients, model.intercept_ - mean @ coefficients)
