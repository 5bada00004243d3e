"""The stacking classifier, against the same steps assembled from SciPy and scikit-learn."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from dermbof.classifiers.base import Classifier
from dermbof.classifiers.logistic import Logistic
from dermbof.classifiers.svm import Svm
from dermbof.core.random import RandomStream, create_rng
from dermbof.splitters.group_folds import split_inner_folds
from dermbof.stacking.branch import Branch
from dermbof.stacking.calibration import Calibrator
from dermbof.stacking.thresholds import Cost, Native, Sensitivity
from dermbof.stacking.vector_branch import ClassifierTrainer, LabelledVectors, VectorBranch
from tests.stacking.helpers import create_stacking, get_training_indices

SAMPLE_COUNT = 120
SEED = 7


class SklearnLogistic(Classifier):
    def fit(self, x, y, weights, rng):
        model = LogisticRegression().fit(x, y, weights)
        return SimpleNamespace(decision_function=lambda x: model.decision_function(x).reshape(len(x), -1))


@dataclass
class DefaultRefitBranch(Branch):
    """A branch that inherits `fit_with_held_out`."""

    branch: VectorBranch

    def fit(self, samples, train_indices, rng):
        return self.branch.fit(samples, train_indices, rng)


class SingleSplitBranch(DefaultRefitBranch):
    def fit_with_held_out(self, samples, train_indices, splits, rng):
        return super().fit_with_held_out(samples, train_indices, splits[:1], rng)


def generate_samples(class_count, branch_count):
    """Return unbalanced classes in groups of two samples. The signal decreases with the index of the feature block."""
    rng = np.random.default_rng(0)
    groups = np.arange(SAMPLE_COUNT) // 2
    if class_count == 2:
        y = (groups % 4 == 0).astype(int)
    else:
        y = np.minimum(groups % (class_count + 2), class_count - 1)[::-1]
    blocks = [rng.normal(np.eye(class_count)[y] * (1.5 - index)) for index in range(branch_count)]
    return LabelledVectors(blocks, y=y, groups=groups)


def create_inner_splits(samples):
    return split_inner_folds(samples.y, samples.groups, 5, create_rng(SEED, RandomStream.INNER_FOLDS))


def compute_expected_values(samples, balance):
    """Return each feature block's held-out decision values, and its decision values after a fit on all samples."""
    model = LogisticRegression(class_weight="balanced" if balance == "weights" else None)
    held_out_values, final_values = [], []
    for x in samples.blocks:
        values = cross_val_predict(model, x, samples.y, cv=create_inner_splits(samples), method="decision_function")
        held_out_values.append(values.reshape(SAMPLE_COUNT, -1))
        final_values.append(model.fit(x, samples.y).decision_function(x).reshape(SAMPLE_COUNT, -1))
    return held_out_values, final_values


@pytest.mark.parametrize("balance", ["weights", "none"])
@pytest.mark.parametrize(("branch_count", "threshold"), [(1, Cost()), (2, Sensitivity()), (2, Native())])
def test_stacking_calibrates_two_classes_on_held_out_values(balance, branch_count, threshold):
    samples = generate_samples(2, branch_count)
    model = create_stacking([SklearnLogistic()] * branch_count, threshold, balance, SEED).fit(
        samples, get_training_indices(samples)
    )
    held_out_values, final_values = compute_expected_values(samples, balance)
    calibrator = Calibrator.fit(held_out_values, samples.y)
    log_odds = calibrator.compute_logits(final_values)[:, 0]
    log_odds_threshold = threshold.select_threshold(calibrator.compute_logits(held_out_values)[:, 0], samples.y == 1)
    if (balance, threshold) == ("none", Native()):
        log_odds_threshold = 0  # Without balancing, the native boundary is a probability of 0.5.
    expected_summary = {"threshold": special.expit(log_odds_threshold)}
    if branch_count > 1:
        expected_summary |= {f"weight_{index}": weight for index, weight in enumerate(calibrator.branch_weights)}

    output = model.predict(samples)
    np.testing.assert_allclose(output.scores[:, 0], special.expit(log_odds), atol=1e-3)
    assert output.predicted.tolist() == (log_odds >= log_odds_threshold).tolist()
    assert model.meta_classifier.get_summary() == pytest.approx(expected_summary, abs=2e-3)


