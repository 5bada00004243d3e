"""Distributed execution through Dask's own client. joblib's Dask backend is not used, since it can hang."""

import logging
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from dermbof.cache import Cache
from dermbof.core.errors import InputError, format_multiline_list, format_truncated_list
from dermbof.core.hashing import hash_package_source
from dermbof.core.thread_limits import apply_thread_limits

CONNECT_TIMEOUT_SECONDS = 10
FIRST_WORKER_TIMEOUT_SECONDS = 60
NEXT_WORKER_TIMEOUT_SECONDS = 30
"""How long a run waits for a new worker after all workers have disconnected."""
POLL_SECONDS = 1
MAX_UNFINISHED_TASKS_PER_THREAD = 3
MAX_BUFFERED_TASKS_PER_THREAD = 16
"""The limit on submitted tasks whose results have not been yielded, such as those behind an unfinished task."""
RESUME_HINT = "Run the same command to resume from the cache."
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class WorkerRequirements:
    """The conditions that a worker must meet in order to run tasks.

    Attributes
    ----------
    source_hash : str
        The client's `hash_package_source`.
    path_labels : dict
        Maps each path that must be readable to its description in an error message.
    """

    source_hash: str
    path_labels: dict[str, str]

    def find_violations(self) -> list[str]:
        """Describe each requirement that the current process does not meet."""
        violations = [f"cannot see {label}" for path, label in self.path_labels.items() if not os.access(path, os.R_OK)]
        if hash_package_source() != self.source_hash:
            violations.append("has another version of dermbof or of a library")
        return violations


def _create_requirements_error(violations_by_worker: dict[str, list[str]]) -> InputError:
    lines = [f"{worker} {violation}" for worker, violations in violations_by_worker.items() for violation in violations]
    title = "Workers need the same dermbof, and the data and the cache at the same paths"
    return InputError(format_multiline_list(title, lines))


def _run_on_worker(requirements: WorkerRequirements, function: Callable[[T], R], task: T) -> R:
    # This worker may have joined after `require_paths` checked the others.
    if violations := requirements.find_violations():
        from distributed import get_worker

        raise _create_requirements_error({get_worker().address: violations})
    # The thread limits are never restored, since the worker's other threads may be running tasks.
    apply_thread_limits(ExitStack())
    return function(task)


def _describe_task(stage: str, task: object) -> str:
    """Describe `task` for an error message: its `stage`, and its images if it has an attribute `records`."""
    description = f"a task of the stage '{stage}'"
    if image_ids := format_truncated_list(record.id for record in getattr(task, "records", ())):
        description += f", on {image_ids},"
    return description


