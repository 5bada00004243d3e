"""The decorator that compiles hot loops with Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused so that loops vectorise. Infinities, NaN and division stay exact.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}


class _RuntimeOnlyCache(FunctionCache):
    """A Numba cache that loads machine code without importing the compiler's implementations.

    `FunctionCache` imports them first, which measurably slows a short run, although only the runtime is needed. On a
    cache miss, the compiler still loads them itself.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def jit_compile(function: F) -> F:
    """Compile `function` to serial machine code that releases the GIL, and cache that code on disk.

    Numba invalidates its cache only when the function's source file changes, so a compiled function must not call one
    from another file.
    """
    compiled = numba.njit(nogil=True, fastmath=_FASTMATH_FLAGS, error_model="numpy")(function)
    # If neither the package directory nor the user's cache directory is writable, every run compiles.
    with suppress(RuntimeError):
        compiled._cache = _RuntimeOnlyCache(function)
    return cast(F, compiled)
