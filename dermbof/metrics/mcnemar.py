"""McNemar's exact test, extended to imbalanced classes, groups, strata and cross-validation."""

from typing import NamedTuple

import numpy as np
import scipy

from dermbof.io.serialization import Array
from dermbof.metrics.bootstrap import BootstrapSamples
from dermbof.metrics.classification import Predictions, split_strata

MAX_ENUMERATED_GROUPS = 14


class McNemarResult(NamedTuple):
    """The numbers of discordant images in each direction, and the two-sided p-value."""

    only_first_correct: int
    only_second_correct: int
    p: float


def compute_recall_weights(predictions: Predictions) -> Array:
    """Return each row's (n,) weight in the recall of its class. The weights of one class sum to 1."""
    weights = np.zeros(len(predictions.truth))
    for label in np.unique(predictions.truth):
        in_class = predictions.truth == label
        # If no stratum has both this class and another, the recall is not stratified.
        strata = split_strata(in_class, predictions.strata) or [(np.arange(len(weights)), 1.0)]
        for rows, weight in strata:
            weights[rows[in_class[rows]]] = weight / np.count_nonzero(in_class[rows])
    return weights


def compute_sign_flip_p(differences: Array, groups: Array, variance_factor: float) -> float:
    """Test whether paired differences sum to zero, by randomly flipping the sign of each group's total.

    Up to `MAX_ENUMERATED_GROUPS` discordant groups, every assignment of signs is enumerated. Above that, the binomial
    test is applied to Kish's effective number of groups, which is still exact if all totals have equal magnitude.

    Parameters
    ----------
    differences : (n,) array
        Each row's weighted difference in correctness between the two methods.
    groups : (n,) int array
    variance_factor : float
        The factor by which training multiplies the variance. The observed sum is divided by its square root.

    Returns
    -------
    float
        The two-sided p-value.
    """
    totals = np.bincount(groups, differences)
    magnitudes = np.abs(totals[np.abs(totals) > 1e-12])
    observed = abs(totals.sum()) / np.sqrt(variance_factor)
    if len(magnitudes) <= MAX_ENUMERATED_GROUPS:
        sums = np.zeros(1)
        for magnitude in magnitudes:
            sums = np.concatenate([sums - magnitude, sums + magnitude])
        return float(np.mean(np.abs(sums) >= observed - 1e-12))
    effective_count = magnitudes.sum() ** 2 / (magnitudes @ magnitudes)
    minority_count = effective_count * max(1 - observed / magnitudes.sum(), 0) / 2
    return float(min(2 * scipy.special.betainc(effective_count - minority_count, minority_count + 1, 0.5), 1))


def run_mcnemar_test(
    first: Predictions, second: Predictions, bootstrap: BootstrapSamples, variance_factor: float
) -> McNemarResult:
    """Test whether two results differ in balanced accuracy.

    Each class has equal weight. An unweighted test would favour the method that predicts the majority class more often,
    even at chance level. With ungrouped images, equal class sizes and a holdout set, this is the binomial test of the
    discordant pairs. An image counts as correct if it is classified correctly in more than half of the repeats.

    Parameters
    ----------
    first, second : Predictions
        Predictions for the same images.
    bootstrap : BootstrapSamples
        Provides the groups, and the `candidate_count` for Bonferroni's correction.
    variance_factor : float
        See `compute_sign_flip_p`.
    """
    first_correct = first.compute_correct_fractions() > 0.5
    second_correct = second.compute_correct_fractions() > 0.5
    differences = compute_recall_weights(first) * (second_correct.astype(float) - first_correct)
    p_value = compute_sign_flip_p(differences, bootstrap.groups, variance_factor)
    return McNemarResult(
        only_first_correct=int((first_correct & ~second_correct).sum()),
        only_second_correct=int((second_correct & ~first_correct).sum()),
        p=min(p_value * bootstrap.candidate_count, 1.0),
    )
