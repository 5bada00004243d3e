"""Output on stderr: progress bars, and above them the messages of the `dermbof` logger."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from dermbof.core.messages import Message, logger
from dermbof.core.shared_context import SharedContext

_is_quiet = ContextVar("is_quiet", default=False)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = Message(record.getMessage(), record.levelno)
        if message.is_warning or not _is_quiet.get():
            tqdm.write(str(message), sys.stderr)


def _install_handler(restore_stack: ExitStack) -> None:
    if logger.level == logging.NOTSET:
        restore_stack.callback(logger.setLevel, logging.NOTSET)
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        handler = _StderrHandler()
        logger.addHandler(handler)
        restore_stack.callback(logger.removeHandler, handler)
        # A handler on the root logger would print each message a second time.
        restore_stack.callback(setattr, logger, "propagate", logger.propagate)
        logger.propagate = False


_stderr_handler = SharedContext(_install_handler)


@contextmanager
def log_to_stderr(quiet: bool = False) -> Iterator[None]:
    """Print the messages of the `dermbof` logger within the block, unless the caller gave that logger a handler.

    Parameters
    ----------
    quiet : bool
        Print only warnings. It applies to the current thread, so concurrent calls can differ.
    """
    token = _is_quiet.set(quiet)
    try:
        with _stderr_handler:
            yield
    finally:
        _is_quiet.reset(token)


def create_progress_bar(description: str, total: int, quiet: bool, initial: int = 0) -> tqdm:
    """Create a bar that is cleared when done on a terminal, and is updated rarely and kept in a log file."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        total=total,
        initial=initial,
        desc=description,
        disable=quiet,
        leave=not is_terminal,
        mininterval=0.1 if is_terminal else 10,
        smoothing=0,
    )
