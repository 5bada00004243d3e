"""Undersampling of training sets, to equal class counts or to a fraction of their groups."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dermbof.datasets.target import EncodedTarget
from dermbof.splitters.schemes import Kfold, LeaveOneOut
from dermbof.splitters.undersampling import compute_min_class_counts, subsample_groups, undersample_to_counts


@given(st.integers(0, 10**6), st.sampled_from([LeaveOneOut(), Kfold(folds=5, repeats=2)]))
def test_balanced_training_sets_have_the_largest_equal_class_counts(seed, validation):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(24), rng.integers(1, 5, 24)))
    y = groups % 3
    splits = validation.create_splits(EncodedTarget(tuple("abc"), y), groups, [], seed)
    min_counts = np.min([np.bincount(y[split.train]) for split in splits], axis=0)
    for split in splits:
        assert np.bincount(y[split.balanced_train]).tolist() == min_counts.tolist()
        assert split.balanced_train.tolist() == sorted(set(split.balanced_train) & set(split.train))
        assert sorted([*split.train, *split.test]) == list(range(len(y)))
        assert set(groups[split.train]).isdisjoint(groups[split.test])


def test_min_class_counts_are_zero_for_absent_classes():
    y = np.array([0, 0, 0, 2, 2, 3])
    assert compute_min_class_counts(y, [np.arange(6), np.arange(4)]).tolist() == [3, 0, 1, 0]


def test_undersampling_reduces_the_largest_group_first():
    groups = np.array([0, 1, 1, 1, 1, 2, 2, 3])
    y = np.array([0] * 7 + [1])
    selected = undersample_to_counts(np.arange(8), y, groups, np.array([5, 1]), np.random.default_rng(0))
    assert np.bincount(groups[selected]).tolist() == [1, 2, 2, 1]


@given(st.integers(0, 10**6))
def test_subsamples_are_nested_and_keep_whole_groups_and_every_class(seed):
    groups = np.random.default_rng(seed).permutation(np.arange(120) // 3)
    y = (groups < 8).astype(int)
    train = np.flatnonzero(groups % 4 > 0)
    minimal, half, full = (
        subsample_groups(train, y, groups, fraction, np.random.default_rng(seed)) for fraction in (0.01, 0.5, 1)
    )
    assert set(minimal) < set(half) < set(full)
    assert set(full) == set(train)
    assert np.bincount(y[minimal]).tolist() == [3, 3]
    assert np.bincount(y[half]).tolist() == [36, 9]
    assert set(np.bincount(groups[half])) == {0, 3}
