"""Discrete AdaBoost on decision stumps. It matches scikit-learn's SAMME, but sorts each feature only once.

Each round selects the stump with the lowest weighted Gini impurity. If its weighted error is ε, its vote has the weight
α = log((1 − ε)/ε), and the weight of each misclassified sample is multiplied by exp(α) (Freund and Schapire 1997).
"""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from dermbof.classifiers.base import Classifier, FittedClassifier, binarize_one_vs_rest
from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array


@jit_compile
def _boost_stumps(columns: Array, order: Array, is_positive: Array, initial_weights: Array, round_count: int) -> Array:
    """Fit the stumps of one binary problem, given the (d, n) feature `columns` and their descending argsort `order`.

    Returns (round_count, 4) rows of feature index, threshold, vote at or below the threshold, and vote above it. If
    boosting stops early, the remaining rows are zero.
    """
    sample_count = len(is_positive)
    # Histogram features are mostly zero, so the scan of a feature ends at its last possible split.
    scan_lengths = np.zeros(len(columns), np.int64)
    can_split = np.zeros(columns.shape, np.bool_)
    for feature in range(len(columns)):
        for rank in range(sample_count - 1):
            if columns[feature, order[feature, rank]] > columns[feature, order[feature, rank + 1]] + np.float32(1e-7):
                scan_lengths[feature] = rank + 1
                can_split[feature, rank] = True

    weights = initial_weights / initial_weights.sum()
    signed_weights = np.empty(sample_count)
    is_misclassified = np.empty(sample_count, np.bool_)
    stumps = np.zeros((round_count, 4))
    for stump in stumps:
        signed_total = 0.0
        for sample in range(sample_count):
            signed_weights[sample] = weights[sample] if is_positive[sample] else -weights[sample]
            signed_total += signed_weights[sample]

        # The lowest Gini impurity is the highest (signed sum)² / mass, summed over both sides of the split.
        best_score, best_feature, best_rank, best_signed_above = -1.0, 0, -1, signed_total
        for feature in range(len(columns)):
            mass_above = signed_above = 0.0
            sorted_samples, is_split_rank = order[feature], can_split[feature]
            for rank in range(scan_lengths[feature]):
                signed_above += signed_weights[sorted_samples[rank]]
                mass_above += abs(signed_weights[sorted_samples[rank]])
                signed_below = signed_total - signed_above
                numerator = signed_above * signed_above * (1 - mass_above) + signed_below**2 * mass_above
                denominator = mass_above * (1 - mass_above)
                if numerator > best_score * denominator and is_split_rank[rank] and denominator > 1e-14:
                    best_score = numerator / denominator
                    best_feature, best_rank, best_signed_above = feature, rank, signed_above

        values = columns[best_feature]
        threshold = -np.inf
        if best_rank >= 0:
            value_above = np.float64(values[order[best_feature, best_rank]])
            threshold = (value_above + values[order[best_feature, best_rank + 1]]) / 2
        is_positive_above = best_signed_above > 0
        is_positive_below = signed_total - best_signed_above > 0
        error = 0.0
        for sample in range(sample_count):
            prediction = is_positive_above if values[sample] > threshold else is_positive_below
            is_misclassified[sample] = prediction != is_positive[sample]
            error += weights[sample] * is_misclassified[sample]
        if error >= 0.5:
            break

        odds = (1 - error) / error if error > 0 else np.e
        stump[0] = best_feature
        stump[1] = threshold
        stump[2] = np.log(odds) if is_positive_below else -np.log(odds)
        stump[3] = np.log(odds) if is_positive_above else -np.log(odds)
        if error == 0:
            break
        for sample in range(sample_count):
            weights[sample] *= (odds if is_misclassified[sample] else 1.0) / (2 * (1 - error))
        weights /= weights.sum()
    return stumps


@dataclass(frozen=True)
class StumpEnsemble(
    FittedClassifier, name="stumps", version=1, field_keys={"votes_below": "below", "votes_above": "above"}
):
    """Boosted decision stumps. Each field has the shape (1 or classes, rounds).

    A stump's vote ±α is `votes_above` if its feature exceeds its threshold, and otherwise `votes_below`.
    """

    features: Array
    thresholds: Array
    votes_below: Array
    votes_above: Array

    def decision_function(self, x: Array) -> Array:
        """Compute 2·Σ vote / Σ α, in [−2, 2], with shape (n, 1 or classes)."""
        votes = np.where(x[:, self.features] > self.thresholds, self.votes_above, self.votes_below).sum(axis=2)
        return 2 * votes / np.maximum(np.abs(self.votes_above).sum(axis=1), 1e-12)


class Adaboost(Classifier):
    """Discrete AdaBoost on decision stumps."""

    rounds: int = Field(100, ge=1, le=10_000, description="The number of stumps.")

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> StumpEnsemble:
        """Fit one ensemble for a binary task, and otherwise one for each class against the rest."""
        columns = np.ascontiguousarray(x.T)
        order = np.argsort(-columns, axis=1).astype(np.uint32)
        stumps = [_boost_stumps(columns, order, target, weights, self.rounds) for target in binarize_one_vs_rest(y)]
        features, thresholds, votes_below, votes_above = np.moveaxis(np.array(stumps), 2, 0)
        return StumpEnsemble(features.astype(int), thresholds, votes_below, votes_above)
