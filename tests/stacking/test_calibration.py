"""The calibrator, against a SciPy minimisation of its documented loss."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score

from dermbof.stacking.calibration import Calibrator


def fit_binary(values, is_positive):
    """Fit to (n, branches) decision values."""
    return Calibrator.fit(list(values.T[:, :, None]), is_positive.astype(int))


def compute_log_odds(calibrator, values):
    return calibrator.compute_logits(list(values.T[:, :, None]))[:, 0]


def generate_multiclass_values(class_counts, signals, seed):
    """Return decision values of shape (branches, samples, classes), and the labels.

    In branch i, the true class's value is higher by `signals[i]` standard deviations.
    """
    y = np.repeat(np.arange(len(class_counts)), class_counts)
    is_true_class = (y == np.arange(len(class_counts))[:, None])[:, :, None]
    return 3 + 2 * np.random.default_rng(seed).normal(is_true_class * np.array(signals)).T, y


@pytest.mark.parametrize(("sample_count", "signals"), [(60, [2]), (60, [2, 1, -1]), (60, [0.2, 0]), (3000, [0])])
def test_binary_calibrator_minimizes_its_documented_loss(sample_count, signals):
    is_positive = np.arange(sample_count) % 4 == 0
    branch_count = len(signals)
    values = 5 + 3 * np.random.default_rng(1).normal(np.outer(is_positive, signals))
    z = (values - values.mean(axis=0)) / values.std(axis=0)

    def compute_loss(parameters):
        slopes = parameters[:-1]
        logits = z @ slopes + parameters[-1]
        cross_entropy = np.logaddexp(0, -logits[is_positive]).mean() + np.logaddexp(0, logits[~is_positive]).mean()
        penalty = 0.25 * branch_count**2 * slopes.var() + 0.05 * slopes.sum() ** 2 / branch_count
        return is_positive.sum() * cross_entropy + penalty / 2

    bounds = [(0, None)] * branch_count + [(None, None)]
    *slopes, bias = optimize.minimize(compute_loss, np.zeros(branch_count + 1), bounds=bounds, tol=1e-12).x
    min_slope_sum = max(0.2, 2.5 / np.sqrt(is_positive.sum()))
    slopes = np.array(slopes) + max(min_slope_sum - sum(slopes), 0) / branch_count

    calibrator = fit_binary(values, is_positive)
    np.testing.assert_allclose(compute_log_odds(calibrator, values), z @ slopes + bias + np.log(1 / 3), atol=1e-3)
    np.testing.assert_allclose(calibrator.branch_weights, slopes / slopes.sum(), atol=1e-3)


def test_constant_decision_values_give_the_prevalence():
    calibrator = fit_binary(np.ones((40, 1)), np.arange(40) < 30)
    np.testing.assert_allclose(special.expit(compute_log_odds(calibrator, np.array([[9.0]]))), 0.75, atol=1e-4)


@pytest.mark.parametrize("signal", [0, 1.5])
def test_binary_calibrator_is_symmetric_in_the_classes(signal):
    is_positive = np.arange(60) % 6 == 0
    values = np.random.default_rng(0).normal(np.outer(is_positive, [signal, 0]))
    mirrored_log_odds = compute_log_odds(fit_binary(-values, ~is_positive), -values)
    np.testing.assert_allclose(compute_log_odds(fit_binary(values, is_positive), values), -mirrored_log_odds, atol=1e-5)


def test_binary_calibrator_ignores_useless_and_inverted_branches():
    rng = np.random.default_rng(0)
    is_positive = rng.random(20_000) < 0.2
    informative, noise = rng.normal(size=(2, len(is_positive))) + np.outer([2, 0], is_positive)
    values = np.column_stack([informative * 100, noise])
    expected = LogisticRegression(C=1e6).fit(informative[:, None], is_positive).predict_proba(informative[:, None])

    calibrator = fit_binary(values, is_positive)
    np.testing.assert_allclose(special.expit(compute_log_odds(calibrator, values)), expected[:, 1], atol=0.03)
    assert calibrator.branch_weights[1] < 0.02
    assert fit_binary(np.column_stack([informative * 100, noise - is_positive]), is_positive).branch_weights[1] == 0


def test_multinomial_calibrator_minimizes_its_documented_loss():
    values, y = generate_multiclass_values([90, 30, 20], [2, 1, -1], 0)
    weights = 20 / np.bincount(y)[y]
    centered = values - np.average(values, axis=1, weights=weights)[:, None]
    z = centered / np.sqrt(np.average(centered**2, axis=1, weights=weights).mean(axis=1))[:, None, None]

    def compute_logits(parameters):
        return np.einsum("bnc,cb->nc", z, parameters[:9].reshape(3, 3)) + parameters[9:]

    def compute_loss(parameters):
        slopes = parameters[:9].reshape(3, 3)
        class_penalty = 2 * 3 * ((slopes - slopes.mean(axis=0)) ** 2).sum()
        branch_penalty = 0.25 * 9 * slopes.mean(axis=0).var() + 0.05 * 3 * slopes.mean() ** 2
        log_probabilities = special.log_softmax(compute_logits(parameters), axis=1)
        return -weights @ log_probabilities[np.arange(len(y)), y] + (class_penalty + branch_penalty) / 2

    solution = optimize.minimize(compute_loss, np.zeros(12), bounds=[(0, None)] * 9 + [(None, None)] * 3, tol=1e-12).x
    expected = special.softmax(compute_logits(solution) + np.log(np.bincount(y)), axis=1)

    calibrator = Calibrator.fit(list(values), y)
    np.testing.assert_allclose(special.softmax(calibrator.compute_logits(list(values)), axis=1), expected, atol=1e-4)
    strong_weight, weak_weight, inverted_weight = calibrator.branch_weights
    assert strong_weight > weak_weight > 0.1 > inverted_weight


def test_multinomial_calibrator_gives_bayes_probabilities_for_unbalanced_classes():
    class_counts = np.array([6000, 1000, 1000, 500, 300, 150, 100])
    training_values, y = generate_multiclass_values(class_counts, [1.5, 1], 0)
    values, _ = generate_multiclass_values(class_counts, [1.5, 1], 1)
    scores = special.softmax(Calibrator.fit(list(training_values), y).compute_logits(list(values)), axis=1)
    bayes_scores = special.softmax(np.tensordot([1.5, 1], values / 2, 1) + np.log(class_counts), axis=1)
    assert log_loss(y, scores) == pytest.approx(log_loss(y, bayes_scores), abs=0.01)
    assert np.ptp(recall_score(y, (scores / class_counts).argmax(axis=1), average=None)) < 0.15
