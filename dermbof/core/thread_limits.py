"""Process-wide settings of native libraries while dermbof runs. A Python caller's settings are restored afterwards."""

import os
import sys
import threading
import warnings
from contextlib import ExitStack

import cv2
from PIL import Image
from threadpoolctl import threadpool_limits

from dermbof.core import THREAD_LIMIT_VARIABLES
from dermbof.core.convergence import install_warning_hook
from dermbof.core.shared_context import SharedContext

_torch_lock = threading.Lock()
_original_torch_thread_count: int | None = None


def register_torch_threads() -> None:
    """Save PyTorch's thread count for later restoration. Call this after `import torch`, before setting the count."""
    global _original_torch_thread_count
    with _torch_lock:
        if _original_torch_thread_count is None and (torch := sys.modules.get("torch")):
            _original_torch_thread_count = torch.get_num_threads()


def _restore_torch_threads() -> None:
    if _original_torch_thread_count is not None:
        sys.modules["torch"].set_num_threads(_original_torch_thread_count)


def apply_thread_limits(restore_stack: ExitStack) -> None:
    """Limit BLAS, OpenMP and OpenCV to one thread each, since tasks are the only level of parallelism.

    It also silences the decoders' diagnostics, which dermbof reports itself, and installs the hook for solver warnings.
    Closing `restore_stack` restores the previous settings.
    """
    # The summation order of a multithreaded BLAS depends on its thread count. SciPy bundles its own BLAS, which must be
    # loaded before it can be limited.
    if any(os.environ.get(name) != "1" for name in THREAD_LIMIT_VARIABLES):
        import scipy.linalg  # noqa: F401

    restore_stack.enter_context(threadpool_limits(1))
    restore_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(0)
    restore_stack.callback(cv2.utils.logging.setLogLevel, cv2.utils.logging.getLogLevel())
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    install_warning_hook(restore_stack)


def _apply_caller_settings(restore_stack: ExitStack) -> None:
    """Apply the settings for a run in the caller's process, and register their restoration on `restore_stack`."""
    global _original_torch_thread_count
    _original_torch_thread_count = None
    register_torch_threads()
    restore_stack.callback(_restore_torch_threads)
    apply_thread_limits(restore_stack)
    restore_stack.enter_context(warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning))


_shared_settings = SharedContext(_apply_caller_settings)


def limit_native_threads() -> SharedContext:
    """Return a context manager for `apply_thread_limits` that concurrent runs in one process can share."""
    return _shared_settings
