"""The permutation test of a configuration's AUC (Ojala and Garriga 2010).

The splits are fixed, and the labels are permuted within the folds. Every permutation is therefore as well stratified as
the true labels, and reuses their codebooks, unless the codebooks are supervised or tuned.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.core.random import RandomStream, create_rng
from dermbof.features.samples import SampleTable
from dermbof.io.serialization import Array
from dermbof.metrics.classification import AUC, Predictions, compute_metrics
from dermbof.model_selection.folds import compute_result_keys
from dermbof.model_selection.network_schedule import (
    PlannedFit,
    count_threads_per_fit,
    log_training_estimate,
    trains_network,
)
from dermbof.model_selection.resource_estimates import estimate_fold_bytes
from dermbof.model_selection.search import GridSearch
from dermbof.models.encoder_cache import EncoderCache
from dermbof.models.fitting import fit_and_predict
from dermbof.parallel.executor import Executor
from dermbof.splitters.group_folds import count_groups_per_class
from dermbof.splitters.schemes import Split, compute_strata
from dermbof.splitters.undersampling import compute_min_class_counts, undersample_to_counts
from dermbof.stacking.branch import TrainingIndices

PERMUTATION_BATCH_SIZE = 50
"""The AUCs are cached per batch, so an interrupted test resumes from its last complete batch."""
MAX_ATTEMPT_COUNT = 100
SUFFICIENT_GROUP_COUNT = 3
"""The number of groups per class that a training set needs for both tuning and fitting a threshold."""
MAX_PROBED_SPLITS = 20
AUC_TOLERANCE = 1e-12


def permute_group_labels(y: Array, groups: Array, blocks: Array, rng: np.random.Generator) -> Array:
    """Assign each group the labels of a random group in its block, repeated or truncated to the group's size.

    Parameters
    ----------
    y, groups, blocks : ndarray of shape (n,)
        Each row's class, group and block. Labels are exchanged only within a block, and a group must lie within one.
    rng : Generator

    Returns
    -------
    ndarray of shape (n,)
    """
    row_order = np.lexsort([rng.random(len(y)), groups])
    _, group_starts, group_sizes = np.unique(groups[row_order], return_index=True, return_counts=True)
    group_blocks = blocks[row_order[group_starts]]
    source_groups = np.empty(len(group_starts), int)
    source_groups[np.argsort(group_blocks, kind="stable")] = np.lexsort([rng.random(len(group_starts)), group_blocks])
    row_sources = source_groups.repeat(group_sizes)
    offsets_in_group = np.arange(len(y)) - group_starts.repeat(group_sizes)
    permuted = np.empty_like(y)
    permuted[row_order] = y[row_order[group_starts[row_sources] + offsets_in_group % group_sizes[row_sources]]]
    return permuted


def _assign_blocks(splits: Sequence[Split], groups: Array) -> Array:
    """Return each row's block for `permute_group_labels`, which identifies its test fold in the first repeat.

    If every test fold is a single group, all rows form one block instead.
    """
    blocks = np.zeros(len(groups), int)
    if any(len(np.unique(groups[split.test])) > 1 for split in splits):
        for split in splits:
            if split.repeat == 0:
                blocks[split.test] = split.fold + 1
    return blocks


def _draw_labels(
    true_labels: Array, groups: Array, splits: Sequence[Split], blocks: Array, seed: int, permutation_index: int
) -> Array:
    """Return the true labels for index 0, and otherwise a permutation that leaves every training set enough groups."""
    if permutation_index == 0:
        return true_labels
    rng = create_rng(seed, RandomStream.LABEL_PERMUTATION, permutation_index)
    class_count = true_labels.max() + 1
    true_min_count = min(
        count_groups_per_class(true_labels[split.train], groups[split.train]).min()
        for split in splits[:MAX_PROBED_SPLITS]
    )
    required_count = min(SUFFICIENT_GROUP_COUNT, true_min_count)
    for _ in range(MAX_ATTEMPT_COUNT):
        y = permute_group_labels(true_labels, groups, blocks, rng)
        counts_by_split = (count_groups_per_class(y[split.train], groups[split.train]) for split in splits)
        if all(len(counts) == class_count and counts.min() >= required_count for counts in counts_by_split):
            return y
    raise InputError("permutations: a class has too few groups for its labels to be shuffled")


@dataclass(frozen=True)
class _PermutationTask:
    """One split with a batch of (permutations, n) `labels`, and each permutation's `min_class_counts`."""

    samples: SampleTable
    search: GridSearch
    split: Split
    labels: Array
    min_class_counts: Array


