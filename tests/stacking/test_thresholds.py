"""The rules that select the decision threshold."""

import numpy as np
import pytest
from scipy import special

from dermbof.stacking.thresholds import Cost, Native, Sensitivity


def test_cost_threshold_minimizes_the_smoothed_cost():
    is_positive = np.arange(50) < 12
    logits = np.random.default_rng(0).normal(1.5 * is_positive)
    thresholds = np.linspace(logits.min(), logits.max(), 5000)
    false_negative_rates, true_negative_rates = (
        special.expit((thresholds[:, None] - values) / (0.33 * values.std() * len(values) ** -0.2)).mean(axis=1)
        for values in (logits[is_positive], logits[~is_positive])
    )
    expected = thresholds[np.argmin(1.5 * false_negative_rates - true_negative_rates)]
    assert Cost().select_threshold(logits, is_positive) == pytest.approx(expected, abs=0.011)


def test_cost_threshold_is_midway_between_separated_classes():
    is_positive = np.arange(50) < 12
    assert Cost().select_threshold(np.where(is_positive, 3.0, -1), is_positive) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("miss_weight", [1, 1.5, 5])
def test_cost_threshold_of_two_gaussians_is_the_bayes_threshold(miss_weight):
    rng = np.random.default_rng(0)
    is_positive = rng.random(20_000) < 0.2
    logits = rng.normal(2 * is_positive)
    expected = 1 - np.log(miss_weight) / 2
    assert Cost(miss_weight=miss_weight).select_threshold(logits, is_positive) == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(("at_least", "expected_count"), [(0.01, 1), (0.6, 3), (0.61, 4), (1, 5)])
def test_sensitivity_threshold_predicts_the_fewest_positives(at_least, expected_count):
    logits = np.arange(10.0)
    assert (logits > Sensitivity(at_least=at_least).select_threshold(logits, logits >= 5)).sum() == expected_count


def test_sensitivity_threshold_is_at_the_lowest_true_positive():
    assert Sensitivity(at_least=0.8).select_threshold(np.arange(10.0), np.arange(10) >= 5) == pytest.approx(6)


def test_native_threshold_after_fusion_is_the_prevalence():
    assert special.expit(Native().select_threshold(np.zeros(8), np.arange(8) < 2)) == pytest.approx(0.25)
