"""How fits that fine-tune a network share the machine, and how long they will take."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dermbof.core.messages import logger
from dermbof.features.samples import SampleTable
from dermbof.model_selection.search import GridSearch
from dermbof.models.network_branch import NetworkBranch
from dermbof.models.network_training import TrainingJob
from dermbof.models.pipeline import Pipeline
from dermbof.networks.devices import select_device
from dermbof.parallel.executor import Executor
from dermbof.splitters.group_folds import INNER_FOLD_COUNT

DEVICE_DISPLAY_NAMES = {"cpu": "the CPU", "cuda": "the GPU (CUDA)", "mps": "the GPU (MPS)"}


class PlannedFit(NamedTuple):
    """One search that will be fitted on `train_count` samples, and tested on `test_count`."""

    search: GridSearch
    train_count: float
    test_count: float


def trains_network(search: GridSearch) -> bool:
    """Return whether any candidate of `search` fine-tunes a network."""
    return any(pipeline.get_network_branches() for pipeline in search.candidates)


def count_threads_per_fit(executor: Executor, searches: Sequence[GridSearch]) -> int:
    """Return the number of the executor's jobs that one fit of `searches` occupies. A GPU runs one fit at a time."""
    pipelines = [pipeline for search in searches for pipeline in search.candidates]
    branches = [branch for pipeline in pipelines for branch in pipeline.get_network_branches()]
    if not branches:
        return 1
    if select_device() != "cpu":
        return executor.jobs
    return min(executor.jobs, max(branch.descriptor.count_shards() for branch in branches))


def _iter_pipeline_fits(fit: PlannedFit) -> Iterator[tuple[Pipeline, float, float]]:
    """Yield each pipeline with its training and test counts. The first candidate stands for the one that is chosen."""
    yield fit.search.candidates[0], fit.train_count, fit.test_count
    if fit.search.is_tuned():
        test_count = fit.train_count / INNER_FOLD_COUNT
        for pipeline in fit.search.candidates * INNER_FOLD_COUNT:
            yield pipeline, fit.train_count - test_count, test_count


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _measure_seconds_per_image(job: TrainingJob, samples: SampleTable) -> float:
    """Return the time of a training step on one image, or 0 if the step fails.

    The error recurs in the fit, where it fails only its own configuration of a sweep.
    """
    try:
        return job.measure_seconds_per_image(samples)
    except Exception:
        return 0


def log_training_estimate(executor: Executor, samples: SampleTable, fits: Sequence[PlannedFit]) -> None:
    """Log how many networks `fits` train, and an estimate of the time from a few timed steps of each kind."""
    if executor.quiet or executor.scheduler:
        return
    pipeline_fits = [pipeline_fit for fit in fits for pipeline_fit in _iter_pipeline_fits(fit)]
    seconds_per_image: dict[object, float] = {}
    network_count, total_seconds = 0, 0.0
    metadata = samples.column_values
    for pipeline, train_count, test_count in pipeline_fits:
        validation_count = train_count / INNER_FOLD_COUNT if pipeline.meta_classifier.is_calibrated() else 0
        for branch_index, branch in enumerate(pipeline.branches):
            if not isinstance(branch, NetworkBranch):
                continue
            job, speed_key = branch.job, _get_speed_key(branch)
            if speed_key not in seconds_per_image:
                seconds_per_image[speed_key] = _measure_seconds_per_image(job, samples)
            if not seconds_per_image[speed_key]:
                continue
            image_count = job.estimate_work(train_count - validation_count, validation_count, test_count)
            fit_count = pipeline.meta_classifier.count_branch_fits(branch_index, metadata)
            member_count = fit_count * branch.descriptor.ensemble_size
            network_count += member_count
            total_seconds += member_count * image_count * seconds_per_image[speed_key]
    if not network_count:
        return
    concurrent_count = min(len(fits), executor.jobs // count_threads_per_fit(executor, [fit.search for fit in fits]))
    logger.info(
        f"Fine-tuning {network_count} {'network' if network_count == 1 else 'networks'} on "
        f"{DEVICE_DISPLAY_NAMES[select_device()]} will take about "
        f"{_format_duration(total_seconds / concurrent_count)}, less any epochs that the cache holds."
    )


def _get_speed_key(branch: NetworkBranch) -> object:
    return branch.descriptor.get_architecture(), branch.descriptor.batch_size
