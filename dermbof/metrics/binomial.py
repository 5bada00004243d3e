"""Confidence intervals from the binomial distribution, which stay valid in small samples and near 0 and 1."""

import numpy as np
import scipy

from dermbof.io.serialization import Array
from dermbof.metrics.bootstrap import BootstrapSamples
from dermbof.metrics.classification import HIGH_SENSITIVITY, Predictions, split_strata

FloatOrArray = Array | float


def compute_binomial_bounds(proportion: FloatOrArray, sample_size: FloatOrArray, alpha: float) -> tuple[Array, Array]:
    """Compute Clopper and Pearson's interval, for a sample size that need not be an integer.

    Parameters
    ----------
    proportion : float or array
        The observed proportion.
    sample_size : float or array
        The effective number of independent cases (Korn and Graubard 1998).
    alpha : float
        1 minus the confidence level.

    Returns
    -------
    low, high : arrays
        NaN where `proportion` is NaN.
    """
    successes, failures = proportion * sample_size, (1 - proportion) * sample_size
    low = np.where(successes <= 0, 0, scipy.special.betaincinv(successes, failures + 1, alpha / 2))
    high = np.where(failures <= 0, 1, scipy.special.betaincinv(successes + 1, failures, 1 - alpha / 2))
    return low, high


def _compute_specificity_bounds(scores: Array, positive: Array, groups: Array, bootstrap: BootstrapSamples) -> Array:
    """Return the (2,) bounds of the specificity at `HIGH_SENSITIVITY`, for one class in one stratum."""
    alpha = bootstrap.get_alpha()
    positive_scores, negative_scores = np.sort(scores[positive]), scores[~positive]
    # Effective sample sizes: the numbers of groups, reduced by the correction for cross-validation.
    positive_count, negative_count = (
        int(np.ceil(len(np.unique(groups[in_class])) / bootstrap.get_variance_factor()))
        for in_class in (positive, ~positive)
    )
    # The number of positives below the true threshold is binomial, so two order statistics enclose that threshold.
    binomial_cdf = scipy.special.bdtr(np.arange(positive_count + 1), positive_count, 1 - HIGH_SENSITIVITY)
    low_rank, high_rank = np.searchsorted(binomial_cdf, [alpha / 2, 1 - alpha / 2])
    images_per_group = len(positive_scores) / positive_count
    ranks = (
        int(low_rank * images_per_group),
        int((1 - HIGH_SENSITIVITY) * len(positive_scores) + 1e-9) + 1,
        int(np.ceil((high_rank + 1) * images_per_group)),
    )
    thresholds = np.concatenate([[-np.inf], positive_scores, [np.inf]]).take(ranks, mode="clip")
    at_low_threshold, specificity, at_high_threshold = (negative_scores < thresholds[:, None]).mean(axis=1)
    binomial_low, binomial_high = compute_binomial_bounds(specificity, negative_count, alpha)
    low = specificity - np.hypot(specificity - at_low_threshold, specificity - binomial_low)
    high = specificity + np.hypot(at_high_threshold - specificity, binomial_high - specificity)
    return np.clip([low, high], 0, 1)


def compute_specificity_at_95_interval(predictions: Predictions, bootstrap: BootstrapSamples) -> Array:
    """Compute the interval of `specificity_at_95`, the specificity at a sensitivity of 95%.

    Its threshold is a tail quantile of the positives' scores, whose variance a bootstrap underestimates. Instead, the
    distribution-free interval of that quantile and the binomial interval of the negatives are combined by the root
    sum of squares. With an effective count of fewer than 72 positives, no order statistic bounds the quantile from
    below, and the lower bound is 0. The bounds of several repeats, classes or strata are averaged.

    Returns
    -------
    (2,) array
        The lower and upper bound, or NaN if no stratum has both classes.
    """
    bounds, weights = [], []
    for scores, positive, _ in predictions.iter_binary_problems():
        for rows, weight in split_strata(positive, predictions.strata):
            bounds.append(_compute_specificity_bounds(scores[rows], positive[rows], bootstrap.groups[rows], bootstrap))
            weights.append(weight)
    return np.average(bounds, axis=0, weights=weights) if bounds else np.full(2, np.nan)
