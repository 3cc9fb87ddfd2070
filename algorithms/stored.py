"""Objects made of arrays, plain values and one another, which one routine saves and loads."""

from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal, dataclass_transform

import numpy as np
from scipy import sparse

from algorithms.arrays import Array
from algorithms.errors import DamagedModelError

_CLASSES: dict[str, type["Stored"]] = {}


def learned(*, init: Literal[False] = False) -> Any:
    """Declare an attribute that `fit` sets. Its name ends in an underscore."""
    return field(init=init, repr=False)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(learned,))
class Stored:
    """A keyword-only dataclass whose fields are all that is saved.

    Derive anything else with `functools.cached_property`. A saved object names its class, so
    class names are unique and part of the model format. Loaded arrays are read-only.
    """

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)
        if _CLASSES.setdefault(cls.__name__, cls).__module__ != cls.__module__:
            raise TypeError(f"Two stored classes are named {cls.__name__}.")

    def verify(self) -> None:
        """Raise `DamagedModelError` if loaded arrays could lead a kernel out of bounds.

        An object that was saved before its fit has none, and is not asked.
        """


def read_only(array: Array) -> Array:
    """A view that is like a loaded model's array, so that one compiled kernel serves both."""
    view = array.view()
    view.flags.writeable = False
    return view


def flatten(value: Any) -> tuple[Any, dict[str, Array]]:
    """Split `value` into a JSON tree and the numeric arrays that the tree refers to."""
    arrays: dict[str, Array] = {}

    def visit(value: Any) -> Any:
        match value:
            case np.generic():
                return visit(value.item())
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray() if value.dtype.kind in "biuf":
                arrays[name := str(len(arrays))] = np.asarray(value, order="C")
                return {"array": name}
            case np.ndarray():
                return {"labels": visit(value.tolist()), "dtype": value.dtype.str}
            case list() if len(value) > 64 and all(type(item) is str for item in value):
                text = np.frombuffer("".join(value).encode(errors="surrogatepass"), np.uint8)
                return {"text": visit(text), "ends": visit(np.cumsum(list(map(len, value))))}
            case list():
                return [visit(item) for item in value]
            case tuple():
                return {"tuple": visit(list(value))}
            case dict():
                return {"keys": visit(list(value)), "values": visit(list(value.values()))}
            case sparse.csr_array():
                parts = (value.data, value.indices, value.indptr)
                return {"csr": visit(parts), "shape": visit(value.shape)}
            case Stored():
                names = [item.name for item in fields(value) if item.name in vars(value)]
                state = {name: visit(vars(value)[name]) for name in names}
                return {"class": type(value).__name__, "state": state}
        raise TypeError(f"A {type(value).__name__} cannot be stored.")

    return visit(value), arrays


def restore(tree: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `flatten`. It builds only `Stored` classes that are already imported."""

    def visit(node: Any) -> Any:
        match node:
            case list():
                return [visit(item) for item in node]
            case {"array": name}:
                return arrays[name]
            case {"labels": labels, "dtype": dtype}:
                return np.array(visit(labels), dtype=dtype)
            case {"text": text, "ends": ends}:
                text, ends = visit(text).tobytes().decode(errors="surrogatepass"), visit(ends)
                return [text[a:b] for a, b in pairwise([0, *ends.tolist()])]
            case {"tuple": items}:
                return tuple(visit(items))
            case {"keys": keys, "values": values}:
                return dict(zip(visit(keys), visit(values), strict=True))
            case {"csr": parts, "shape": shape}:
                return sparse.csr_array(visit(parts), shape=visit(shape))
            case {"class": name, "state": state}:
                if name not in _CLASSES:
                    raise DamagedModelError(f"It holds a {name}, which this release lacks.")
                stored = object.__new__(_CLASSES[name])
                # By the class's own strings: the file's would slow every look-up of an attribute.
                for item in fields(stored):
                    if item.name in state:
                        setattr(stored, item.name, visit(state[item.name]))
                learns = {item.name for item in fields(stored) if not item.init}
                if not learns or learns & state.keys():
                    stored.verify()
                return stored
        return node

    return visit(tree)
