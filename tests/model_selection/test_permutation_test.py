"""The permutation test of the AUC."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from dermbof.core.errors import InputError
from dermbof.model_selection import permutation_test
from dermbof.model_selection.permutation_test import compute_permutation_p_value
from dermbof.models.encoder_cache import EncoderCache
from dermbof.models.fitting import fit_and_predict
from dermbof.parallel.executor import Executor
from dermbof.splitters.schemes import Holdout, Kfold, LeaveOneOut
from dermbof.stacking.branch import TrainingIndices
from dermbof.stacking.thresholds import Cost
from tests.models.fixed_bags import ALL_INDICES, TARGET, Y, create_samples, create_search, record_encoder_fits

METADATA = [{"split": "train"}] * 21 + [{"split": "test"}] * 15


@pytest.fixture
def executor(tmp_path):
    return Executor(tmp_path, jobs=1, quiet=True)


@pytest.fixture
def samples(tmp_path):
    return create_samples(tmp_path)


@pytest.fixture
def permuted_labels(monkeypatch):
    """A list that receives each permutation of the labels."""
    permutations = []
    permute = permutation_test.permute_group_labels

    def record_permutation(*arguments):
        permutations.append(permute(*arguments))
        return permutations[-1]

    monkeypatch.setattr(permutation_test, "permute_group_labels", record_permutation)
    monkeypatch.setattr(permutation_test, "PERMUTATION_BATCH_SIZE", 3)
    return permutations


def create_splits(validation):
    return validation.create_splits(TARGET, ALL_INDICES, METADATA, 0)


def create_noise_search():
    """Return a search on the `laws` features of `fixed_bags`, which are independent of the labels."""
    return create_search(descriptor="laws", permutations=4, threshold="native")


@pytest.mark.parametrize(
    ("validation", "keeps_fold_counts"), [(Kfold(folds=3, repeats=2), True), (Holdout(), True), (LeaveOneOut(), False)]
)
def test_permutations_are_distinct_stratified_and_cached(
    samples, executor, permuted_labels, validation, keeps_fold_counts
):
    splits = create_splits(validation)
    p_value = compute_permutation_p_value(executor, samples, create_noise_search(), splits)
    assert len({tuple(y) for y in permuted_labels}) == 4
    test_sets = [split.test for split in splits if split.repeat == 0]
    assert all(y[test].sum() == Y[test].sum() for y in permuted_labels for test in test_sets) == keeps_fold_counts

    assert compute_permutation_p_value(executor, samples, create_noise_search(), splits) == p_value
    assert len(permuted_labels) == 4
    assert compute_permutation_p_value(executor, samples, create_search(permutations=2), splits) == pytest.approx(1 / 3)


def test_p_value_is_the_rank_of_the_true_auc(samples, executor, permuted_labels):
    [split] = create_splits(Holdout())
    search = create_noise_search()
    p_value = compute_permutation_p_value(executor, samples, search, [split])
    aucs = []
    for y in (Y, *permuted_labels):
        encoder_cache = EncoderCache(samples.replace_labels(y))
        train_indices = TrainingIndices.from_indices(split.train)
        _, output = fit_and_predict(encoder_cache, search.candidates[0], train_indices, split.test)
        aucs.append(roc_auc_score(y[split.test], output.scores))
    assert p_value == np.mean(np.array(aucs) >= aucs[0] - 1e-9)


def test_permutations_that_leave_a_training_set_without_a_class_are_rejected(samples, executor, monkeypatch):
    splits = create_splits(Kfold(folds=3))
    labels = np.isin(ALL_INDICES, splits[0].test).astype(int)
    monkeypatch.setattr(permutation_test, "permute_group_labels", lambda *_: labels)
    with pytest.raises(InputError, match="too few groups"):
        compute_permutation_p_value(executor, samples, create_search(permutations=1), splits)


def test_permutations_share_encoders_and_depend_on_count_and_seed(samples, executor, permuted_labels, monkeypatch):
    splits = create_splits(Kfold(folds=5))
    encoder_fits = record_encoder_fits(monkeypatch)
    monkeypatch.setattr(Cost, "select_threshold", None)  # The AUC needs no threshold.
    assert compute_permutation_p_value(executor, samples, create_search(permutations=1), splits) == 0.5
    assert compute_permutation_p_value(executor, samples, create_search(permutations=3), splits) == 0.25
    assert {tuple(indices) for _, indices in encoder_fits} == {tuple(split.train) for split in splits}

    compute_permutation_p_value(executor, samples, create_search(permutations=1, seed=1), splits)
    assert len(permuted_labels) == 5
    assert (permuted_labels[0] == permuted_labels[1]).all()
    assert (permuted_labels[0] != permuted_labels[4]).any()

    tuned_search = create_search(permutations=1, tune={"descriptor": ["laws", "color"]})
    assert compute_permutation_p_value(executor, samples, tuned_search, splits) == 0.5
