"""The executor, which runs all parallel work, and holds the cache, the progress bar and the timing of each stage."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from dermbof.cache import Cache
from dermbof.core.console import create_progress_bar, log_to_stderr
from dermbof.core.convergence import collect_nonconvergence, handle_nonconvergence, report_nonconvergence
from dermbof.core.errors import InputError
from dermbof.core.messages import logger
from dermbof.core.task_settings import DEVICE_NAMES, TaskSettings, apply_task_settings
from dermbof.core.thread_limits import limit_native_threads
from dermbof.datasets.records import Record
from dermbof.parallel.joblib_backend import JoblibBackend

if TYPE_CHECKING:
    from dermbof.parallel.dask_backend import DaskBackend

MAX_IMAGES_PER_TASK = 8
TASK_MEMORY_BUDGET_BYTES = 1_600_000_000
"""The limit on the total `task_memory_bytes` of simultaneous local tasks. At least one task always runs."""
T = TypeVar("T")
R = TypeVar("R")


def _run_task(settings: TaskSettings, function: Callable[[T], R], task: T) -> tuple[R, list[str]]:
    """Return the task's result with its solver warnings, which a worker cannot log for the user."""
    with apply_task_settings(settings):
        return collect_nonconvergence(function, task)


class Executor:
    """A context in which `map` runs tasks, locally through joblib or on a Dask cluster.

    Within the context, native libraries use one thread each and the `dermbof` logger prints to stderr.

    Parameters
    ----------
    cache, cache_limit
        The cache's directory and size limit; see `Cache.from_options`.
    jobs, backend
        The number of simultaneous local tasks, and joblib's backend; see `JoblibBackend`.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then run the tasks.
    quiet : bool
        Show no progress bars, and print only warnings.
    device : str
        Where networks run: one of `DEVICE_NAMES`.

    Attributes
    ----------
    task_settings : TaskSettings
        The settings that apply within the context and within each task.
    stage_seconds : dict
        The elapsed time of each stage.
    cache_counts : Counter
        The number of cache entries by (stage, "hits") and (stage, "computed").
    """

    def __init__(
        self,
        cache: str | Path | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        quiet: bool = False,
        cache_limit: str | int | None = None,
        backend: str = "auto",
        device: str = "auto",
    ) -> None:
        if device not in DEVICE_NAMES:
            raise InputError(f"device must be one of {', '.join(DEVICE_NAMES)}, not {device!r}")
        self.cache = Cache.from_options(cache, cache_limit)
        with log_to_stderr(quiet):
            self._local = JoblibBackend(backend, jobs)
        self.jobs = self._local.jobs
        self.scheduler = scheduler
        self.quiet = quiet
        self.task_settings = TaskSettings(device, self.jobs, quiet)
        self.stage_seconds: dict[str, float] = {}
        self.cache_counts: Counter[tuple[str, str]] = Counter()
        self._exit_stack = ExitStack()
        self._cluster: DaskBackend | None = None
        self._logged_warnings: set[str] = set()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(apply_task_settings(self.task_settings))
        self._exit_stack.enter_context(limit_native_threads())
        self._exit_stack.enter_context(log_to_stderr(self.quiet))
        self._exit_stack.enter_context(handle_nonconvergence(self._log_solver_warning))
        self._exit_stack.enter_context(self._local)
        # Freeing a 30 MiB block raises glibc's mmap threshold, so that image-sized allocations reuse heap memory.
        np.empty(30 << 20, np.uint8)
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        self._exit_stack.__exit__(error_type, error, traceback)
        # A worker process writes to its own copy of `cache`, which leaves `has_grown` unset here.
        may_have_grown = self.cache_counts or self.cache.has_grown or self._local.has_processes
        if error is None and may_have_grown:
            self.cache.trim()

    def _log_solver_warning(self, message: str) -> None:
        """Log each distinct message once, since every fold may repeat it."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning(message)

    def map(
        self,
        stage: str,
        function: Callable[[T], R],
        tasks: Sequence[T],
        get_task_size: Callable[[T], int] = lambda _: 1,
        task_memory_bytes: int = 0,
        holds_gil: bool = False,
        threads_per_task: int = 1,
    ) -> Iterator[R]:
        """Yield `function(task)` for each task, in order.

        Parameters
        ----------
        stage : str
            The label of the progress bar, and the key in `stage_seconds`.
        function, tasks
            Both may be pickled, so they should carry cache keys rather than features. Side effects on Python objects
            are lost in a worker process, and so are log messages.
        get_task_size : callable
            Returns the number of progress bar units of a task.
        task_memory_bytes : int
            The peak memory of one task, which limits the number of simultaneous local tasks.
        holds_gil : bool
            Whether the tasks may spend their time in Python code, so that processes may be faster than threads.
        threads_per_task : int
            The number of local `jobs` that one task occupies, as the training of a network does.
        """
        if not tasks:
            return
        start = time.perf_counter()
        memory_job_count = TASK_MEMORY_BUDGET_BYTES // max(task_memory_bytes, 1)
        job_count = max(min(self.jobs // threads_per_task, memory_job_count), 1)
        # A cluster runs one task on each thread of its workers.
        thread_count = 1 if self._cluster else self.jobs // min(job_count, len(tasks))
        run_task = partial(_run_task, self.task_settings._replace(thread_count=thread_count), function)
        if self._cluster:
            results = self._cluster.map(run_task, tasks, stage)
        else:
            results = self._local.map(run_task, tasks, job_count, holds_gil)
        # If the consumer raises, a traceback keeps this generator alive, so the context must cancel the tasks.
        self._exit_stack.callback(results.close)
        total_size = sum(map(get_task_size, tasks))
        with closing(results), create_progress_bar(stage, total_size, self.quiet) as progress_bar:
            for (result, solver_warnings), task in zip(results, tasks, strict=True):
                for message in solver_warnings:
                    report_nonconvergence(message)
                progress_bar.update(get_task_size(task))
                yield result
        self.stage_seconds[stage] = self.stage_seconds.get(stage, 0) + time.perf_counter() - start

    def split_into_batches(self, records: Sequence[Record]) -> list[Sequence[Record]]:
        """Split `records` into one batch per task.

        If `scheduler` is set, this method also connects to the cluster, and checks that the workers can read the first
        and the last image.
        """
        if self.scheduler:
            from dermbof.parallel.dask_backend import DaskBackend

            if self._cluster is None:
                self._cluster = self._exit_stack.enter_context(DaskBackend(self.scheduler, self.cache))
            self._cluster.require_paths([record.image for record in (*records[:1], *records[-1:])])
        batch_size = min(MAX_IMAGES_PER_TASK, max(1, len(records) // self.jobs))
        return [records[start : start + batch_size] for start in range(0, len(records), batch_size)]
