"""The baseline classifier, against scikit-learn's linear discriminant analysis and its own formula."""

import numpy as np
import pytest
from scipy import special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dermbof.models.baselines import fit_and_predict_baseline
from dermbof.splitters.schemes import Split
from dermbof.stacking.thresholds import Cost, Native


def predict_baseline(features, y, train_count, threshold, seed=0):
    """Fit on the first `train_count` rows, and predict the others."""
    indices = np.arange(len(y))
    train, test = indices[:train_count], indices[train_count:]
    return fit_and_predict_baseline(features, y, indices, Split(0, 0, train, test, train), threshold, seed)


@pytest.mark.parametrize(("class_count", "tolerance"), [(2, 0.02), (3, 0.06)])
def test_baseline_matches_lda_despite_missing_values_and_constant_features(class_count, tolerance):
    rng = np.random.default_rng(0)
    y = np.minimum(np.arange(900) % 4, class_count - 1)
    x = (rng.standard_normal((900, 3)) + np.eye(3)[y]) @ np.array([[1, 0.8, 0], [0, 1, 0.8], [0, 0, 50]])
    uninformative_features = np.column_stack([np.ones(900), np.full(900, np.nan)])
    features = np.column_stack([x + 100, uninformative_features])
    # A missing value is imputed with the training mean.
    features[600, 0] = np.nan
    x[600, 0] = x[:600, 0].mean()
    scores = predict_baseline(features, y, 600, Cost()).scores
    expected_scores = LinearDiscriminantAnalysis().fit(x[:600], y[:600]).predict_proba(x[600:])
    assert np.abs(scores[:, -1] - expected_scores[:, -1]).mean() < tolerance
    if class_count == 2:
        expected_labels = LinearDiscriminantAnalysis(priors=[0.5, 0.5]).fit(x[:600], y[:600]).predict(x[600:])
        assert np.mean(predict_baseline(features, y, 600, Native()).predicted == expected_labels) > 0.97
    assert np.ptp(predict_baseline(uninformative_features, y, 600, Cost()).scores, axis=0).max() == 0


def test_baseline_follows_its_formula_in_any_units_and_depends_on_the_seed():
    rng = np.random.default_rng(0)
    y = np.minimum(np.arange(60) % 6, 2)
    x = rng.standard_normal((60, 2)) * (1 + y[:, None]) + np.eye(3)[y, :2]
    x[-1] = x[:48].mean(axis=0)
    standardized = (x - x[:48].mean(axis=0)) / x[:48].std(axis=0)
    class_samples = [standardized[:48][y[:48] == label] for label in range(3)]
    means = np.array([samples.mean(axis=0) for samples in class_samples])
    covariance = np.mean([np.cov(samples.T, bias=True) for samples in class_samples], axis=0) + 0.02 * np.eye(2)
    center = means.mean(axis=0)
    decision_values = (standardized - center) @ np.linalg.inv(covariance) @ (means - center).T
    expected = special.softmax(special.log_expit(decision_values / decision_values[:48].std(axis=0)), axis=1)[48:]

    features = x * (1e-3, 1e3) + (5, -7)
    features[-1] = np.nan
    np.testing.assert_allclose(predict_baseline(features, y, 48, Native()).scores, expected, atol=1e-5)
    first, same_seed, other_seed = (predict_baseline(features, y, 48, Cost(), seed).scores[0, 0] for seed in (0, 0, 1))
    assert first == same_seed
    assert first != other_seed
