"""Local parallelism through joblib, on threads or on loky worker processes."""

import ctypes
import multiprocessing
import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, closing, suppress
from functools import partial
from pickle import PicklingError
from typing import Any, Self, TypeVar

import joblib
import numpy as np
from joblib.externals.loky import get_reusable_executor
from joblib.parallel import LokyBackend, ParallelBackendBase, SequentialBackend, ThreadingBackend

from dermbof.core.errors import InputError
from dermbof.core.messages import logger
from dermbof.parallel import BACKEND_NAMES
from dermbof.parallel.worker import initialize_worker, run_in_worker

T = TypeVar("T")
R = TypeVar("R")
MIN_JOB_LIMIT = 8
"""`jobs` is capped at max(2 * core count, MIN_JOB_LIMIT), since more jobs would only waste memory."""
MAX_BUFFERED_TASKS_PER_JOB = 32
"""joblib dispatches tasks whether or not their results are consumed, so it is given this many per job at a time."""
WORKER_STARTUP_SECONDS = 3.0
"""The approximate time that a loky worker needs to import dermbof, Numba and scikit-learn."""
MIN_THREAD_UTILIZATION = 0.75
"""Threads that keep at least this fraction of their cores busy are not limited by the GIL."""

_process_pool_lock = threading.Lock()
"""The run that holds this lock owns loky's single pool, and shuts it down on exit. Concurrent runs use threads."""


def _resolve_options(backend: str, jobs: int | None) -> tuple[str | ParallelBackendBase, int]:
    """Return the backend and the job count: from the arguments, else from `joblib.parallel_config`, else defaults."""
    if backend not in BACKEND_NAMES:
        raise InputError(f"backend must be one of {', '.join(BACKEND_NAMES)}, not {backend!r}")
    with joblib.parallel_config() as config:  # Options that the caller did not set are sentinel objects.
        configured_backend = config["backend"]
    if not jobs and isinstance(config["n_jobs"], int):
        jobs = config["n_jobs"]
    core_count = joblib.cpu_count()
    jobs = jobs or core_count
    if jobs < 0:
        jobs = max(core_count + 1 + jobs, 1)
    jobs = min(jobs, max(2 * core_count, MIN_JOB_LIMIT))

    if backend != "auto":
        return backend, jobs
    if config["require"] == "sharedmem":
        return "threading", jobs
    if isinstance(configured_backend, SequentialBackend):
        return "threading", 1
    if isinstance(configured_backend, ThreadingBackend | LokyBackend):
        return configured_backend, jobs
    if isinstance(configured_backend, ParallelBackendBase):
        logger.warning(
            f"joblib's {type(configured_backend).__name__} is not supported, so backend='auto' is used. "
            "For Dask, pass scheduler=ADDRESS."
        )
    return {"threads": "threading", "processes": "loky"}.get(config["prefer"], "auto"), jobs


def _map_buffered(
    function: Callable[[T], R], tasks: Sequence[T], job_count: int, **parallel_options: Any
) -> Generator[R, None, None]:
    """Yield `function(task)` in order from `joblib.Parallel`, with a bounded number of unconsumed results."""
    buffer_size = MAX_BUFFERED_TASKS_PER_JOB * job_count
    for start in range(0, len(tasks), buffer_size):
        # Memory mapping is off: tasks carry cache keys, and Numba would compile again for read-only arrays.
        parallel = joblib.Parallel(job_count, return_as="generator", batch_size=1, max_nbytes=None, **parallel_options)
        results = parallel(joblib.delayed(function)(task) for task in tasks[start : start + buffer_size])
        try:
            for result in results:  # noqa: UP028
                yield result
        except GeneratorExit:
            # `yield from` would close the generator, and joblib would then warn about the unused results.
            with suppress(CancelledError):
                results.throw(CancelledError())
            raise


def _measure_cpu_time(function: Callable[[T], R], task: T) -> tuple[R, float]:
    start = time.thread_time()
    result = function(task)
    return result, time.thread_time() - start


