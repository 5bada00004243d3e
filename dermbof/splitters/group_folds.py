"""Stratified folds that keep all samples of a group in one fold."""

import heapq

import numpy as np

from dermbof.core.errors import InputError
from dermbof.io.serialization import Array

INNER_FOLD_COUNT = 5


def _count_classes_by_group(y: Array, groups: Array) -> tuple[Array, Array]:
    """Return each sample's zero-based group index, and the (groups, classes) sample counts."""
    _, group_indices = np.unique(groups, return_inverse=True)
    class_count = int(y.max()) + 1
    counts = np.bincount(group_indices * class_count + y, minlength=(group_indices.max() + 1) * class_count)
    return group_indices, counts.reshape(-1, class_count)


def count_groups_per_class(y: Array, groups: Array) -> Array:
    """Return for each class the number of groups that have a sample of it."""
    _, counts = _count_classes_by_group(y, groups)
    return np.count_nonzero(counts, axis=0)


def assign_folds(y: Array, groups: Array, fold_count: int, rng: np.random.Generator) -> Array:
    """Assign whole groups to folds greedily, so that each class is distributed evenly.

    Classes are processed in order of increasing group count, and their groups in order of decreasing size. Each group
    is assigned to the fold with the fewest samples of that class, and on a tie to the smallest fold.

    Parameters
    ----------
    y, groups : int ndarray of shape (n,)
    fold_count : int
    rng : Generator
        Orders the groups of equal size.

    Returns
    -------
    int ndarray of shape (n,)
        Each sample's fold index.
    """
    group_indices, counts = _count_classes_by_group(y, groups)
    group_folds = np.full(len(counts), -1)
    fold_class_counts = np.zeros((fold_count, counts.shape[1]), int)
    shuffled_groups = rng.permutation(len(counts))
    for label in np.argsort(np.count_nonzero(counts, axis=0), kind="stable"):
        unassigned = shuffled_groups[(counts[shuffled_groups, label] > 0) & (group_folds[shuffled_groups] < 0)]
        unassigned = unassigned[np.argsort(-counts[unassigned, label], kind="stable")]
        # A min-heap of (samples of this class, all samples, fold index).
        fold_sizes = fold_class_counts.sum(axis=1).tolist()
        heap = sorted(zip(fold_class_counts[:, label].tolist(), fold_sizes, range(fold_count), strict=True))
        assigned_folds = []
        group_sizes = counts[unassigned].sum(axis=1).tolist()
        for count_in_group, group_size in zip(counts[unassigned, label].tolist(), group_sizes, strict=True):
            count_in_fold, fold_size, fold = heap[0]
            heapq.heapreplace(heap, (count_in_fold + count_in_group, fold_size + group_size, fold))
            assigned_folds.append(fold)
        group_folds[unassigned] = assigned_folds
        np.add.at(fold_class_counts, group_folds[unassigned], counts[unassigned])
    return group_folds[group_indices]


def split_inner_folds(y: Array, groups: Array, fold_count: int, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Split a training set into `fold_count` folds, or into fewer if its rarest class has fewer groups.

    Returns
    -------
    list of (train, test)
        Indices into `y`.

    Raises
    ------
    InputError
        If an inner training set lacks a class.
    """
    min_group_count = int(count_groups_per_class(y, groups).min())
    folds = assign_folds(y, groups, max(min(fold_count, min_group_count), 1), rng)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    if any(np.bincount(y[train], minlength=y.max() + 1).min() == 0 for train, _ in splits):
        raise InputError(
            "a training set has too few lesions or groups of one class for an inner cross-validation: "
            f"its rarest class has {min_group_count}"
        )
    return splits
