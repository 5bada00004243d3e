"""Permuting labels between whole groups."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dermbof.model_selection.permutation_test import permute_group_labels


@given(st.integers(0, 10**6))
def test_permutation_keeps_groups_whole_and_the_group_count_per_block_and_class(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(24), rng.integers(1, 5, 24)))
    y = groups % 3
    blocks = groups // 8

    def list_block_and_label_per_group(labels):
        return sorted((block, label) for _, block, label in set(zip(groups, blocks, labels, strict=True)))

    permuted = permute_group_labels(y, groups, blocks, rng)
    assert list_block_and_label_per_group(permuted) == list_block_and_label_per_group(y)
    assert (permuted != y).any()


def test_permutation_moves_the_mixed_labels_of_a_group_together():
    groups = np.arange(40) // 2
    y = np.array([0, 1] * 5 + [0] * 30)
    permuted = permute_group_labels(y, groups, np.zeros(40, int), np.random.default_rng(0))
    positive_counts = np.bincount(groups, permuted)
    assert sorted(positive_counts) == [0] * 15 + [1] * 5
    assert positive_counts[:5].sum() < 5
