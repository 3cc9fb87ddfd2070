"""The decorator that turns a loop into machine code, and keeps that code between runs."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
from numba.extending import register_jitable
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets sums vectorise but, unlike full `fastmath`, keeps tests for NaN and infinity.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_IMPORT = re.compile(r"^from (algorithms[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_ROOT = Path(__file__).parent.parent


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, reorder: bool = ..., inline: bool = ...) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, reorder: bool = False, inline: bool = False) -> Any:
    """Compile a serial function that releases the GIL; `algorithms.parallel` spreads it.

    `reorder` allows floating-point sums in any fixed order. `inline` is for small helpers,
    which must not allocate or return an array, and are compiled only into the kernels calling them.
    """
    if function is None:
        return partial(kernel, reorder=reorder, inline=inline)
    options = {
        "error_model": "numpy",
        "fastmath": _REORDER if reorder else False,
        "no_cfunc_wrapper": True,
    }
    if inline:
        # With `_nrt`, a helper counts references to its array arguments, atomically, every call.
        return register_jitable(forceinline=True, _nrt=False, **options)(function)
    # Numba reads its cache folder while decorating, so the setting is changed for just that long.
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _cache_folder(function.__module__)
    try:
        return numba.njit(function, nogil=True, cache=True, **options)
    finally:
        numba.config.CACHE_DIR = usual


@cache
def _cache_folder(module: str) -> str:
    """A folder keyed by all the source a module imports: Numba misses edits to other files."""
    reached, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            for origin, names in _IMPORT.findall(_source(name)):
                waiting += [origin, *(f"{origin}.{part}" for part in re.findall(r"\w+", names))]
    digest = hashlib.sha256("".join(map(_source, sorted(reached))).encode()).hexdigest()
    root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("fitserve") / "kernels"
    return str(Path(root, f"{module}-{digest[:16]}"))


@cache
def _source(module: str) -> str:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
