"""Rules that select the decision threshold from held-out scores of the training set."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import scipy
from pydantic import Field

from dermbof.core.component import Component
from dermbof.io.serialization import Array

DEFAULT_MISS_WEIGHT = 1.5
LOGISTIC_SCALE = 0.55
"""√3/π: the scale of the logistic distribution with a standard deviation of 1."""
CANDIDATE_THRESHOLD_COUNT = 257


class Threshold(Component):
    """A value of the config key `threshold`. `is_learned` says whether the rule needs held-out scores."""

    is_learned: ClassVar[bool] = True

    @abstractmethod
    def select_threshold(self, logits: Array, is_positive: Array) -> float:
        """Return the lowest log odds that are predicted positive, given (n,) calibrated `logits` and true labels."""

    def get_false_negative_weight(self) -> float:
        """Return the cost of a false negative relative to a false positive, for the reported `cost` metric."""
        return DEFAULT_MISS_WEIGHT


def compute_smoothed_indicators(points: Array, thresholds: Array, values: Array) -> Array:
    """Return the (thresholds, points) probability that each point, with kernel noise, lies below each threshold.

    The noise is logistic. Its standard deviation is 0.6·σ·n^−0.2, a narrow form of Silverman's rule, where σ and n are
    the standard deviation and the count of `values`.
    """
    bandwidth = max(0.6 * values.std() * len(values) ** -0.2, 1e-9)
    return scipy.special.expit((thresholds[:, None] - points) / (LOGISTIC_SCALE * bandwidth))


def _compute_smoothed_cdf(values: Array, thresholds: Array) -> Array:
    """Return the kernel-smoothed cumulative distribution function of `values` at `thresholds`.

    With a few dozen positives, a threshold that is optimised on the unsmoothed function would be dominated by noise.
    """
    return compute_smoothed_indicators(values, thresholds, values).mean(axis=1)


class Cost(Threshold):
    """The threshold with the lowest cost, (w·(1 − sensitivity) + (1 − specificity)) / (1 + w)."""

    miss_weight: float = Field(
        DEFAULT_MISS_WEIGHT, gt=0, le=1000, description="w: the cost of a false negative relative to a false positive."
    )

    def get_false_negative_weight(self) -> float:
        return self.miss_weight

    def select_threshold(self, logits: Array, is_positive: Array) -> float:
        thresholds = np.linspace(logits.min() - 1e-6, logits.max() + 1e-6, CANDIDATE_THRESHOLD_COUNT)
        false_negative_rates = _compute_smoothed_cdf(logits[is_positive], thresholds)
        true_negative_rates = _compute_smoothed_cdf(logits[~is_positive], thresholds)
        costs = self.miss_weight * false_negative_rates - true_negative_rates
        return float(np.median(thresholds[costs <= costs.min() + 1e-9]))


class Sensitivity(Threshold):
    """The highest threshold whose sensitivity in the training fold is at least `at_least`.

    The sensitivity on test data may be lower.
    """

    at_least: float = Field(0.95, gt=0, le=1, description="The minimum sensitivity, as a fraction.")

    def select_threshold(self, logits: Array, is_positive: Array) -> float:
        descending_logits = np.sort(logits[is_positive])[::-1]
        required_count = max(int(np.ceil(self.at_least * len(descending_logits) - 1e-9)), 1)
        return float(descending_logits[required_count - 1]) - 1e-9


class Native(Threshold):
    """The classifier's own decision boundary.

    It needs no inner cross-validation, so a single classifier's scores are not calibrated.
    """

    is_learned: ClassVar[bool] = False

    def select_threshold(self, logits: Array, is_positive: Array) -> float:
        """Return the prior log odds, the threshold that weights both classes equally in calibrated scores."""
        return float(np.log(is_positive.mean() / (1 - is_positive.mean())))