def _score_permutations(task: _PermutationTask) -> Array:
    """Return (permutations, test rows, 1 or classes) scores. Calibration is skipped where it preserves the ranking."""
    search = task.search
    split = task.split
    shared_encoder_cache = EncoderCache(task.samples)
    scores = []
    for y, class_counts in zip(task.labels.astype(int), task.min_class_counts, strict=True):
        encoder_cache = shared_encoder_cache.replace_labels(y)
        balanced_train = split.train
        if search.config.validation.equalizes_class_counts:
            rng = create_rng(search.config.seed, RandomStream.UNDERSAMPLING, split.repeat, split.fold)
            balanced_train = undersample_to_counts(split.train, y, task.samples.groups, class_counts, rng)
        best_index = search.select_best_candidate(encoder_cache, balanced_train)
        pipeline = search.candidates[best_index].simplify_for_ranking()
        training_indices = TrainingIndices.from_indices(split.train, balanced_train)
        _, output = fit_and_predict(encoder_cache, pipeline, training_indices, split.test)
        scores.append(output.scores)
    return np.array(scores)


def _score_splits(
    executor: Executor, samples: SampleTable, search: GridSearch, splits: Sequence[Split], labels: Array
) -> list[Array]:
    training_sets = [split.train for split in splits]
    min_class_counts = np.array([compute_min_class_counts(y, training_sets) for y in labels])
    task_samples = samples.select_features(search.get_feature_specs())
    tasks = [_PermutationTask(task_samples, search, split, labels, min_class_counts) for split in splits]
    task_bytes = estimate_fold_bytes([search], samples.feature_counts, max(map(len, training_sets)))
    return list(
        executor.map(
            "permutations",
            _score_permutations,
            tasks,
            task_memory_bytes=task_bytes,
            holds_gil=search.holds_gil(),
            threads_per_task=count_threads_per_fit(executor, [search]),
        )
    )


def compute_permuted_aucs(
    score_splits: Callable[[Array], list[Array]],
    true_labels: Array,
    groups: Array,
    splits: Sequence[Split],
    seed: int,
    permutation_indices: range,
) -> list[float]:
    """Compute the cross-validated AUC for each of several permutations of the labels.

    Parameters
    ----------
    score_splits : callable
        Takes (permutations, n) labels, and returns for each split its (permutations, test rows, 1 or classes) scores.
    true_labels, groups : ndarray of shape (n,)
    splits : sequence of Split
    seed : int
    permutation_indices : range
        Index 0 stands for the true labels. Each other index seeds one permutation.
    """
    blocks = _assign_blocks(splits, groups)
    labels = np.array(
        [_draw_labels(true_labels, groups, splits, blocks, seed, index) for index in permutation_indices], np.int8
    )
    scores_by_split = score_splits(labels)
    repeat_count = splits[-1].repeat + 1
    pooled_scores = np.zeros((len(labels), repeat_count, len(groups), scores_by_split[0].shape[2]))
    for split, split_scores in zip(splits, scores_by_split, strict=True):
        pooled_scores[:, split.repeat, split.test] = split_scores
    test_indices = np.unique(np.concatenate([split.test for split in splits]))
    unused_predicted = np.zeros((repeat_count, len(test_indices)), int)  # The AUC depends on the scores alone.
    strata = compute_strata(splits)
    aucs = []
    for y, scores in zip(labels, pooled_scores, strict=True):
        predictions = Predictions(y[test_indices], scores[:, test_indices], unused_predicted, 1.0, strata)
        aucs.append(float(compute_metrics(predictions)[AUC, 0]))
    return aucs


def compute_rank_p_value(aucs: Sequence[float]) -> float:
    """Return the fraction of `aucs` that are not below `aucs[0]`, the AUC of the true labels."""
    return float(np.mean(~(np.array(aucs) < aucs[0] - AUC_TOLERANCE)))


def compute_permutation_p_value(
    executor: Executor, samples: SampleTable, search: GridSearch, splits: Sequence[Split]
) -> float:
    """Test whether the cross-validated AUC of `search` is above chance.

    The p-value is (1 + b) / (1 + m), where b of the m = `config.permutations` permutations reach the AUC of the true
    labels (Ojala and Garriga 2010).

    Raises
    ------
    InputError
        If none of `MAX_ATTEMPT_COUNT` random permutations leaves enough groups of each class in every training set.
    """
    score_splits = partial(_score_splits, executor, samples, search, splits)
    run_key = hash_values(compute_result_keys(samples, [search], splits), samples.y.tolist(), samples.groups.tolist())
    all_indices = range(search.config.permutations + 1)
    aucs = []
    is_estimate_due = trains_network(search)
    for start in all_indices[::PERMUTATION_BATCH_SIZE]:
        batch = all_indices[start : start + PERMUTATION_BATCH_SIZE]
        key = hash_values(run_key, batch.start, batch.stop, hash_source_code(__name__))
        batch_aucs = executor.cache.get("folds", key)
        if batch_aucs is None:
            if is_estimate_due:
                fits = [PlannedFit(search, len(split.balanced_train), len(split.test)) for split in splits]
                log_training_estimate(executor, samples, fits * len(all_indices[start:]))
                is_estimate_due = False
            batch_aucs = compute_permuted_aucs(
                score_splits, samples.y, samples.groups, splits, search.config.seed, batch
            )
            executor.cache.put("folds", key, batch_aucs)
        aucs += batch_aucs
    return compute_rank_p_value(aucs)