class DaskBackend:
    """A connection to a Dask scheduler, whose workers may join and leave during a run.

    Parameters
    ----------
    address : str
        The scheduler's address.
    cache : Cache
        Workers must be able to read the cache at the same path. A temporary cache entry verifies this.
    """

    def __init__(self, address: str, cache: Cache) -> None:
        self.address = address
        self.cache = cache
        self._exit_stack = ExitStack()
        self._requirements = WorkerRequirements(hash_package_source(), {})
        self._thread_count = 0
        self._last_poll_time = 0.0
        self._last_worker_time = 0.0

    def __enter__(self) -> Self:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError("--scheduler needs Dask. In dermbof's directory, run: pip install '.[cluster]'") from error
        with ExitStack() as exit_stack:
            # The client logs tracebacks for the errors that this class reports in one line.
            client_logger = logging.getLogger("distributed.client")
            exit_stack.callback(client_logger.setLevel, client_logger.level)
            client_logger.setLevel(logging.CRITICAL + 1)
            exit_stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Sending large graph")
            try:
                self._client: Any = Client(self.address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"the Dask scheduler at {self.address} does not answer ({error})") from error
            exit_stack.callback(self._close_client)
            self._executor = self._client.get_executor(pure=False)
            probe_key = os.urandom(16).hex()
            self.cache.put("images", probe_key, True)
            exit_stack.callback(self.cache.remove, "images", probe_key)
            probe_path = self.cache.get_entry_path("images", probe_key)
            self._requirements.path_labels[probe_path] = f"the cache {self.cache.root}"
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _close_client(self) -> None:
        with suppress(OSError):  # The scheduler may be unreachable.
            self._client.close(timeout=CONNECT_TIMEOUT_SECONDS)

    def _create_connection_error(self) -> ConnectionError:
        return ConnectionError(f"the connection to the Dask scheduler at {self.address} was lost. {RESUME_HINT}")

    def require_paths(self, paths: Sequence[str]) -> None:
        """Wait for a worker, and check that every worker can read `paths` and the cache.

        Raises
        ------
        InputError
            If no worker connects in time, or a worker does not meet the `WorkerRequirements`.
        ConnectionError
            If the connection to the scheduler is lost.
        """
        self._requirements.path_labels.update({path: path for path in paths})
        find_violations = partial(WorkerRequirements.find_violations, self._requirements)
        try:
            self._client.wait_for_workers(1, timeout=FIRST_WORKER_TIMEOUT_SECONDS)
            responses = self._client.run(find_violations, on_error="return")
        except TimeoutError as error:
            raise InputError(
                f"the Dask scheduler at {self.address} got no worker in {FIRST_WORKER_TIMEOUT_SECONDS} s"
            ) from error
        except (OSError, RuntimeError, AttributeError) as error:  # A closed client raises any of these.
            raise self._create_connection_error() from error
        violations_by_worker = {}
        for worker, response in responses.items():
            if isinstance(response, ImportError):
                raise InputError(f"a Dask worker cannot import dermbof ({response}). Install it there too.")
            if response and isinstance(response, list):
                violations_by_worker[worker] = response
        if violations_by_worker:
            raise _create_requirements_error(violations_by_worker)

    def map(self, function: Callable[[T], R], tasks: Sequence[T], stage: str) -> Generator[R, None, None]:
        """Yield `function(task)` for each task, in order. `stage` names the tasks in error messages.

        Only a few tasks per worker thread are submitted ahead, so that results do not accumulate in memory.
        """
        unsubmitted = deque(tasks)
        submitted: deque[tuple[Future[R], T]] = deque()
        unfinished: set[Future[R]] = set()
        try:
            while unsubmitted or submitted:
                thread_count = self._poll_thread_count()
                while (
                    unsubmitted
                    and len(unfinished) < MAX_UNFINISHED_TASKS_PER_THREAD * thread_count
                    and len(submitted) < MAX_BUFFERED_TASKS_PER_THREAD * thread_count
                ):
                    task = unsubmitted.popleft()
                    future = self._submit_task(function, task)
                    submitted.append((future, task))
                    unfinished.add(future)
                if submitted[0][0].done():
                    unfinished = {future for future in unfinished if not future.done()}
                    yield self._get_result(*submitted.popleft(), stage)
                    continue
                finished, unfinished = wait(unfinished, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED)
                for future, task in submitted:
                    # Raise an error at once, since the tasks before it may never finish.
                    if future in finished and (future.cancelled() or future.exception()):
                        self._get_result(future, task, stage)
        finally:
            for future, _ in submitted:
                future.cancel()

    def _poll_thread_count(self) -> int:
        """Return the workers' total thread count, at least 1. The scheduler is queried once per `POLL_SECONDS`."""
        now = time.monotonic()
        if now - self._last_poll_time > POLL_SECONDS:
            if self._client.status != "running":
                raise self._create_connection_error()
            try:
                threads_by_worker = self._client.sync(
                    self._client.scheduler.ncores, callback_timeout=6 * CONNECT_TIMEOUT_SECONDS
                )
            except (OSError, RuntimeError, AttributeError) as error:
                raise self._create_connection_error() from error
            had_workers = self._thread_count > 0
            self._thread_count = sum(threads_by_worker.values())
            self._last_poll_time = now
            if self._thread_count or had_workers or not self._last_worker_time:
                self._last_worker_time = now
            if now - self._last_worker_time > NEXT_WORKER_TIMEOUT_SECONDS:
                raise ConnectionError(
                    f"the Dask scheduler at {self.address} lost all its workers, and got no other in "
                    f"{NEXT_WORKER_TIMEOUT_SECONDS} s. A task may have crashed them, or needed too much memory. "
                    f"{RESUME_HINT}"
                )
        return max(self._thread_count, 1)

    def _submit_task(self, function: Callable[[T], R], task: T) -> Future[R]:
        # With its arguments bound, a task depends on no data held by a worker, so it survives a worker's loss.
        try:
            return self._executor.submit(partial(_run_on_worker, self._requirements, function, task))
        except Exception:  # In some versions, a closed client raises a bare Exception.
            if self._client.status == "running":
                raise
            raise self._create_connection_error() from None

    def _get_result(self, future: Future[R], task: object, stage: str) -> R:
        """Return the result of a finished future, translating Dask's errors."""
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            raise ChildProcessError(
                f"{_describe_task(stage, task)} killed a Dask worker {error.allowed_failures + 1} times. It may crash, "
                f"or need more memory than a worker has; see the workers' logs. {RESUME_HINT}"
            ) from error
        except CancelledError as error:
            raise self._create_connection_error() from error
        except ImportError as error:
            raise InputError(f"a Dask worker lacks a package ({error}). Install it there too.") from error
