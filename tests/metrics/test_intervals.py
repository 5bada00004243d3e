"""Confidence intervals of single results, against SciPy and by simulation."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import special, stats

from dermbof.datasets.target import EncodedTarget
from dermbof.metrics.bootstrap import compute_percentile_intervals, draw_bootstrap_samples
from dermbof.metrics.classification import PRIMARY_METRICS, Predictions
from dermbof.metrics.intervals import (
    compute_intervals,
    compute_mean_dice_interval,
    compute_metrics_with_intervals,
    compute_paired_difference,
    estimate_metrics,
)
from dermbof.metrics.threshold_shifts import THRESHOLD_RESAMPLE_COUNT, resample_threshold_shifts
from dermbof.splitters.schemes import LeaveOneOut
from dermbof.stacking.thresholds import Cost
from tests.metrics.helpers import MISS_WEIGHT, create_bootstrap, create_predictions, get_interval_width


def compute_coverage(replicates, metric, true_value):
    return np.mean([columns[f"{metric}_low"] <= true_value <= columns[f"{metric}_high"] for columns in replicates])


def cross_validate_noise(rng):
    """Return the leave-one-out predictions of a nearest-centroid classifier on 40 samples of 8 random features."""
    truth = (np.arange(40) < 10).astype(int)
    x = rng.standard_normal((40, 8))
    scores = np.zeros(40)
    seed = int(rng.integers(10**6))
    for split in LeaveOneOut().create_splits(EncodedTarget(("a", "b"), truth), np.arange(40), [], seed):
        train = split.balanced_train
        negative_mean, positive_mean = (x[train[truth[train] == label]].mean(axis=0) for label in (0, 1))
        scores[split.test] = (x[split.test] - (negative_mean + positive_mean) / 2) @ (positive_mean - negative_mean)
    return create_predictions(truth, scores, threshold=0)


def test_interval_has_the_binomial_width_and_is_unchanged_by_copies_within_a_group():
    truth = np.arange(800) % 2
    scores = np.random.default_rng(0).random(800)
    expected = compute_metrics_with_intervals(create_predictions(truth, scores), create_bootstrap(800))
    assert get_interval_width(expected, "sensitivity") == pytest.approx(2 * 1.96 * 0.5 / 20, rel=0.1)
    copies = create_predictions(truth.repeat(5), scores.repeat(5))
    bootstrap = draw_bootstrap_samples(np.arange(800).repeat(5), 0, 1)
    assert compute_metrics_with_intervals(copies, bootstrap) == pytest.approx(expected)


@pytest.mark.parametrize("true_positive_count", [400, 380, 200, 0])
def test_holdout_sensitivity_and_specificity_have_clopper_pearson_intervals(true_positive_count):
    truth = (np.arange(1000) < 400).astype(int)
    predictions = create_predictions(truth, np.arange(1000) < true_positive_count)
    columns = compute_metrics_with_intervals(predictions, create_bootstrap(1000))
    for metric, correct_count, class_size in (("sensitivity", true_positive_count, 400), ("specificity", 600, 600)):
        low, high = stats.binomtest(correct_count, class_size).proportion_ci(method="exact")
        actual = columns[f"{metric}_low"], columns[f"{metric}_high"]
        assert actual == pytest.approx((low, high), abs=0.04 * (high - low))


def test_cross_validated_intervals_cover_chance_level_where_percentile_intervals_do_not():
    rng = np.random.default_rng(0)
    bootstrap = create_bootstrap(40, fold_count=10)
    replicates = [estimate_metrics(cross_validate_noise(rng), bootstrap) for _ in range(300)]
    percentile_intervals = [
        compute_percentile_intervals(estimates.value, estimates.resampled) for estimates in replicates
    ]
    assert compute_coverage(percentile_intervals, "auc", 0.5) < 0.9
    assert compute_coverage(map(compute_intervals, replicates), "auc", 0.5) > 0.93
    differences = [compute_paired_difference(*pair) for pair in pairwise(replicates)]
    for metric in PRIMARY_METRICS:
        assert compute_coverage(differences, metric, 0) > 0.93, metric


@pytest.mark.parametrize("positive_count", [10, 20, 40, 100])
def test_specificity_at_95_interval_covers_the_true_value(positive_count):
    rng = np.random.default_rng(0)
    truth = (np.arange(4 * positive_count) < positive_count).astype(int)
    bootstrap = create_bootstrap(len(truth))
    replicates = [
        compute_metrics_with_intervals(create_predictions(truth, special.expit(rng.normal(2 * truth))), bootstrap)
        for _ in range(100)
    ]
    true_specificity = stats.norm.cdf(2 + stats.norm.ppf(0.05))
    assert compute_coverage(replicates, "specificity_at_95", true_specificity) >= 0.92


def test_specificity_at_95_interval_is_narrow_with_many_positives():
    truth = np.arange(2000) % 2
    predictions = create_predictions(truth, special.expit(np.random.default_rng(0).normal(2 * truth)))
    columns = compute_metrics_with_intervals(predictions, create_bootstrap(2000))
    assert get_interval_width(columns, "specificity_at_95") < 0.15


@pytest.mark.parametrize("fold_count", [2, 10])
def test_cross_validation_widens_the_auc_interval_by_the_nadeau_bengio_factor(fold_count):
    truth = np.arange(2000) % 2
    predictions = create_predictions(truth, special.expit(np.random.default_rng(0).normal(truth)))
    holdout = compute_metrics_with_intervals(predictions, create_bootstrap(2000))
    cross_validated = compute_metrics_with_intervals(predictions, create_bootstrap(2000, fold_count))
    width_ratio = get_interval_width(cross_validated, "auc") / get_interval_width(holdout, "auc")
    assert width_ratio**2 == pytest.approx((1 / fold_count + 1 / (fold_count - 1)) * fold_count, rel=0.03)


@pytest.mark.parametrize("miss_weight", [1.5, 10])
def test_threshold_shifts_match_refitting_the_rule_on_each_bootstrap_sample(miss_weight):
    truth = (np.arange(800) < 200).astype(int)
    logits = np.random.default_rng(0).normal(2 * truth)
    rule = Cost(miss_weight=miss_weight)
    bootstrap = create_bootstrap(800, fold_count=5)
    specificities = []
    for weights in bootstrap.weights.T[:THRESHOLD_RESAMPLE_COUNT]:
        indices = np.arange(800).repeat(weights)
        threshold = rule.select_threshold(logits[indices], truth[indices] == 1)
        specificities.append(np.mean(logits[truth == 0] < threshold))
    predictions = replace(create_predictions(truth, special.expit(logits)), threshold_rule=rule)
    _, specificity_shifts = resample_threshold_shifts(predictions, bootstrap)
    assert specificity_shifts.std() == pytest.approx(np.std(specificities), rel=0.15)


def test_groups_per_class_omits_an_absent_class():
    truth = np.array([0, 0, 0, 2, 2, 3])
    predictions = Predictions(truth, np.eye(4)[truth][None], truth[None], MISS_WEIGHT)
    assert estimate_metrics(predictions, create_bootstrap(6)).groups_per_class.tolist() == [3, 2, 1]


def test_equal_dice_coefficients_have_an_interval_of_nonzero_width():
    low, high = compute_mean_dice_interval(np.full(10, 0.9), create_bootstrap(10))
    assert low < 0.8
    assert high > 0.9
