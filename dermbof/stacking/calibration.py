"""Late fusion and calibration in one step: a logistic model of held-out decision values, with no negative slope.

Let z(k, b) be a sample's standardised decision value in column k of branch b. The sample's logit in column k is
Σ_b s(k, b)·z(k, b) + bias(k). Let m be the number of branches, and t(b) the mean of s(k, b) over the columns. The
slopes s ≥ 0 minimise the class-balanced cross-entropy plus half of

    BRANCH_VARIANCE_PENALTY·m²·var(t) + RIDGE_PENALTY·(Σt)²/m + CLASS_VARIANCE_PENALTY·m·Σ (s − t)².

Two classes have one column, so the last term vanishes. With two classes and one branch, the model reduces to Platt
scaling (Platt 1999).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from dermbof.classifiers.base import binarize_one_vs_rest
from dermbof.classifiers.class_balancing import compute_balanced_weights
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array
from dermbof.stacking.logistic_loss import LogisticLoss

BRANCH_VARIANCE_PENALTY = 0.25
"""The penalty on differences between the branches' slopes. It keeps small samples from overfitting the slopes."""
CLASS_VARIANCE_PENALTY = 2.0
"""The penalty, per branch, on a class whose slopes differ from those of the other classes."""
RIDGE_PENALTY = 0.05
BIAS_PENALTY = 1e-6
"""Keeps the Hessian invertible."""
MIN_SLOPE, SLOPE_NOISE = 0.2, 2.5
"""A column's slopes sum to at least MIN_SLOPE, and to at least SLOPE_NOISE / √(half the total sample weight).

A smaller slope is within its own sampling error, and lowers the AUC of the pooled folds: holding out a correctly ranked
sample decreases its fold's slope, and holding out a misranked sample increases it. Without the lower bound, the
misranked samples would therefore get the most extreme scores.
"""


@cache
def _build_penalty(column_count: int, branch_count: int) -> Array:
    """Return the matrix of the quadratic penalty in the module docstring.

    The parameter vector holds, for each column, that column's slopes followed by its bias.
    """
    is_slope = np.append(np.ones(branch_count), 0)
    branch_variance_penalty = BRANCH_VARIANCE_PENALTY * (branch_count * np.eye(branch_count) - 1)
    mean_slope_penalty = np.pad(branch_variance_penalty + RIDGE_PENALTY / branch_count, (0, 1))
    averaging = np.full((column_count, column_count), 1 / column_count)
    identity = np.eye(column_count)
    return (
        np.kron(averaging / column_count, mean_slope_penalty)
        + np.kron(identity - averaging, CLASS_VARIANCE_PENALTY * branch_count * np.diag(is_slope))
        + np.kron(identity, BIAS_PENALTY * np.diag(1 - is_slope))
    )


def _fit_standardized(z: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Return the (columns, branches) slopes and the (columns,) bias for the (columns, n, branches) values `z`."""
    column_count, sample_count, branch_count = z.shape
    features = np.concatenate([z, np.ones((column_count, sample_count, 1))], axis=2)
    loss = LogisticLoss(features, binarize_one_vs_rest(y), weights, _build_penalty(column_count, branch_count))
    start = np.tile(np.append(np.full(branch_count, 1 / branch_count), 0), column_count)
    lower_bounds = np.tile(np.append(np.zeros(branch_count), -np.inf), column_count)
    parameters = loss.minimize(start, lower_bounds).reshape(column_count, -1)
    slopes, bias = parameters[:, :-1], parameters[:, -1]

    min_slope_sum = max(MIN_SLOPE, SLOPE_NOISE / np.sqrt(weights.sum() / 2))
    shortfall = np.maximum(min_slope_sum - slopes.sum(axis=1, keepdims=True), 0)
    return slopes + shortfall / branch_count, bias


@dataclass(frozen=True)
class Calibrator(Serializable, name="calibrator", version=1):
    """The fitted logistic model.

    Attributes
    ----------
    slopes : ndarray of shape (columns, branches)
        The coefficients of the raw decision values.
    bias : ndarray of shape (columns,)
    branch_weights : ndarray of shape (branches,)
        Each branch's fraction of the sum of the standardised slopes.
    is_multinomial : bool
        Whether the logits go through a softmax. If False, each logit is the log odds of one class against the rest,
        which is the case with two classes and in model files of format 1.
    """

    slopes: Array
    bias: Array
    branch_weights: Array
    is_multinomial: bool

    @classmethod
    def fit(cls, decision_values: Sequence[Array], y: Array) -> Self:
        """Fit the model to each branch's (n, columns) held-out `decision_values` and the (n,) class indices `y`."""
        values = np.stack([branch_values.T for branch_values in decision_values], axis=2, dtype=float)
        class_counts = np.bincount(y)
        is_multinomial = len(class_counts) > 2
        # Each class gets a total weight equal to the rarest class's count, which limits the effective sample size.
        weights = compute_balanced_weights(y) * len(class_counts) * class_counts.min() / len(y)

        scaling_weights = weights if is_multinomial else None
        mean = np.average(values, axis=1, weights=scaling_weights)
        centered = values - mean[:, None]
        std = np.sqrt(np.average(centered**2, axis=1, weights=scaling_weights).mean(axis=0))
        scale = np.divide(1, std, out=np.zeros(len(std)), where=std > 1e-9)
        slopes, bias = _fit_standardized(centered * scale, y, weights)

        # The loss weighted all classes equally. Adding the log priors turns the scores into posterior probabilities.
        log_priors = np.log(class_counts / len(y))
        bias = bias + (log_priors if is_multinomial else log_priors[1] - log_priors[0])
        bias -= (mean * slopes * scale).sum(axis=1)
        return cls(slopes * scale, bias, slopes.sum(axis=0) / slopes.sum(), is_multinomial)

    def compute_logits(self, decision_values: Sequence[Array]) -> Array:
        """Compute the (n, columns) calibrated logits from each branch's (n, columns) `decision_values`."""
        return (np.stack(decision_values, axis=2) * self.slopes).sum(axis=2) + self.bias
