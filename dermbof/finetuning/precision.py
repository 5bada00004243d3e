"""Mixed precision, where the hardware has it."""

from functools import cache
from typing import Any

import torch

from dermbof.networks.devices import has_cpu_bfloat16


@cache
def select_compute_dtype(device: str) -> torch.dtype:
    """Return the fastest floating-point type in which networks can be trained on `device`."""
    if device == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device == "cpu" and has_cpu_bfloat16() else torch.float32


def autocast(device: str, dtype: torch.dtype) -> Any:
    """Return a context in which matrix products and convolutions on `device` use `dtype`."""
    # A CUDA graph cannot be captured with autocast's cache of converted weights.
    return torch.autocast(device, dtype, enabled=dtype != torch.float32, cache_enabled=False)
