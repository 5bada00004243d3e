"""Naive Bayes with a quantile histogram of each feature."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from dermbof.classifiers.base import Classifier, FittedClassifier, normalize_logits
from dermbof.io.serialization import Array


def _find_bin_indices(x: Array, edges: Array) -> Array:
    """Return the (d, n) bin indices of (n, d) vectors, given the (d, bins − 1) interior edges of each feature."""
    return np.array([np.searchsorted(feature_edges, values) for feature_edges, values in zip(edges, x.T, strict=True)])


@dataclass(frozen=True)
class FittedNaiveBayes(FittedClassifier, name="naive bayes", version=1, field_keys={"log_likelihoods": "log_shares"}):
    """A classifier with the logits log P(class) + Σⱼ log P(bin of feature j | class).

    Attributes
    ----------
    edges : (d, bins − 1) array
        The interior bin edges of each feature.
    log_likelihoods : (d, bins, classes) array
    log_priors : (classes,) array
    """

    edges: Array
    log_likelihoods: Array
    log_priors: Array

    def decision_function(self, x: Array) -> Array:
        """Compute the (n, 1) log odds for two classes, and otherwise the (n, classes) log posteriors."""
        feature_indices = np.arange(len(self.edges))[:, None]
        logits = self.log_priors + self.log_likelihoods[feature_indices, _find_bin_indices(x, self.edges)].sum(axis=0)
        return np.diff(logits, axis=1) if logits.shape[1] == 2 else normalize_logits(logits)


class NaiveBayes(Classifier):
    """A histogram of each feature in each class, with add-one smoothing. The features are treated as independent."""

    bins: int = Field(12, ge=2, le=256, description="Bins per feature. Their edges are quantiles of the training set.")

    def fit(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> FittedNaiveBayes:
        class_count = int(y.max()) + 1
        edges = np.quantile(x, np.arange(1, self.bins) / self.bins, axis=0).T
        flat_indices = _find_bin_indices(x, edges) * class_count + y
        counts = 1 + np.array([np.bincount(indices, weights, self.bins * class_count) for indices in flat_indices])
        counts = counts.reshape(len(edges), self.bins, class_count)
        priors = np.bincount(y, weights) / weights.sum()
        return FittedNaiveBayes(edges, np.log(counts / counts.sum(axis=1, keepdims=True)), np.log(priors))
