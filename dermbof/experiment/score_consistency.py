"""Check that the scores of an external table agree with its predicted labels.

The measure is the concordance: of the pairs of images with different predicted labels, the fraction whose scores are in
the same order. It is 1 under a single threshold, and somewhat lower where folds with different thresholds are pooled.
"""

from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dermbof.core.errors import InputError
from dermbof.io.serialization import Array

MIN_CONCORDANCE = 2 / 3
MIN_PAIR_COUNT = 5
"""The minimum number of image pairs for which the concordance is checked."""
CONFIDENCE_MARGIN = 0.02
"""Scores are rejected as probabilities of the predicted class if that reading raises the concordance by this much."""
FOLD_HINT = "If the decision rule differs between folds, add a column 'fold'."


class Concordance(NamedTuple):
    """The concordant `fraction` of `pair_count` pairs. A pair with equal scores counts as a half."""

    fraction: float
    pair_count: int


def measure_concordance(scores: Array, is_positive: Array, folds: Array) -> Concordance:
    """Return the concordance of `scores` with `is_positive`, over the pairs of images that share a fold."""
    concordant_count = 0.0
    pair_count = 0
    for fold in np.intersect1d(folds[is_positive], folds[~is_positive]):
        positives = scores[is_positive & (folds == fold)]
        negatives = np.sort(scores[~is_positive & (folds == fold)])
        # The mean of the left and right insertion indices counts a tie as a half.
        concordant_count += sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right")) / 2
        pair_count += len(positives) * len(negatives)
    return Concordance(concordant_count / pair_count if pair_count else 1.0, pair_count)


def _choose_strata(scores: Array, is_positive: Array, folds: Array) -> Array:
    """Return the strata within which images are paired: `folds`, or one stratum if the folds have too few pairs."""
    has_pairs = measure_concordance(scores, is_positive, folds).pair_count >= MIN_PAIR_COUNT
    return folds if has_pairs else np.zeros_like(folds)


def _require_concordance(concordance: Concordance, subject: str, hint: str) -> None:
    if concordance.pair_count >= MIN_PAIR_COUNT and concordance.fraction < MIN_CONCORDANCE:
        raise InputError(
            f"{subject}: the scores are in the order of the predicted labels in {concordance.fraction:.0%} of the "
            f"pairs of images. {hint} {FOLD_HINT}"
        )


def _check_binary(path: Path, scores: Array, is_positive: Array, folds: Array) -> None:
    """Raise InputError if `scores` contradict `is_positive`, or appear to be probabilities of the predicted class."""
    strata = _choose_strata(scores, is_positive, folds)
    subject = f"{path}: 'score' contradicts 'predicted'"
    concordance = measure_concordance(scores, is_positive, strata)
    if scores.min() >= 0 and scores.max() <= 100:
        probabilities = scores if scores.max() <= 1 else scores / 100
        converted = measure_concordance(np.where(is_positive, probabilities, 1 - probabilities), is_positive, strata)
        is_improved = converted.fraction > max(concordance.fraction + CONFIDENCE_MARGIN, MIN_CONCORDANCE)
        if is_improved or (not is_positive.any() and probabilities.min() > 0.5):
            raise InputError(
                f"{subject}: it appears to be the probability of the predicted class. Give the probability of the "
                f"positive class, which is 1 − score where 'predicted' is 0. {FOLD_HINT}"
            )
    _require_concordance(concordance, subject, "A higher score must favour the positive class.")


def check_scores(path: Path, scores: Array, predicted: Array, folds: Array, score_columns: list[str]) -> None:
    """Raise InputError if the scores of a table contradict its predicted labels.

    Parameters
    ----------
    path : Path
        The path of the table, for the error message.
    scores : ndarray of shape (n, 1) or (n, classes)
        The score of the positive class, or of each class.
    predicted, folds : ndarray of shape (n,)
        Class indices and fold indices.
    score_columns : list of str
        The header of each column of `scores`.
    """
    if scores.shape[1] == 1:
        _check_binary(path, scores[:, 0], predicted == 1, folds)
        return
    # A decision rule that weights the classes is a threshold on the ratio of two probabilities.
    logits = np.log(scores + 1e-300) if scores.min() >= 0 else scores
    for first, second in combinations(range(scores.shape[1]), 2):
        is_in_pair = np.isin(predicted, (first, second))
        differences = logits[is_in_pair, second] - logits[is_in_pair, first]
        is_second = predicted[is_in_pair] == second
        _require_concordance(
            measure_concordance(differences, is_second, _choose_strata(differences, is_second, folds[is_in_pair])),
            f"{path}: '{score_columns[first]}' and '{score_columns[second]}' contradict 'predicted'",
            "Each column must have the score of its own class.",
        )
