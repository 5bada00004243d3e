"""The choice of the device on which networks run."""

import platform
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from dermbof.core.errors import InputError
from dermbof.core.task_settings import get_task_settings

OUT_OF_MEMORY_PATTERN = re.compile("out of memory|Invalid buffer size|CUBLAS_STATUS_ALLOC_FAILED")
_gpu_lock = threading.RLock()


def _is_available(device: str) -> bool:
    import torch

    return bool(getattr(torch, device).is_available())


def _list_possible_gpus() -> list[str]:
    """Return the GPU types that this machine may have, without importing PyTorch, which takes seconds."""
    if sys.platform == "darwin":
        return ["mps"] if platform.machine() == "arm64" else []
    return ["cuda"] if shutil.which("nvidia-smi") else []


def select_device() -> str:
    """Return "cpu", "cuda" or "mps": the device that `--device` names, or for "auto" a GPU if there is one.

    Raises
    ------
    InputError
        If the named device is unavailable.
    """
    device = get_task_settings().device
    if device == "auto":
        return next(filter(_is_available, _list_possible_gpus()), "cpu")
    if device != "cpu" and not _is_available(device):
        raise InputError(f"--device is {device}, but PyTorch finds no such device. Use --device cpu or auto.")
    return device


@cache
def has_cpu_bfloat16() -> bool:
    """Return whether the processor has AVX-512's bfloat16 instructions."""
    from llvmlite.binding import get_host_cpu_features

    return platform.machine() in ("x86_64", "AMD64") and bool(get_host_cpu_features().get("avx512bf16"))


@contextmanager
def report_out_of_memory(hint: str) -> Iterator[None]:
    """Within the block, convert a GPU's out-of-memory error to an `InputError` that ends with the sentence `hint`."""
    import torch

    try:
        yield
    except RuntimeError as error:
        # MPS, and CUDA outside PyTorch's allocator, raise no specific exception type.
        if not isinstance(error, torch.OutOfMemoryError) and not OUT_OF_MEMORY_PATTERN.search(str(error)):
            raise
        raise InputError(f"the GPU ran out of memory. {hint}") from error


@contextmanager
def acquire_device(device: str, out_of_memory_hint: str) -> Iterator[None]:
    """Give one thread at a time the GPU: MPS is not thread-safe, and GPU memory must not grow with `--jobs`."""
    if device == "cpu":
        yield
        return
    with _gpu_lock, report_out_of_memory(out_of_memory_hint):
        yield
