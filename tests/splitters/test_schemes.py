"""Validation schemes, on arrays of labels and groups."""

import numpy as np
import pytest

from dermbof.core.errors import InputError
from dermbof.datasets.loading import ROLE_COLUMN
from dermbof.datasets.target import EncodedTarget
from dermbof.splitters.schemes import Holdout, Kfold, LeaveOneOut

TARGET = EncodedTarget(("a", "b"), np.arange(12) % 2)
GROUPS = np.arange(12)
COLUMN_HOLDOUT = Holdout(column="My Split")
DATASET_HOLDOUT = Holdout(dataset="other")
TRAIN_ROW, TEST_ROW = {"my_split": "Training"}, {"my_split": "TEST"}


def test_kfold_is_determined_by_the_seed_and_differs_between_repeats():
    def list_test_sets(seed):
        splits = Kfold(folds=3, repeats=2).create_splits(TARGET, GROUPS, [], seed)
        assert [(split.repeat, split.fold) for split in splits] == list(np.ndindex(2, 3))
        return [split.test.tolist() for split in splits]

    test_sets = list_test_sets(0)
    assert test_sets == list_test_sets(0)
    assert test_sets != list_test_sets(1)
    assert sorted(test_sets[:3]) != sorted(test_sets[3:])


def test_kfold_undersampling_is_determined_by_the_seed(monkeypatch):
    monkeypatch.setattr("dermbof.splitters.schemes.assign_folds", lambda *_: np.arange(12) % 5)

    def list_balanced_sets(seed):
        return [split.balanced_train.tolist() for split in Kfold(folds=5).create_splits(TARGET, GROUPS, [], seed)]

    assert list_balanced_sets(0) == list_balanced_sets(0)
    assert list_balanced_sets(0) != list_balanced_sets(1)


def test_kfold_has_no_test_only_images():
    assert not Kfold().is_test_only({"split": "test"})


def test_kfold_needs_one_group_of_each_class_per_fold():
    assert len(Kfold(folds=6).create_splits(TARGET, GROUPS, [], 0)) == 6
    with pytest.raises(InputError, match=r"7-fold .* at least 7 .* 'a' has 6"):
        Kfold(folds=7).create_splits(TARGET, GROUPS, [], 0)


def test_leave_one_out_undersampling_is_random_and_determined_by_the_seed():
    def list_removed_indices(seed):
        splits = LeaveOneOut().create_splits(TARGET, GROUPS, [], seed)
        return [np.setdiff1d(split.train, split.balanced_train).item() for split in splits]

    removed_indices = list_removed_indices(0)
    assert removed_indices == list_removed_indices(0)
    assert removed_indices != list_removed_indices(1)
    assert len(set(removed_indices)) > 4


def test_leave_one_out_limits_the_group_count():
    assert len(LeaveOneOut().create_splits(TARGET, GROUPS % 4, [], 0)) == 4
    with pytest.raises(InputError, match="leave-one-out needs at least 2"):
        LeaveOneOut().create_splits(TARGET, TARGET.y, [], 0)
    with pytest.raises(InputError, match="limited to 5000 groups, but there are 5001"):
        LeaveOneOut().create_splits(EncodedTarget(("a", "b"), np.arange(5001) % 2), np.arange(5001), [], 0)


@pytest.mark.parametrize(
    ("holdout", "labels", "expected_columns"),
    [
        (COLUMN_HOLDOUT, [TRAIN_ROW] * 8 + [TEST_ROW] * 4, ["my_split"]),
        (DATASET_HOLDOUT, [{"split": "test"}] * 8 + [{ROLE_COLUMN: "test"}] * 4, []),
    ],
)
def test_holdout_splits_by_a_column_or_a_second_dataset(holdout, labels, expected_columns):
    [split] = holdout.create_splits(TARGET, GROUPS, labels, 0)
    assert (split.repeat, split.fold) == (0, 0)
    assert split.test.tolist() == [8, 9, 10, 11]
    assert split.train.tolist() == list(range(8))
    assert split.balanced_train.tolist() == list(range(8))
    assert not any(map(holdout.get_exclusion_reason, labels))
    assert holdout.get_required_columns() == expected_columns


def test_holdout_exclusion_reason_names_the_column_value():
    assert "'valid'" in COLUMN_HOLDOUT.get_exclusion_reason({"my_split": "valid"})
    assert "''" in COLUMN_HOLDOUT.get_exclusion_reason({})


@pytest.mark.parametrize(("test_count", "message"), [(0, "no test"), (12, "no training"), (1, "one class, 'b'")])
def test_holdout_rejects_an_empty_set_or_a_single_test_class(test_count, message):
    labels = [TRAIN_ROW] * (12 - test_count) + [TEST_ROW] * test_count
    with pytest.raises(InputError, match=message):
        COLUMN_HOLDOUT.create_splits(TARGET, GROUPS, labels, 0)
