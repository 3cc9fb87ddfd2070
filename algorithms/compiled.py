"""The decorator that compiles a loop to machine code with Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

import numba
from numba.extending import register_jitable

from algorithms.kernel_cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# These flags let sums vectorise but, unlike full `fastmath`, keep tests for NaN and infinity.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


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
    folder = cache_folder(function.__module__)
    # Numba reads its cache folder while decorating, so the setting is changed for just that long.
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
    try:
        return numba.njit(function, nogil=True, cache=folder is not None, **options)
    finally:
        numba.config.CACHE_DIR = usual