def test_stacking_keeps_the_native_boundary_of_a_single_branch():
    samples = generate_samples(2, 1)
    [x] = samples.blocks
    stacking = create_stacking([SklearnLogistic()]).simplify_for_ranking()
    output = stacking.fit(samples, get_training_indices(samples)).predict(samples)
    expected_model = LogisticRegression(class_weight="balanced").fit(x, samples.y)
    np.testing.assert_allclose(output.scores[:, 0], expected_model.predict_proba(x)[:, 1], atol=1e-4)
    assert output.predicted.tolist() == expected_model.predict(x).tolist()


@pytest.mark.parametrize("balance", ["weights", "none"])
def test_stacking_calibrates_three_classes_on_held_out_values(balance):
    samples = generate_samples(3, 2)
    model = create_stacking([SklearnLogistic()] * 2, Cost(), balance, SEED).fit(samples, get_training_indices(samples))
    held_out_values, final_values = compute_expected_values(samples, balance)
    calibrator = Calibrator.fit(held_out_values, samples.y)
    scores = special.softmax(calibrator.compute_logits(final_values), axis=1)
    ratios = scores / (np.bincount(samples.y) if balance == "weights" else 1)
    weights = calibrator.branch_weights

    output = model.predict(samples)
    np.testing.assert_allclose(output.scores, scores, atol=1e-3)
    np.testing.assert_allclose(output.balanced_scores, ratios / ratios.sum(axis=1, keepdims=True), atol=1e-3)
    assert output.predicted.tolist() == ratios.argmax(axis=1).tolist()
    expected_summary = {"weight_0": weights[0], "weight_1": weights[1]}
    assert model.meta_classifier.get_summary() == pytest.approx(expected_summary, abs=1e-3)


def test_default_held_out_values_equal_those_of_the_vector_branch():
    samples = generate_samples(2, 1)
    branch = VectorBranch(ClassifierTrainer(Logistic(), "oversample"))  # Oversampling draws from the RNG.
    arguments = samples, get_training_indices(samples), create_inner_splits(samples)
    actual = DefaultRefitBranch(branch).fit_with_held_out(*arguments, np.random.default_rng(0))
    expected = branch.fit_with_held_out(*arguments, np.random.default_rng(0))
    np.testing.assert_array_equal(actual.positions, expected.positions)
    np.testing.assert_allclose(actual.decision_values, expected.decision_values)


def test_stacking_calibrates_on_the_samples_that_every_branch_held_out():
    samples = generate_samples(2, 2)
    stacking = create_stacking([SklearnLogistic()] * 2, seed=SEED)
    stacking = replace(stacking, branches=[stacking.branches[0], SingleSplitBranch(stacking.branches[1])])
    _, validation_indices = create_inner_splits(samples)[0]
    held_out_values, final_values = compute_expected_values(samples, "weights")
    validation_values = [values[validation_indices] for values in held_out_values]
    expected = Calibrator.fit(validation_values, samples.y[validation_indices])

    actual = stacking.fit(samples, get_training_indices(samples)).meta_classifier.calibrator
    np.testing.assert_allclose(actual.compute_logits(final_values), expected.compute_logits(final_values), atol=5e-3)


@pytest.mark.parametrize("classifier", [Svm(C=100), Logistic(C=1e4)], ids=["shared kernel", "refits"])
@pytest.mark.parametrize("test_view_count", [1, 3])
def test_held_out_values_exclude_every_view_of_a_sample(classifier, test_view_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 300)) + rng.normal(0, 0.01, (3, 200, 300))
    samples = LabelledVectors([x.astype(np.float32)], y=np.arange(200) % 2, groups=np.arange(200))
    stacking = create_stacking([classifier], test_view_count=test_view_count)
    _, held_out_output = stacking.fit_with_held_out(samples, get_training_indices(samples))
    assert np.mean(held_out_output.predicted == samples.y) < 0.65


def test_seed_determines_the_oversampling_and_the_classifier_rng(monkeypatch):
    monkeypatch.setattr(Svm, "fit", lambda self, x, y, weights, rng: (x[-1, 0], rng.random()))
    samples = generate_samples(2, 1)
    models = [create_stacking([Svm()], Native(), "oversample", seed) for seed in (0, 0, 1)]
    indices = get_training_indices(samples)
    first, repeated, other = (model.fit(samples, indices).branches[0].classifier for model in models)
    assert first == repeated
    assert first[0] != other[0]
    assert first[1] != other[1]


def test_score_at_the_threshold_is_positive():
    samples = generate_samples(2, 1)
    model = create_stacking([SklearnLogistic()], Native()).fit(samples, get_training_indices(samples))
    meta_classifier = replace(model.meta_classifier, threshold=model.predict(samples).scores.min())
    assert replace(model, meta_classifier=meta_classifier).predict(samples).predicted.all()
