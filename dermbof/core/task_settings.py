"""The options of a command that code deep inside a task needs. The executor applies them in every thread and worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

DEVICE_NAMES = ("auto", "cpu", "cuda", "mps")
"""The values of --device."""


class TaskSettings(NamedTuple):
    """How a task may use the machine.

    Attributes
    ----------
    device : str
        The value of `--device`.
    thread_count : int
        The number of threads on which one network may be trained.
    quiet : bool
        Whether to hide progress bars.
    """

    device: str = "auto"
    thread_count: int = 1
    quiet: bool = True


_settings: ContextVar[TaskSettings | None] = ContextVar("task_settings", default=None)


def get_task_settings() -> TaskSettings:
    """Return the settings of the current thread, or the defaults outside an executor."""
    return _settings.get() or TaskSettings()


@contextmanager
def apply_task_settings(settings: TaskSettings) -> Iterator[None]:
    """Make `settings` those of the current thread within the block."""
    token = _settings.set(settings)
    try:
        yield
    finally:
        _settings.reset(token)
