"""The code that runs in a loky worker process: its initializer, and the wrapper around each task."""

import gc
import signal
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")
PARENT_POLL_SECONDS = 0.2


class RecordedWarning(NamedTuple):
    """The arguments of `warnings.warn_explicit` that re-emit a worker's warning in the parent process."""

    message: str
    category: type[Warning]
    filename: str
    lineno: int


_recorded_warnings: list[RecordedWarning] = []


def _record_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
    _recorded_warnings.append(RecordedWarning(str(message), category, filename, lineno))


def _exit_with_parent(parent_pid: int) -> None:
    """Kill this process once its parent has died. After SIGKILL, the parent cannot stop its workers itself."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(PARENT_POLL_SECONDS)
    psutil.Process().kill()


def initialize_worker(parent_pid: int, caller_initializer: Callable[[], object] | None) -> None:
    """Prepare a new worker process.

    Parameters
    ----------
    parent_pid : int
        The process that this worker must not outlive.
    caller_initializer : callable or None
        The initializer from the caller's `joblib.parallel_config`, with its arguments bound.
    """
    # A terminal sends Ctrl-C to the whole process group. The parent reports it, and kills the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    gc.set_threshold(100_000)  # Imports create many long-lived objects, which each collection would traverse.

    from PIL import Image

    from dermbof.core.thread_limits import apply_thread_limits

    warnings.showwarning = _record_warning  # type: ignore[assignment]
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    apply_thread_limits(ExitStack())
    if caller_initializer:
        caller_initializer()


def run_in_worker(function: Callable[[T], R], task: T) -> tuple[R, list[RecordedWarning]]:
    """Return `function(task)`, and the warnings that this worker has issued since its previous task."""
    result = function(task)
    recorded_warnings = list(dict.fromkeys(_recorded_warnings))
    _recorded_warnings.clear()
    return result, recorded_warnings
