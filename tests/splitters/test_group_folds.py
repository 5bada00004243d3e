"""Stratified folds that keep each group in one fold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermbof.core.errors import InputError
from dermbof.splitters.group_folds import assign_folds, split_inner_folds


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(2, 4))
def test_assign_folds_keeps_groups_together_and_every_class_in_every_fold(seed, fold_count, class_count):
    rng = np.random.default_rng(seed)
    required_classes = np.repeat(np.arange(class_count), fold_count)
    group_classes = np.concatenate([required_classes, rng.integers(class_count, size=20) // 2])
    groups = np.repeat(np.arange(len(group_classes)), rng.integers(1, 6, len(group_classes)))
    folds = assign_folds(group_classes[groups], groups, fold_count, rng)
    assert len(set(zip(groups, folds, strict=True))) == len(group_classes)
    assert len(set(zip(group_classes[groups], folds, strict=True))) == fold_count * class_count


def test_assign_folds_stratifies():
    y = np.repeat([0, 1], [160, 40])
    assert set(np.bincount(assign_folds(y, np.arange(200), 10, np.random.default_rng(0)) * 2 + y)) == {16, 4}


@pytest.mark.parametrize("seed", range(5))
def test_assign_folds_gives_the_largest_group_to_the_fold_with_fewest_of_its_class(seed):
    groups = np.repeat(np.arange(8), [1, 1, 4, 2, 1, 1, 3, 2])
    y = (groups >= 6).astype(int)
    folds = assign_folds(y, groups, 2, np.random.default_rng(seed))
    assert sorted(np.bincount(folds * 2 + y).reshape(2, 2).tolist()) == [[5, 2], [5, 3]]


def test_assign_folds_balances_a_group_of_mixed_classes():
    y, groups = np.array([1, 0, 0, 0, 1, 0, 0, 0]), np.array([0, 0, 0, 0, 1, 2, 3, 4])
    assert np.bincount(assign_folds(y, groups, 2, np.random.default_rng(0))).tolist() == [4, 4]


def test_assign_folds_depends_on_the_seed():
    y, groups = np.zeros(9, int), np.arange(9)
    assert len({tuple(assign_folds(y, groups, 3, np.random.default_rng(seed))) for seed in range(5)}) == 5


@pytest.mark.parametrize(("rare_group_count", "expected_count"), [(2, 2), (3, 3), (9, 5)])
def test_inner_fold_count_is_limited_by_the_rarest_class(rare_group_count, expected_count):
    groups = np.arange(40) // 2
    splits = split_inner_folds((groups < rare_group_count).astype(int), groups, 5, np.random.default_rng(0))
    assert len(splits) == expected_count
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(40))
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(40))


def test_inner_folds_reject_a_class_of_one_group():
    groups = np.arange(40) // 2
    with pytest.raises(InputError, match="too few"):
        split_inner_folds((groups == 0).astype(int), groups, 5, np.random.default_rng(0))
