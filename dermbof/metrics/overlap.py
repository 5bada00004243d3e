"""The overlap of a predicted mask with a reference mask."""

from typing import NamedTuple

import numpy as np

from dermbof.io.serialization import Array
from dermbof.metrics.bootstrap import ALPHA, draw_bootstrap_samples

MIN_JACCARD = 0.65
"""The thresholded Jaccard index of ISIC 2018 Task 1 is 0 below this value."""


class Overlap(NamedTuple):
    """Three measures of the agreement of masks A and B, each from 0 to 1.

    Attributes
    ----------
    dice
        2·|A ∩ B| / (|A| + |B|).
    jaccard
        |A ∩ B| / |A ∪ B|.
    thresholded_jaccard
        `jaccard` if that is at least `MIN_JACCARD`, and otherwise 0.
    """

    dice: float
    jaccard: float
    thresholded_jaccard: float


def compute_overlap(predicted: Array, reference: Array) -> Overlap:
    """Compare two bool masks of one shape. All measures are 0 if both are empty."""
    intersection = int(np.count_nonzero(predicted & reference))
    total = int(np.count_nonzero(predicted) + np.count_nonzero(reference))
    if not total:
        return Overlap(0.0, 0.0, 0.0)
    jaccard = intersection / (total - intersection)
    return Overlap(2 * intersection / total, jaccard, jaccard if jaccard >= MIN_JACCARD else 0.0)


def compute_dice(predicted: Array, reference: Array) -> float:
    """Return the Dice coefficient of `compute_overlap`."""
    return compute_overlap(predicted, reference).dice


def compute_mean_intervals(values: Array, groups: Array) -> Array:
    """Estimate the mean of each column, with a 95% percentile interval of the bootstrap by group.

    Parameters
    ----------
    values : (n, k) array
    groups : (n,) int array

    Returns
    -------
    (k, 3) array
        The mean, the lower bound and the upper bound. With a single group, the bounds are NaN.
    """
    bounds = np.full((2, values.shape[1]), np.nan)
    if len(np.unique(groups)) > 1:
        weights = draw_bootstrap_samples(groups, seed=0, fold_count=1).weights
        means = [np.average(values, axis=0, weights=resample_weights) for resample_weights in weights.T]
        bounds = np.quantile(means, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
    return np.column_stack([values.mean(axis=0), *bounds])
