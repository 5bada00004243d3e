"""Cross-validation of grid searches.

It has two parallel stages: the first fits each distinct encoder, and the second fits the pipelines that use them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dermbof.core.convergence import collect_nonconvergence
from dermbof.datasets.groups import find_connected_groups
from dermbof.features.samples import SampleTable
from dermbof.io.serialization import Array
from dermbof.model_selection.folds import (
    FitError,
    FoldResult,
    cache_attributions,
    compute_result_keys,
    fit_and_score,
    load_or_compute_attributions,
)
from dermbof.model_selection.network_schedule import (
    PlannedFit,
    count_threads_per_fit,
    log_training_estimate,
    trains_network,
)
from dermbof.model_selection.resource_estimates import estimate_codebook_bytes, estimate_fold_bytes
from dermbof.model_selection.search import GridSearch
from dermbof.models.attribution import Attributions
from dermbof.models.bag_branch import select_encoder_indices
from dermbof.models.encoder_cache import EncoderCache, EncoderSpec
from dermbof.parallel.executor import Executor
from dermbof.splitters.schemes import Split
from dermbof.stacking.branch import TrainingIndices


class EncoderTask(NamedTuple):
    """An encoder to fit, and its training samples."""

    spec: EncoderSpec
    indices: Array


class _FoldTask(NamedTuple):
    """Searches that share encoders, on one split. `searches` maps each result's cache key to its search."""

    samples: SampleTable
    split: Split
    searches: dict[str, GridSearch]
    caches_attributions: bool


def cross_validate(
    executor: Executor,
    samples: SampleTable,
    searches: Sequence[GridSearch],
    splits: Sequence[Split],
    caches_attributions: bool = False,
) -> list[list[FoldResult | FitError]]:
    """Fit and score every search on every split. Finished folds are read from the cache, which is how a run resumes.

    Parameters
    ----------
    executor : Executor
    samples : SampleTable
    searches : sequence of GridSearch
    splits : sequence of Split
    caches_attributions : bool
        Whether each fold of the first repeat also caches the attributions of its errors, so that `explain_folds` need
        not refit the fold.

    Returns
    -------
    list of list
        The result or the error of each fit, indexed by search and then by split.
    """
    result_keys = compute_result_keys(samples, searches, splits)
    results: dict[str, FoldResult | FitError] = {}
    for search_keys in result_keys:
        for key in search_keys:
            if cached_result := executor.cache.get("folds", key):
                results[key] = cached_result
    executor.cache_counts["folds", "hits"] += len(results)

    missing_keys = [{index: key for index, key in enumerate(keys) if key not in results} for keys in result_keys]
    tasks = _create_fold_tasks(samples, searches, splits, missing_keys, caches_attributions)
    fit_encoders(executor, samples, _list_encoder_tasks(tasks))
    task_outputs = _run_fold_tasks(executor, samples, tasks, _estimate_task_bytes(samples, searches, splits))
    for task_results, codebook_count in task_outputs:
        results |= task_results
        success_count = sum(isinstance(result, FoldResult) for result in task_results.values())
        executor.cache_counts["folds", "computed"] += success_count
        executor.cache_counts["codebooks", "computed"] += codebook_count
    return [[results[key] for key in search_keys] for search_keys in result_keys]


def _run_fold_tasks(
    executor: Executor, samples: SampleTable, tasks: Sequence[_FoldTask], memory_bytes: int
) -> Iterator[tuple[dict[str, FoldResult | FitError], int]]:
    """Run the tasks without a network, one on each core, and then those that fine-tune one on several."""
    for has_network in (False, True):
        selected = [task for task in tasks if any(map(trains_network, task.searches.values())) == has_network]
        fits = [
            PlannedFit(search, len(task.split.balanced_train), len(task.split.test))
            for task in selected
            for search in task.searches.values()
        ]
        if has_network:
            log_training_estimate(executor, samples, fits)
        searches = [fit.search for fit in fits]
        holds_gil = not has_network and any(search.holds_gil() for search in searches)
        thread_count = count_threads_per_fit(executor, searches)
        yield from executor.map(
            "classifiers",
            _run_fold_task,
            selected,
            lambda task: len(task.searches),
            memory_bytes,
            holds_gil,
            thread_count,
        )


def _run_fold_task(task: _FoldTask) -> tuple[dict[str, FoldResult | FitError], int]:
    """Return the results by cache key, and the number of encoders that had to be fitted for them."""
    encoder_cache = EncoderCache(task.samples)
    results: dict[str, FoldResult | FitError] = {}
    for key, search in task.searches.items():
        try:
            model, result = fit_and_score(encoder_cache, search, task.split)
            if task.caches_attributions:
                cache_attributions(task.samples, task.split, key, model, result.output)
        except Exception as error:
            results[key] = FitError.from_exception(error)
        else:
            results[key] = result
            task.samples.cache.put("folds", key, result)
            del model  # Frees the model's support vectors before the next fit.
    return results, encoder_cache.computed_count


