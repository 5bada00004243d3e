"""The correction for selecting the best of several configurations."""

import numpy as np
import pytest
from scipy import stats

from dermbof.metrics.bootstrap import RESAMPLE_COUNT
from dermbof.metrics.classification import AUC, COST, Predictions, compute_metrics
from dermbof.metrics.selection import bootstrap_selected_metrics, compute_selection_corrected_metrics
from tests.metrics.helpers import MISS_WEIGHT, create_bootstrap, create_predictions


def test_correction_removes_the_bias_of_the_best_random_candidate():
    truth = np.arange(60) % 2
    bootstrap = create_bootstrap(60, fold_count=10)
    best_aucs, corrected_aucs = [], []
    for seed in range(8):
        candidates = [create_predictions(truth, scores) for scores in np.random.default_rng(seed).random((100, 60))]
        best_aucs.append(max(compute_metrics(candidate)[AUC, 0] for candidate in candidates))
        corrected_aucs.append(compute_selection_corrected_metrics(candidates, bootstrap, "auc")["auc"])
    assert np.mean(best_aucs) > 0.66
    assert np.mean(corrected_aucs) == pytest.approx(0.5, abs=0.04)


def test_correction_preserves_the_auc_of_a_clearly_best_candidate():
    truth = np.arange(200) % 2
    noise = np.random.default_rng(0).random((20, 200))
    candidates = [create_predictions(truth, scores) for scores in [*noise[1:], noise[0] + 0.6 * truth]]
    corrected = compute_selection_corrected_metrics(candidates, create_bootstrap(200, fold_count=10), "auc")
    assert corrected["auc"] == pytest.approx(compute_metrics(candidates[-1])[AUC, 0], abs=0.01)


def test_each_bootstrap_sample_selects_by_the_criterion_and_is_scored_out_of_bag():
    rng = np.random.default_rng(0)
    truth = np.arange(30) % 2
    candidates = [
        Predictions(truth, rng.random((1, 30, 1)), rng.integers(2, size=(1, 30)), MISS_WEIGHT) for _ in range(3)
    ]
    bootstrap = create_bootstrap(30, fold_count=10)
    in_bag = np.array([compute_metrics(candidate, bootstrap.weights) for candidate in candidates])
    selected = np.argmin(in_bag[:, COST] - 1e-9 * in_bag[:, AUC], axis=0)
    weights = (bootstrap.weights == 0).astype(np.uint8)
    out_of_bag = np.array([compute_metrics(candidate, weights, all_metrics=True) for candidate in candidates])
    expected = out_of_bag[selected, :, np.arange(RESAMPLE_COUNT)].T
    np.testing.assert_allclose(bootstrap_selected_metrics(candidates, bootstrap, "cost"), expected)


def test_corrected_estimate_is_the_mean_of_the_out_of_bag_values():
    truth = np.arange(30) % 2
    bootstrap = create_bootstrap(30, fold_count=10)
    candidates = [
        Predictions(truth, scores[None, :, None], truth[None], MISS_WEIGHT)
        for scores in np.random.default_rng(0).random((2, 30))
    ]
    aucs = bootstrap_selected_metrics(candidates, bootstrap, "auc")[AUC]
    corrected = compute_selection_corrected_metrics(candidates, bootstrap, "auc")
    assert corrected["auc"] == pytest.approx(np.nanmean(aucs))
    assert corrected["auc_low"] == pytest.approx(np.nanpercentile(aucs, 2.5))


def test_corrected_interval_of_perfect_candidates_has_nonzero_width():
    truth = np.arange(20) % 2
    candidates = [create_predictions(truth, truth)] * 2
    corrected = compute_selection_corrected_metrics(candidates, create_bootstrap(20, fold_count=5), "auc")
    assert corrected["sensitivity_low"] < stats.binomtest(10, 10).proportion_ci().low
