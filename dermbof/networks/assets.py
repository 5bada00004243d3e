"""A disk cache for values that are derived from a checkpoint, so that later runs need not import PyTorch."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from dermbof.core.hashing import hash_values
from dermbof.core.versions import DEEP_LEARNING_LIBRARIES, get_installed_versions
from dermbof.io.atomic import write_bytes_atomic
from dermbof.io.serialization import deserialize_value, serialize_value


@cache
def get_deep_learning_versions() -> dict[str, str]:
    """Return the versions of the installed deep-learning libraries, without importing them."""
    return get_installed_versions(DEEP_LEARNING_LIBRARIES)


def load_or_compute(key: object, suffix: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the result of `compute`, cached beside the hub's downloads. It must contain no user image data.

    Parameters
    ----------
    key
        Plain values that determine the result, together with the libraries' versions.
    suffix
        The extension of the cache file.
    compute
        Called on a cache miss.
    """
    from huggingface_hub.constants import HF_ASSETS_CACHE

    path = Path(HF_ASSETS_CACHE, "dermbof", f"{hash_values(key, get_deep_learning_versions())}.{suffix}")
    with suppress(OSError, ValueError):
        return dict(deserialize_value(path.read_bytes()))
    result = compute()
    with suppress(OSError):  # If the directory is not writable, each run computes it.
        write_bytes_atomic(path, serialize_value(result))
    return result
