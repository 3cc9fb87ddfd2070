"""The mathematics of fitserve: arrays in, arrays out.

Every class in `algorithms.catalogue` can be imported from here, as in
`from algorithms import RandomForestClassifier`. Its module is loaded only then.
"""

from importlib import import_module
from typing import Any


def _modules() -> dict[str, str]:
    """Map the name of each class in the catalogue to its module."""
    from algorithms.catalogue import CATALOGUE

    return {name: module for tasks in CATALOGUE.values() for module, name in tasks.values()}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return sorted(_modules())
    # Python also asks here for a submodule that is not loaded yet, such as the catalogue's own.
    if name[:1].isupper() and (module := _modules().get(name)):
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'algorithms' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_modules()})
