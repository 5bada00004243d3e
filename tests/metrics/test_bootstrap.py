"""The cluster bootstrap and its percentile intervals."""

import numpy as np

from dermbof.metrics.bootstrap import compute_percentile_intervals, draw_bootstrap_samples

GROUPS = np.array([7, 3, 7, 9])


def test_bootstrap_resamples_whole_groups():
    weights = draw_bootstrap_samples(GROUPS, 0, 10).weights
    np.testing.assert_array_equal(weights[0], weights[2])
    assert (weights[1:].sum(axis=0) == 3).all()
    assert weights.max() == 3


def test_bootstrap_is_determined_by_the_seed():
    first, same_seed, other_seed = (draw_bootstrap_samples(GROUPS, seed, 10).weights for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, same_seed)
    assert (first != other_seed).any()


def test_percentile_intervals_ignore_nan():
    resampled = np.tile(np.append(np.arange(201.0), np.nan), (5, 1))
    assert list(compute_percentile_intervals(np.zeros(5), resampled).values()) == [0, 5, 195] * 5
    assert np.isnan(compute_percentile_intervals(np.zeros(5), resampled[:, -1:])["auc_low"])
