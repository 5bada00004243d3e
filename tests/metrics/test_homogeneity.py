"""Tests of the clustered test of equal proportions, on synthetic outcomes."""

import numpy as np
import pytest
from scipy import stats

from dermbof.metrics.homogeneity import run_homogeneity_test


def run_test(events, groups, samples):
    return run_homogeneity_test(events, groups, [np.flatnonzero(samples == index) for index in np.unique(samples)])


@pytest.mark.parametrize("copy_count", [1, 5])
def test_independent_or_copied_observations_give_pearsons_statistic(copy_count):
    counts = np.array([[30, 10], [45, 5], [20, 15]])
    events = np.repeat([False, True] * 3, counts.ravel())
    samples = np.repeat(np.arange(3), counts.sum(axis=1))
    result = run_test(*(np.repeat(values, copy_count) for values in (events, np.arange(125), samples)))
    assert result.p_value == pytest.approx(stats.f.sf(stats.chi2_contingency(counts).statistic / 2, 2, 122))
    assert result.proportions == pytest.approx({0: 10 / 40, 1: 5 / 50, 2: 15 / 35})


def test_small_samples_and_constant_outcomes_are_not_tested():
    samples = np.repeat(np.arange(3), [40, 9, 40])
    assert list(run_test(np.arange(89) % 2 == 0, np.arange(89), samples).proportions) == [0, 2]
    assert run_test(np.zeros(89, bool), np.arange(89), samples) is None


@pytest.mark.parametrize("group_counts", [(15, 40, 120), (40, 40)])
def test_level_holds_with_correlated_images(group_counts):
    rng = np.random.default_rng(0)
    rejection_count = 0
    for _ in range(1000):
        groups = np.repeat(np.arange(sum(group_counts)), rng.geometric(0.25, sum(group_counts)))
        events = rng.random(len(groups)) < rng.beta(0.6, 1.4, sum(group_counts))[groups]
        samples = np.repeat(np.arange(len(group_counts)), group_counts)[groups]
        rejection_count += run_test(events, groups, samples).p_value < 0.05
    assert 30 <= rejection_count <= 65
