"""An audit hook (PEP 578) that reports which files plug-in code reads and writes."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from typing import Any, Protocol
from weakref import WeakSet

from dermbof.plugins.fingerprint import is_library_file

_LISTING_EVENTS = ("os.listdir", "os.scandir")
_EVENTS = frozenset(("open", "os.rename", *_LISTING_EVENTS))
_OUTPUT_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL
_VIRTUAL_DIRECTORIES = ("/dev/", "/proc/", "/sys/")


class FileListener(Protocol):
    """Receives the path of each file that plug-in code reads (input) or writes (output)."""

    def add_input(self, path: str) -> None: ...

    def add_output(self, path: str) -> None: ...


class _ThreadState(threading.local):
    is_in_plugin = False
    is_in_hook = False
    exclusive_listener: FileListener | None = None


_thread_state = _ThreadState()
_lock = threading.RLock()
_listeners: WeakSet[FileListener] = WeakSet()
_active_call_count = 0
_is_hook_installed = False


def add_listener(listener: FileListener) -> None:
    """Report the file access of every plug-in call to `listener`, until `listener` is garbage-collected.

    A listener also receives the events of other plug-ins, because they may fill a memoization cache that the listener's
    plug-in reads.
    """
    _install_hook()
    with _lock:
        _listeners.add(listener)


def _install_hook() -> None:
    global _is_hook_installed
    with _lock:
        if not _is_hook_installed:
            sys.addaudithook(_handle_event)
            _is_hook_installed = True


@contextmanager
def audit_file_access() -> Iterator[None]:
    """Report file access within the block to the listeners.

    This covers the current thread, and any other thread without a dermbof frame on its stack, such as one that the
    plug-in started.
    """
    global _active_call_count
    was_in_plugin, _thread_state.is_in_plugin = _thread_state.is_in_plugin, True
    with _lock:
        _active_call_count += 1
    try:
        yield
    finally:
        _thread_state.is_in_plugin = was_in_plugin
        with _lock:
            _active_call_count -= 1


@contextmanager
def redirect_file_events(listener: FileListener) -> Iterator[None]:
    """Report the current thread's file access within the block to `listener`, and to no other listener."""
    _install_hook()
    previous_listener, _thread_state.exclusive_listener = _thread_state.exclusive_listener, listener
    try:
        with audit_file_access():
            yield
    finally:
        _thread_state.exclusive_listener = previous_listener


def _has_frame_of(package: str) -> bool:
    """Return whether the stack of the audited operation has a frame of `package`."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_globals is not globals())
    return any(str(frame.f_globals.get("__name__")).partition(".")[0] == package for frame in frames)


def _resolve_input(path: str) -> str | None:
    """Return the file on which a read of `path` depends, or None if the read need not be tracked.

    Bytecode resolves to its source file. Library code, Numba's cache and virtual files are not tracked.
    """
    if path.startswith(_VIRTUAL_DIRECTORIES):
        return None
    if os.path.basename(os.path.dirname(path)) == "__pycache__":
        if not path.endswith(".pyc"):  # Numba's cache of compiled functions.
            return None
        path = source_from_cache(path)
    # Libraries are tracked by version instead.
    return None if path.endswith(".py") and is_library_file(path) else path


def _report_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _thread_state.is_in_plugin and _has_frame_of("dermbof"):
        return
    if event in _LISTING_EVENTS and _has_frame_of("importlib"):  # A search of sys.path.
        return
    target = arguments[1] if event == "os.rename" else arguments[0]
    if isinstance(target, int):  # A file descriptor, which was reported when it was opened.
        return
    path = os.fsdecode(target or os.curdir)
    with _lock:
        listeners = [_thread_state.exclusive_listener] if _thread_state.exclusive_listener else list(_listeners)
    if event == "os.rename" or (event == "open" and arguments[2] & _OUTPUT_FLAGS):
        for listener in listeners:
            listener.add_output(path)
    elif source := _resolve_input(path):
        for listener in listeners:
            listener.add_input(source)


def _handle_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active_call_count or event not in _EVENTS or _thread_state.is_in_hook:
        return
    _thread_state.is_in_hook = True  # Listeners open files themselves, to hash them.
    try:
        with suppress(TypeError, ValueError):  # The audited operation itself raises for an invalid path.
            _report_event(event, arguments)
    finally:
        _thread_state.is_in_hook = False
