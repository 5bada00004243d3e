"""Domain adaptation on Gaussian vectors."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from dermbof.classifiers.svm import Svm
from dermbof.stacking.adaptation import fit_adapted_model
from dermbof.stacking.vector_branch import LabelledVectors
from tests.stacking.helpers import create_stacking, get_training_indices

STACKING = create_stacking([Svm()])
FEATURE_COUNT = 40


def generate_samples(sample_count, angle_degrees, separation, seed):
    """Shift the positive class by `separation`, in a direction within the plane of the first two features."""
    y = (np.arange(sample_count) % 4 == 0).astype(int)
    shift = np.zeros(FEATURE_COUNT)
    shift[:2] = separation * np.cos(np.radians(angle_degrees)), separation * np.sin(np.radians(angle_degrees))
    x = np.random.default_rng(seed).normal(np.outer(y, shift)).astype(np.float32)
    return LabelledVectors([x], y=y, groups=np.arange(sample_count))


@pytest.fixture(scope="module")
def source_model():
    samples = generate_samples(1200, 0, 1.5, 0)
    return STACKING.fit(samples, get_training_indices(samples))


@pytest.mark.parametrize(
    ("angle_degrees", "separation", "min_weight", "max_weight"),
    [(0, 1.5, 0, 0.4), (50, 1.8, 0.2, 0.8), (90, 3, 0.7, 1)],
)
def test_target_weight_grows_with_the_domain_shift(source_model, angle_degrees, separation, min_weight, max_weight):
    test_samples = generate_samples(2000, angle_degrees, separation, 1)
    source_auc = roc_auc_score(test_samples.y, source_model.predict(test_samples).scores)
    target_weights, adapted_aucs, target_only_aucs = [], [], []
    for seed in range(2, 8):
        samples = generate_samples(100, angle_degrees, separation, seed)
        model = fit_adapted_model(source_model, np.eye(2), STACKING, samples, samples.get_all_indices())
        target_weights.append(model.meta_classifier.target_weight)
        adapted_aucs.append(roc_auc_score(test_samples.y, model.predict(test_samples).scores))
        target_only_aucs.append(roc_auc_score(test_samples.y, model.predict_target_only(test_samples).scores))
    assert min_weight < np.mean(target_weights) < max_weight
    assert np.mean(adapted_aucs) > max(source_auc, np.mean(target_only_aucs)) - 0.01
