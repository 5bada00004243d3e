"""Shrinkage of calibrated scores towards the prevalence when a class has few groups."""

import numpy as np
import pytest
from scipy import special

from dermbof.classifiers.logistic import Logistic
from dermbof.classifiers.naive_bayes import NaiveBayes
from dermbof.classifiers.svm import Svm
from dermbof.stacking.shrinkage import Shrinkage
from dermbof.stacking.thresholds import Cost, Sensitivity
from dermbof.stacking.vector_branch import LabelledVectors, VectorSamples
from tests.conftest import read_csv
from tests.stacking.helpers import create_stacking, get_training_indices

TEST_VECTORS = np.random.default_rng(99).normal(size=(200, 20)).astype(np.float32)
TEST_SAMPLES = VectorSamples([TEST_VECTORS])


def fit_model(group_counts, classifier=None, signal=0.0, images_per_group=1, threshold=None, seed=0):
    """Fit a stacking classifier on Gaussian vectors, with `group_counts[i]` groups of class i."""
    y = np.repeat(np.arange(len(group_counts)), np.multiply(group_counts, images_per_group))
    x = np.random.default_rng(seed).normal(signal * y[:, None], size=(len(y), 20)).astype(np.float32)
    samples = LabelledVectors([x], y=y, groups=np.arange(len(y)) // images_per_group)
    return create_stacking([classifier or Svm()], threshold).fit(samples, get_training_indices(samples))


@pytest.mark.parametrize("classifier", [Svm(), Logistic(), NaiveBayes()], ids=["svm", "logistic", "naive_bayes"])
@pytest.mark.parametrize("group_counts", [(2, 2), (18, 2), (2, 2, 2)])
@pytest.mark.parametrize("images_per_group", [1, 6])
def test_two_groups_give_scores_near_the_prevalence(classifier, group_counts, images_per_group):
    scores = fit_model(group_counts, classifier, images_per_group=images_per_group).predict(TEST_SAMPLES).scores
    prevalences = np.divide(group_counts, sum(group_counts))[-scores.shape[1] :]
    assert np.abs(scores - prevalences).max() < 0.13


@pytest.mark.parametrize("group_count", [3, 5, 8])
def test_few_groups_without_signal_have_nearly_the_brier_score_of_the_prevalence(group_count):
    scores = [fit_model((group_count, group_count), seed=seed).predict(TEST_SAMPLES).scores for seed in range(10)]
    assert np.mean(np.square(np.array(scores) - 0.5)) < 0.03


def test_five_separable_groups_per_class_still_move_the_score():
    assert np.median(fit_model((5, 5), signal=3).predict(VectorSamples([TEST_VECTORS + 3])).scores) > 0.75


@pytest.mark.parametrize("group_counts", [(10, 10), (12, 10, 2)])
def test_two_classes_of_ten_groups_are_not_shrunk(group_counts):
    assert fit_model(group_counts).meta_classifier.shrinkage is None


@pytest.mark.parametrize(
    ("group_counts", "threshold"), [((6, 3), Cost()), ((6, 3), Sensitivity()), ((6, 3, 4), Cost())]
)
def test_shrinkage_changes_no_predicted_label(monkeypatch, group_counts, threshold):
    samples = VectorSamples([TEST_VECTORS + np.linspace(0, 2, 200, dtype=np.float32)[:, None]])
    predicted = fit_model(group_counts, signal=1, threshold=threshold).predict(samples).predicted
    monkeypatch.setattr("dermbof.stacking.shrinkage.MIN_GROUP_COUNT", 0)
    expected = fit_model(group_counts, signal=1, threshold=threshold).predict(samples).predicted
    assert predicted.tolist() == expected.tolist()


def test_shrinkage_follows_its_formula():
    shrinkage = Shrinkage.from_counts(np.array([12, 4]), np.array([12, 4]))
    prior_log_odds = special.logit(0.25)
    expected = prior_log_odds + np.array([[0], [4.6 / np.sqrt(2)], [-4.6]]) / 3
    np.testing.assert_allclose(shrinkage.shrink_logits(prior_log_odds + np.array([[0], [4.6], [-1e9]])), expected)


def test_model_of_two_images_per_class_predicts_near_the_prevalence(workspace):
    workspace.edit_table(lambda table: table.groupby("melanoma").head(2))
    workspace("train", workspace.write_config(), "--out", "model")
    workspace("predict", "model", workspace.data_directory / "images", "--out", "new", "--no-report")
    assert (read_csv(workspace.directory / "new/predictions.csv").score - 0.5).abs().max() < 0.13
