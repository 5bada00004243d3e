"""Tuning within a training set."""

import numpy as np
import pytest

from dermbof.models.encoder_cache import EncoderCache
from dermbof.stacking.base import ClassifierOutput
from dermbof.stacking.thresholds import Cost
from tests.models.fixed_bags import ALL_INDICES, Y, create_samples, create_search, record_encoder_fits

SHRINKAGE_GRID = {"classifier.shrinkage": [0.1, 0.9]}


@pytest.fixture
def encoder_cache(tmp_path):
    return EncoderCache(create_samples(tmp_path))


def test_search_selects_the_informative_descriptor_within_the_training_set(encoder_cache, monkeypatch):
    encoder_fits, indices = record_encoder_fits(monkeypatch), ALL_INDICES[6:]
    search = create_search(tune={"descriptor": ["laws", "color", "glcm"]})
    assert search.select_best_candidate(encoder_cache, indices) == 1
    assert len(encoder_fits) == 15
    for _, fit_indices in encoder_fits:
        assert set(fit_indices) < set(indices)
        assert len(fit_indices) == 24


def test_search_without_tune_selects_its_only_candidate(encoder_cache):
    assert create_search().select_best_candidate(encoder_cache, ALL_INDICES) == 0


@pytest.mark.parametrize(("select_by", "expected_k"), [("auc", 2), ("cost", 3), ("balanced_accuracy", 4)])
def test_search_selects_by_the_configured_metric(encoder_cache, monkeypatch, select_by, expected_k):
    """Each metric prefers a different K.

    K=2 has an AUC of 1 but predicts every sample as negative. K=3 and K=4 have an AUC of 0.5. K=3 has the higher
    sensitivity, and K=4 the higher balanced accuracy.
    """

    def predict_by_k(encoder_cache, pipeline, train_indices, test_indices):
        y = Y[test_indices]
        scores, predicted = np.zeros(len(y)), y.copy()
        if pipeline.config.K == 2:
            scores, predicted = y.astype(float), np.zeros_like(y)
        elif pipeline.config.K == 3:
            predicted[np.flatnonzero(y == 0)[1:]] = 1
        else:
            predicted[np.flatnonzero(y == 1)[0]] = 0
        return None, ClassifierOutput(scores[:, None], predicted)

    monkeypatch.setattr("dermbof.model_selection.search.fit_and_predict", predict_by_k)
    threshold = {"type": "cost", "miss_weight": 10}
    search = create_search(encoding="histogram", tune={"K": [2, 3, 4]}, select_by=select_by, threshold=threshold)
    assert expected_k == search.candidates[search.select_best_candidate(encoder_cache, ALL_INDICES)].config.K


@pytest.mark.parametrize("select_by", ["auc", "cost"])
def test_search_tunes_a_threshold_by_its_cost_when_aucs_tie(encoder_cache, select_by):
    search = create_search(descriptor="glcm", tune={"threshold.miss_weight": [0.001, 1.5]}, select_by=select_by)
    assert search.select_best_candidate(encoder_cache, ALL_INDICES[6:]) == 1


@pytest.mark.parametrize(("select_by", "expected_count"), [("auc", 0), ("cost", 10)])
def test_search_fits_thresholds_only_if_the_metric_needs_them(encoder_cache, monkeypatch, select_by, expected_count):
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return 0.0

    monkeypatch.setattr(Cost, "select_threshold", record_call)
    create_search(tune=SHRINKAGE_GRID, select_by=select_by).select_best_candidate(encoder_cache, ALL_INDICES)
    assert len(calls) == expected_count


def test_tuning_folds_depend_on_the_seed(encoder_cache, monkeypatch):
    encoder_fits = record_encoder_fits(monkeypatch)
    for seed in (0, 1):
        create_search(tune=SHRINKAGE_GRID, seed=seed).select_best_candidate(encoder_cache, ALL_INDICES)
    assert len(encoder_fits) == 10
    assert encoder_fits[:5] != encoder_fits[5:]
