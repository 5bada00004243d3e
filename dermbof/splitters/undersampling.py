"""Undersample training sets: to equal class counts across folds, or to a fraction of their groups.

Unequal class counts leak the test labels. A split that tests a melanoma has one melanoma fewer in training, so its
scores are lower. With shuffled labels, leave-one-out then has an AUC of about 0.35 on 40 images (Austin, Pe'er and
Korem 2025).
"""

from collections.abc import Sequence

import numpy as np

from dermbof.io.serialization import Array


def compute_min_class_counts(y: Array, training_sets: Sequence[Array]) -> Array:
    """Return each class's minimum image count over `training_sets`, which are arrays of indices into `y`."""
    return np.min([np.bincount(y[train], minlength=y.max() + 1) for train in training_sets], axis=0)


def undersample_to_counts(train: Array, y: Array, groups: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Return a sorted random subset of the indices `train`, with `counts[c]` images of each class c.

    Images are removed from the largest groups first.
    """
    if len(train) == counts.sum():
        return train
    selected = []
    for label, count in enumerate(counts.tolist()):
        indices = rng.permutation(train[y[train] == label])
        group_order = np.argsort(groups[indices], kind="stable")
        sorted_groups = groups[indices][group_order]
        rank_in_group = np.empty(len(indices), int)
        rank_in_group[group_order] = np.arange(len(indices)) - np.searchsorted(sorted_groups, sorted_groups)
        selected.append(indices[np.argsort(rank_in_group, kind="stable")[:count]])
    return np.sort(np.concatenate(selected))


def subsample_groups(train: Array, y: Array, groups: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return the indices of `train` that belong to a random `fraction` of each class's groups.

    At least one group of each class is kept. For the same state of `rng`, the results for increasing values of
    `fraction` are nested.
    """
    if fraction == 1 or not len(train):
        return train
    # A group with several classes is assigned to the rarest of them.
    rarest_first = train[np.argsort(np.bincount(y[train])[y[train]], kind="stable")]
    train_groups, first_indices = np.unique(groups[rarest_first], return_index=True)
    group_labels = y[rarest_first[first_indices]]
    selected_groups = []
    for label in np.unique(group_labels):
        shuffled_groups = rng.permutation(train_groups[group_labels == label])
        selected_groups.append(shuffled_groups[: max(1, round(fraction * len(shuffled_groups)))])
    return train[np.isin(groups[train], np.concatenate(selected_groups))]