def should_use_processes(
    task_cpu_seconds: Sequence[float], wall_seconds: float, task_count: int, job_count: int
) -> bool:
    """Estimate whether worker processes would finish a stage sooner than threads, including their start-up.

    Parameters
    ----------
    task_cpu_seconds : sequence of float
        The CPU time of each task in a trial subset that ran on threads.
    wall_seconds : float
        The elapsed time of that subset.
    task_count : int
        The number of remaining tasks.
    job_count : int
        The number of tasks that can run simultaneously.
    """
    if sum(task_cpu_seconds) >= MIN_THREAD_UTILIZATION * job_count * wall_seconds:
        return False
    # The median excludes the task whose time includes imports and compilation.
    serial_seconds = float(np.quantile(task_cpu_seconds, 0.5, method="lower")) * task_count
    return serial_seconds / min(job_count, max(task_count, 1)) + WORKER_STARTUP_SECONDS < serial_seconds


class _BusyThreads:
    """The threads that are running a task. joblib abandons them after an error or an interrupt.

    An abandoned thread would keep running without the thread limits, and could crash the interpreter's shutdown from
    within native code.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._is_stopped = False

    def run_task(self, function: Callable[[T], R], task: T) -> R:
        with self._lock:
            if self._is_stopped:
                raise CancelledError
            self._threads.add(threading.current_thread())
        try:
            return function(task)
        finally:
            with self._lock:
                self._threads.remove(threading.current_thread())

    def stop(self, interrupt: bool) -> None:
        """Reject new tasks, and wait for the running threads.

        If `interrupt` is True, KeyboardInterrupt is raised in each thread once its current native call returns.
        """
        with self._lock:
            self._is_stopped = True
            threads = self._threads - {threading.current_thread()}
            if interrupt:
                for thread in threads:
                    thread_id = ctypes.c_ulong(thread.ident or 0)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(KeyboardInterrupt))
        for thread in threads:
            thread.join()


class JoblibBackend:
    """A context in which `map` runs tasks on this machine. No thread or process outlives it.

    Parameters
    ----------
    backend : {"auto", "threading", "loky"}
        With "auto", a backend from the caller's `joblib.parallel_config` applies, or else each stage chooses one.
    jobs : int or None
        The number of simultaneous tasks. Negative values count back from the core count, as in joblib. By default, the
        `n_jobs` of `joblib.parallel_config`, or else all cores.

    Attributes
    ----------
    has_processes : bool
        Whether worker processes have been started.
    """

    def __init__(self, backend: str = "auto", jobs: int | None = None) -> None:
        self._backend, self.jobs = _resolve_options(backend, jobs)
        self.has_processes = False
        self._process_count = 0
        self._busy_threads = _BusyThreads()
        self._warning_registry: dict[Any, Any] = {}
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        # The caller's n_jobs has been applied to the tasks, and must not also apply to an estimator in a task.
        self._exit_stack.enter_context(joblib.parallel_config(n_jobs=1))
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self._exit_stack:
            self._busy_threads.stop(interrupt=error is not None and not isinstance(error, Exception))

    def map(
        self, function: Callable[[T], R], tasks: Sequence[T], max_job_count: int, holds_gil: bool
    ) -> Generator[R, None, None]:
        """Yield `function(task)` for each task, in order.

        Parameters
        ----------
        function, tasks
            For worker processes, both must be picklable with cloudpickle.
        max_job_count : int
            A limit on simultaneous tasks, in addition to `jobs`.
        holds_gil : bool
            Whether the tasks may spend their time in Python code, so that "auto" should consider processes.
        """
        job_count = max(min(self.jobs, max_job_count), 1)
        is_parallel = min(job_count, len(tasks)) > 1
        if is_parallel and self._backend == "auto" and holds_gil:
            yield from self._map_adaptively(function, tasks, job_count)
        elif is_parallel and self._requests_processes() and self._acquire_process_pool():
            try:
                yield from self._map_on_processes(function, tasks, job_count)
            except PicklingError as error:
                raise InputError(
                    f"a task cannot be pickled for backend 'loky' ({_describe_pool_error(error)}). "
                    "Use --backend threading."
                ) from error
            except BrokenExecutor as error:
                raise ChildProcessError(
                    f"backend 'loky' failed ({_describe_pool_error(error)}). Try fewer --jobs, or --backend threading."
                ) from error
        else:
            yield from self._map_on_threads(function, tasks, job_count)

    def _requests_processes(self) -> bool:
        return self._backend == "loky" or isinstance(self._backend, LokyBackend)

    def _acquire_process_pool(self) -> bool:
        """Return whether this run may use loky's pool, and if so arrange its shutdown."""
        can_have_children = not multiprocessing.current_process().daemon
        if not self.has_processes and can_have_children and _process_pool_lock.acquire(blocking=False):
            self.has_processes = True
            self._exit_stack.callback(_process_pool_lock.release)
            # Workers that loky kept for a later run would have a stale working directory, environment and imports.
            self._exit_stack.callback(lambda: get_reusable_executor(reuse=True).shutdown())
            # loky replaces a worker whose memory has grown, which the in-memory feature cache causes by design.
            # The filter is temporary: the executor's `limit_native_threads` context restores the filters on exit.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
        return self.has_processes

    def _map_on_threads(
        self, function: Callable[[T], R], tasks: Sequence[T], job_count: int
    ) -> Generator[R, None, None]:
        backend = self._backend if isinstance(self._backend, ThreadingBackend) else "threading"
        thread_count = max(min(job_count, len(tasks)), 1)
        return _map_buffered(partial(self._busy_threads.run_task, function), tasks, thread_count, backend=backend)

    def _map_on_processes(
        self, function: Callable[[T], R], tasks: Sequence[T], job_count: int
    ) -> Generator[R, None, None]:
        backend = self._backend if isinstance(self._backend, LokyBackend) else LokyBackend(inner_max_num_threads=1)
        initializer = backend.backend_kwargs.get("initializer")
        if initializer:
            initializer = partial(initializer, *backend.backend_kwargs.get("initargs", ()))
        # A stage with few tasks keeps the running workers, since a later stage would have to start them again.
        self._process_count = min(job_count, max(len(tasks), self._process_count))
        results = _map_buffered(
            partial(run_in_worker, function),
            tasks,
            self._process_count,
            backend=backend,
            initializer=initialize_worker,
            initargs=(os.getpid(), initializer),
        )
        with closing(results):
            for result, recorded_warnings in results:
                for recorded_warning in recorded_warnings:
                    warnings.warn_explicit(*recorded_warning, registry=self._warning_registry)
                yield result

    def _map_adaptively(
        self, function: Callable[[T], R], tasks: Sequence[T], job_count: int
    ) -> Generator[R, None, None]:
        """Time growing subsets of `tasks` on threads, and run the rest on processes once those would be faster."""
        done_count = 0
        subset_size = job_count
        while done_count < len(tasks) and not self.has_processes:
            subset = tasks[done_count : done_count + subset_size]
            start = time.perf_counter()
            task_cpu_seconds = []
            with closing(self._map_on_threads(partial(_measure_cpu_time, function), subset, job_count)) as results:
                for result, cpu_seconds in results:
                    task_cpu_seconds.append(cpu_seconds)
                    yield result
            wall_seconds = time.perf_counter() - start
            done_count += len(subset)
            if done_count <= job_count and wall_seconds < WORKER_STARTUP_SECONDS:
                continue  # The first tasks also load modules and kernels, so a short subset is timed again.
            subset_size *= 4
            core_count = min(job_count, joblib.cpu_count())
            if should_use_processes(task_cpu_seconds, wall_seconds, len(tasks) - done_count, core_count):
                self._acquire_process_pool()
        if done_count == len(tasks):
            return
        try:
            with closing(self._map_on_processes(function, tasks[done_count:], job_count)) as results:
                for result in results:
                    done_count += 1
                    yield result
        except (PicklingError, BrokenExecutor) as error:
            logger.info(f"Continuing on threads, since the worker processes failed: {_describe_pool_error(error)}")
            self._backend = "threading"
            yield from self._map_on_threads(function, tasks[done_count:], job_count)


def _describe_pool_error(error: Exception) -> str:
    """Return why loky could not run a task: the last line of the remote traceback, if there is one."""
    if error.__cause__ is None:
        return "a worker process was killed, or crashed"
    return str(error.__cause__).strip('"\n ').splitlines()[-1]
