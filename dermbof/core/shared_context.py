"""A reference-counted context manager for process-wide settings."""

import threading
from collections.abc import Callable
from contextlib import ExitStack


class SharedContext:
    """Apply process-wide settings when the first of several concurrent blocks starts, and restore them after the last.

    Parameters
    ----------
    apply_settings : callable
        Changes the settings, and registers on the `ExitStack` that it receives how to restore them.
    """

    def __init__(self, apply_settings: Callable[[ExitStack], None]) -> None:
        self._apply_settings = apply_settings
        self._lock = threading.RLock()
        self._restore_stack = ExitStack()
        self._active_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._active_count == 0:
                with ExitStack() as restore_stack:
                    self._apply_settings(restore_stack)
                    self._restore_stack = restore_stack.pop_all()
            self._active_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_count -= 1
            if self._active_count == 0:
                self._restore_stack.close()
