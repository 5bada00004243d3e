"""Messages of solvers that stopped at their iteration limit, routed to the task that ran the solver.

`warnings.catch_warnings` is process-wide, so it cannot attribute a warning to one of several concurrent folds. The
handler here is a context variable, which is local to a thread.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
_handler: ContextVar[Callable[[str], object]] = ContextVar("convergence_handler", default=warnings.warn)
_estimator_name: ContextVar[str | None] = ContextVar("estimator_name", default=None)


def report_nonconvergence(message: str) -> None:
    """Pass `message` to the current thread's handler, which by default is `warnings.warn`."""
    _handler.get()(message)


@contextmanager
def _set_context_variable(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def handle_nonconvergence(handler: Callable[[str], object]) -> Iterator[None]:
    """Call `handler` with each message that the current thread reports within the block."""
    with _set_context_variable(_handler, handler):
        yield


@contextmanager
def watch_estimator(name: str) -> Iterator[None]:
    """Report scikit-learn's `ConvergenceWarning` within the block as non-convergence of the estimator `name`."""
    with _set_context_variable(_estimator_name, name):
        yield


def collect_nonconvergence(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> tuple[R, list[str]]:
    """Call `function`, and return its result with the distinct messages that it reported."""
    messages: list[str] = []
    with handle_nonconvergence(messages.append):
        return function(*args, **kwargs), list(dict.fromkeys(messages))


class _WarningHook:
    """A `warnings.showwarning` that sends a `ConvergenceWarning` within `watch_estimator` to the current handler."""

    def __init__(self, previous_hook: Callable[..., None]) -> None:
        self.previous_hook = previous_hook

    def __call__(self, message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        name = _estimator_name.get()
        if name is None or category.__name__ != "ConvergenceWarning":
            self.previous_hook(message, category, *args, **kwargs)
            return
        with _set_context_variable(_estimator_name, None):
            report_nonconvergence(f"{name} did not converge: {str(message).strip().splitlines()[0].rstrip(':.')}.")


def install_warning_hook(exit_stack: ExitStack) -> None:
    """Make `watch_estimator` effective until `exit_stack` closes. Call it before worker threads start."""
    if not isinstance(warnings.showwarning, _WarningHook):
        exit_stack.enter_context(warnings.catch_warnings())
        # By default, a warning is shown once per source line, so only the first fold would record it. The filter
        # matches the text, since importing the category from scikit-learn takes as long as a small run.
        warnings.filterwarnings("always", "(?s).*(converge|iter)", UserWarning)
        warnings.showwarning = _WarningHook(warnings.showwarning)
