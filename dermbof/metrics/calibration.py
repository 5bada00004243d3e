"""The calibration slope (Cox 1958), which is 1 for calibrated probabilities and below 1 for overconfident ones."""

import numpy as np
import scipy

from dermbof.io.serialization import Array
from dermbof.metrics.classification import Predictions, split_strata
from dermbof.stacking.logistic_loss import LogisticLoss

MIN_PROBABILITY = 1e-12
MIN_RESIDUAL_FRACTION = 0.25
"""The lower limit of 1 − leverage, since the summed leverage of a group can exceed 1."""


def compute_log_odds(scores: Array) -> Array:
    """Return the log odds of probabilities, which are clipped so that the result is finite."""
    return scipy.special.logit(np.clip(scores, MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def _is_separable(log_odds: Array, positive: Array, stratum_rows: list[Array]) -> bool:
    """Return whether no negative scores higher than a positive of its stratum."""
    return all(log_odds[rows[positive[rows]]].min() >= log_odds[rows[~positive[rows]]].max() for rows in stratum_rows)


def _fit_slope(scores: Array, positive: Array, strata: Array | None, groups: Array) -> tuple[float, Array] | None:
    """Fit a logistic regression of the labels on the scores' log odds, with an intercept for each stratum.

    Returns the slope and each row's influence on it, or None if the classes are separable and the slope is infinite.
    """
    log_odds = compute_log_odds(scores)
    stratum_rows = [rows for rows, _ in split_strata(positive, strata)]
    if _is_separable(log_odds, positive, stratum_rows) or _is_separable(-log_odds, positive, stratum_rows):
        return None

    stratum_count = len(stratum_rows)
    centered = np.concatenate([log_odds[rows] - log_odds[rows].mean() for rows in stratum_rows])
    std = centered.std()
    indicators = np.eye(stratum_count).repeat([len(rows) for rows in stratum_rows], axis=0)
    design = np.column_stack([centered / std, indicators])
    rows = np.concatenate(stratum_rows)
    loss = LogisticLoss(design[None], positive[None, rows], np.ones(len(rows)), 1e-9 * np.eye(design.shape[1]))
    coefficients = loss.minimize(start=np.append(np.full(stratum_count, 1 / stratum_count), 0))

    _, hessian = loss.compute_derivatives(coefficients)
    probabilities = scipy.special.expit(design @ coefficients)
    design_times_covariance = design @ np.linalg.inv(hessian)
    leverages = probabilities * (1 - probabilities) * (design_times_covariance * design).sum(axis=1)
    group_leverages = np.bincount(groups[rows], leverages)[groups[rows]]
    influence = np.zeros(len(scores))
    residuals = positive[rows] - probabilities
    uncorrected_influence = residuals * design_times_covariance[:, 0]
    influence[rows] = uncorrected_influence / np.maximum(1 - group_leverages, MIN_RESIDUAL_FRACTION)
    return coefficients[0] / std, influence / std


def compute_calibration_slope(predictions: Predictions, groups: Array) -> tuple[float, float]:
    """Compute the calibration slope and its cluster-robust sandwich variance (Liang and Zeger 1986).

    Residuals are divided by 1 − their group's leverage (HC3), since the uncorrected variance is too low in small
    samples.

    Parameters
    ----------
    predictions : Predictions
    groups : int ndarray of shape (n,)

    Returns
    -------
    slope, variance : float
        The mean of the finite slopes of all repeats and classes, and the variance of that mean. Both are NaN if no
        slope is finite.
    """
    fits = (
        _fit_slope(scores, positive, predictions.strata, groups)
        for scores, positive, _ in predictions.iter_binary_problems()
    )
    finite_fits = [fit for fit in fits if fit]
    if not finite_fits:
        return np.nan, np.nan
    slopes, influences = zip(*finite_fits, strict=True)
    group_influences = np.bincount(groups, np.mean(influences, axis=0))
    return float(np.mean(slopes)), float(group_influences @ group_influences)
