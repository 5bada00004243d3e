"""Donner's adjusted chi-square test, for the equality of several proportions in clustered data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from dermbof.io.serialization import Array

MIN_CLUSTER_COUNT = 10
MIN_EXPECTED_COUNT = 2
"""The chi-square approximation needs this expected count of either outcome in a sample's effective size."""


class HomogeneityResult(NamedTuple):
    """The `p_value`, and the proportion of each tested sample by its index."""

    p_value: float
    proportions: dict[int, float]


class _Clusters(NamedTuple):
    """The number of observations, and of events, in each cluster of one sample."""

    sizes: Array
    event_counts: Array

    def compute_proportion(self) -> float:
        return float(self.event_counts.sum() / self.sizes.sum())

    def compute_weighted_size(self) -> float:
        """Return the mean, over the observations, of the size of their cluster."""
        return float(self.sizes @ self.sizes / self.sizes.sum())


def _estimate_intraclass_correlation(samples: Sequence[_Clusters]) -> float:
    """Return the analysis-of-variance estimate, pooled within `samples` and clipped to [0, 1]."""
    sizes = np.concatenate([sample.sizes for sample in samples])
    proportions = np.concatenate([sample.event_counts for sample in samples]) / sizes
    sample_proportions = np.concatenate([np.full(len(sample.sizes), sample.compute_proportion()) for sample in samples])
    between_degrees = len(sizes) - len(samples)
    between_mean_square = sizes @ (proportions - sample_proportions) ** 2 / between_degrees
    within_mean_square = sizes @ (proportions * (1 - proportions)) / max(sizes.sum() - len(sizes), 1)
    if within_mean_square == 0:
        return 1.0
    mean_size = (sizes.sum() - sum(sample.compute_weighted_size() for sample in samples)) / between_degrees
    between_variance = max(between_mean_square - within_mean_square, 0) / mean_size
    return float(between_variance / (between_variance + within_mean_square))


def run_homogeneity_test(events: Array, groups: Array, sample_indices: Sequence[Array]) -> HomogeneityResult | None:
    """Test whether several samples have the same proportion of events (Donner 1989).

    Each sample's term of Pearson's statistic is divided by its design effect 1 + (m − 1)ρ, where m is its weighted mean
    cluster size and ρ the common intraclass correlation. Since ρ is estimated, the statistic per degree of freedom is
    referred to the F distribution. A group that occurs in several samples is a separate cluster in each, which is
    conservative.

    Parameters
    ----------
    events : bool ndarray of shape (n,)
    groups : int ndarray of shape (n,)
        Observations of one group may be correlated.
    sample_indices : sequence of int ndarray
        The observations of each sample. A sample below `MIN_CLUSTER_COUNT` or `MIN_EXPECTED_COUNT` is not tested.

    Returns
    -------
    HomogeneityResult or None
        None if fewer than two samples can be tested.
    """
    samples = {}
    for index, rows in enumerate(sample_indices):
        _, clusters, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        if len(sizes) >= MIN_CLUSTER_COUNT:
            samples[index] = _Clusters(sizes, np.bincount(clusters, events[rows]))
    while len(samples) > 1:
        correlation = _estimate_intraclass_correlation(list(samples.values()))
        counts = np.array([sample.sizes.sum() for sample in samples.values()])
        weighted_sizes = np.array([sample.compute_weighted_size() for sample in samples.values()])
        effective_counts = counts / (1 + (weighted_sizes - 1) * correlation)
        proportions = np.array([sample.compute_proportion() for sample in samples.values()])
        pooled = np.average(proportions, weights=counts)
        if effective_counts.min() * min(pooled, 1 - pooled) >= MIN_EXPECTED_COUNT:
            statistic = effective_counts @ (proportions - pooled) ** 2 / (pooled * (1 - pooled))
            degrees = len(samples) - 1
            cluster_count = sum(len(sample.sizes) for sample in samples.values())
            p_value = float(scipy.special.fdtrc(degrees, cluster_count - len(samples), statistic / degrees))
            return HomogeneityResult(p_value, dict(zip(samples, proportions.tolist(), strict=True)))
        del samples[list(samples)[effective_counts.argmin()]]
    return None
