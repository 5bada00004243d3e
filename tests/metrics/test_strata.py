"""Metrics that are computed within each held-out site of `by_column`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from dermbof.metrics.classification import compute_mean_roc_curve
from dermbof.metrics.intervals import compute_metrics_with_intervals
from tests.conftest import read_csv
from tests.metrics.helpers import create_bootstrap, create_predictions

BY_SITE = {"type": "by_column", "column": "site"}


def average_over_sites(compute_metric, truth, values, sites):
    """Average a metric over the sites that have both classes, with Mantel-Haenszel weights."""
    site_masks = [sites == site for site in np.unique(sites) if np.ptp(truth[sites == site])]
    weights = [truth[mask].sum() * (1 - truth[mask]).sum() / mask.sum() for mask in site_masks]
    return np.average([compute_metric(truth[mask], values[mask]) for mask in site_masks], weights=weights)


def test_site_offsets_do_not_move_chance_metrics():
    rng = np.random.default_rng(0)
    sites = np.arange(3000) % 4
    prevalences = np.array([0.1, 0.3, 0.7, 0])[sites]
    truth = (rng.random(3000) < prevalences).astype(int)
    logits = rng.normal(1 - 3 * prevalences)
    scores = special.expit(logits)
    predictions = replace(create_predictions(truth, scores), strata=sites)
    actual = compute_metrics_with_intervals(predictions, create_bootstrap(3000, fold_count=4))
    assert metrics.roc_auc_score(truth, scores) < 0.35
    assert actual["auc"] == pytest.approx(0.5, abs=0.04)
    assert actual["balanced_accuracy"] == pytest.approx(0.5, abs=0.04)
    assert metrics.auc(*compute_mean_roc_curve(predictions)) == pytest.approx(actual["auc"], abs=0.003)
    for name, compute_metric, values in (
        ("auc", metrics.roc_auc_score, scores),
        ("average_precision", metrics.average_precision_score, scores),
        ("sensitivity", metrics.recall_score, scores > 0.5),
    ):
        assert actual[name] == pytest.approx(average_over_sites(compute_metric, truth, values, sites))
    design = np.column_stack([logits, np.eye(4)[sites]])[sites < 3]
    regression = LogisticRegression(C=1e9, tol=1e-10, fit_intercept=False).fit(design, truth[sites < 3])
    assert actual["calibration_slope"] == pytest.approx(regression.coef_[0, 0], abs=1e-4)


def test_run_baselines_and_compare_combine_the_sites_aucs(workspace):
    sites = np.arange(48) // 16
    truth = (np.arange(48) % 16 < np.array([3, 5, 11])[sites]).astype(int)
    workspace.edit_table(lambda table: table.assign(site=np.array(["x", "y", "z"])[sites], melanoma=truth))
    by_site_run = workspace.run_experiment(validation=BY_SITE)
    kfold_run = workspace.run_experiment()
    scores = [
        read_csv(path / "predictions.csv").sort_values("id").score.to_numpy() for path in (by_site_run, kfold_run)
    ]
    expected = [average_over_sites(metrics.roc_auc_score, truth, values, sites) for values in scores]
    assert read_csv(by_site_run / "summary.csv").auc[0] == pytest.approx(expected[0])
    stdout = workspace("compare", by_site_run, kfold_run, "--out", "both", "--no-report").stdout
    assert read_csv(workspace.directory / "both/methods.csv").auc.tolist() == pytest.approx(expected)
    assert "within each held-out value" in stdout


def test_by_column_rejects_sites_that_each_have_one_class(workspace):
    workspace.edit_table(lambda table: table.assign(site=[f"site {row % 6}" for row in range(48)]))
    assert "each value of 'site' has images of one class only" in workspace.run_expecting_input_error(
        validation=BY_SITE
    )