def _estimate_task_bytes(samples: SampleTable, searches: Sequence[GridSearch], splits: Sequence[Split]) -> int:
    return estimate_fold_bytes(searches, samples.feature_counts, max(len(split.balanced_train) for split in splits))


def _create_fold_tasks(
    samples: SampleTable,
    searches: Sequence[GridSearch],
    splits: Sequence[Split],
    missing_keys: Sequence[dict[int, str]],
    caches_attributions: bool,
) -> list[_FoldTask]:
    """Group the uncached fits into tasks.

    `missing_keys` has one mapping per search, from the index of each uncached split to the cache key of its result.

    Searches that share an encoder run sequentially in one task, so that the samples are encoded once.
    """
    encoder_specs = [search.get_encoder_specs() for search in searches]
    sharing_groups = find_connected_groups([[spec.key for spec in specs] for specs in encoder_specs]).tolist()
    sort_keys = [[(spec.features[0].key, spec.key) for spec in specs] for specs in encoder_specs]
    searches_by_task: dict[tuple[int, int], dict[str, GridSearch]] = defaultdict(dict)
    for search_index in sorted(range(len(searches)), key=sort_keys.__getitem__):
        for split_index, key in missing_keys[search_index].items():
            searches_by_task[sharing_groups[search_index], split_index][key] = searches[search_index]

    tasks = []
    for (_, split_index), task_searches in searches_by_task.items():
        feature_specs = [spec for search in task_searches.values() for spec in search.get_feature_specs()]
        split = splits[split_index]
        is_explained = caches_attributions and split.repeat == 0
        tasks.append(_FoldTask(samples.select_features(feature_specs), split, task_searches, is_explained))
    return tasks


def _list_encoder_tasks(fold_tasks: Sequence[_FoldTask]) -> list[EncoderTask]:
    """Return a task for each distinct encoder of the untuned searches in `fold_tasks`.

    Tuned searches are skipped, because their encoders are known only after a candidate has been selected.
    """
    encoder_tasks = {}
    for fold_task in fold_tasks:
        split = fold_task.split
        train_indices = TrainingIndices.from_indices(split.train, split.balanced_train)
        untuned_searches = [search for search in fold_task.searches.values() if not search.is_tuned()]
        for search in untuned_searches:
            for spec in search.get_encoder_specs():
                indices = select_encoder_indices(spec, train_indices)
                encoder_tasks[spec.key, split.repeat, split.fold] = EncoderTask(spec, indices)
    # Consecutive tasks then read the same features, which are still in memory.
    return sorted(encoder_tasks.values(), key=lambda task: task.spec.features[0].key)


def _fit_encoder(task: tuple[SampleTable, EncoderTask]) -> str | None:
    """Fit one encoder into the cache, and return the counter to increment: "hits" or "computed".

    Return None after an error. The error recurs, and is reported, in each fit that needs the encoder.
    """
    samples, (spec, indices) = task
    encoder_cache = EncoderCache(samples)
    try:
        # Solver warnings are cached with the encoder, and are reported by each fit that uses it.
        collect_nonconvergence(encoder_cache.get_encoder, spec, indices)
    except Exception as error:
        FitError.from_exception(error)  # Re-raises an OSError.
        return None
    return "computed" if encoder_cache.computed_count else "hits"


def fit_encoders(executor: Executor, samples: SampleTable, encoder_tasks: Sequence[EncoderTask]) -> None:
    """Fit the encoders of `encoder_tasks` in parallel, and write them to the cache."""
    tasks = [(samples.select_features(task.spec.features), task) for task in encoder_tasks]
    memory_bytes = estimate_codebook_bytes([task.spec for task in encoder_tasks], samples.feature_counts)
    holds_gil = any(task.spec.encoding.holds_gil for task in encoder_tasks)
    counter_names = executor.map("codebooks", _fit_encoder, tasks, task_memory_bytes=memory_bytes, holds_gil=holds_gil)
    for counter_name in filter(None, counter_names):
        executor.cache_counts["codebooks", counter_name] += 1


def explain_folds(
    executor: Executor, samples: SampleTable, search: GridSearch, splits: Sequence[Split]
) -> Attributions:
    """Return the attributions of the most confident errors of each split, from the model of that split.

    A split whose attributions are not in the cache is fitted again.
    """
    branches = [branch for pipeline in search.candidates for branch in pipeline.branches]
    if not splits or not any(branch.may_be_explainable() for branch in branches):
        return {}
    [result_keys] = compute_result_keys(samples, [search], splits)
    task_samples = samples.select_features(search.get_feature_specs())
    tasks = [(task_samples, search, split, key) for split, key in zip(splits, result_keys, strict=True)]
    memory_bytes = _estimate_task_bytes(samples, [search], splits)
    attributions: Attributions = {}
    for split_attributions in executor.map(
        "attributions",
        load_or_compute_attributions,
        tasks,
        task_memory_bytes=memory_bytes,
        threads_per_task=count_threads_per_fit(executor, [search]),
    ):
        attributions |= split_attributions
    return attributions
