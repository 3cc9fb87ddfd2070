"""The decorator that compiles a loop to machine code with Numba."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, overload

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from algorithms.kernel_cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# These flags let sums vectorise but, unlike full `fastmath`, keep tests for NaN and infinity.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


class _BestEffortCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, except that a kernel still runs when a full disk keeps it from being saved."""

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, reorder: bool = ..., inline: bool = ...) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, reorder: bool = False, inline: bool = False) -> Any:
    """Compile a serial function that releases the GIL, so that `parallel_map` can run many.

    `reorder` lets the compiler add floating-point numbers in any fixed order. `inline` is for a
    small helper that is compiled only into the kernels that call it. Such a helper must not
    allocate or return an array.
    """
    if function is None:
        return partial(kernel, reorder=reorder, inline=inline)
    options = {
        "error_model": "numpy",
        "fastmath": _REORDER if reorder else False,
        "no_cfunc_wrapper": True,
    }
    if inline:
        # With `_nrt`, every call would atomically count references to the array arguments.
        return register_jitable(forceinline=True, _nrt=False, **options)(function)
    compiled = numba.njit(function, nogil=True, **options)
    if folder := cache_folder(function.__module__):
        # A cache reads Numba's setting when it is made, so that is changed for just this long.
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled._cache = _BestEffortCache(function)
        finally:
            numba.config.CACHE_DIR = usual
    return compiled
