"""Objects made of arrays, plain values and one another, and how they are saved and loaded."""

import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal, dataclass_transform

import numpy as np
from scipy import sparse

from algorithms.arrays import Array
from algorithms.errors import DamagedModelError

CLASSES: dict[str, type["Stored"]] = {}
"""Every stored class that has been imported, by its tag."""

# A longer list of strings is saved as bytes and offsets, which keeps the JSON small.
_MAX_INLINE_STRINGS = 64


def learned(*, key: str | None = None, init: Literal[False] = False) -> Any:
    """Declare an attribute that `fit` sets. Its name ends in an underscore.

    `key` is its name in a model file, if that differs from its Python name.
    """
    return field(init=init, repr=False, metadata={"key": key})


def stored_as(key: str, *, default: Any = MISSING) -> Any:
    """Declare a constructor argument whose name in a model file is `key`."""
    return field(default=default, metadata={"key": key})


def default_tag(class_name: str) -> str:
    """The tag of a class that declares none: `MLPClassifier` gives `mlp_classifier`."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", class_name)).lower()


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(learned, stored_as))
class Stored:
    """A keyword-only dataclass whose fields are all that is saved.

    A model file names a class by its tag and a field by its key, so Python names can change
    without changing the format: `class Forest(Stored, tag="forest", version=2)`. Raise the
    version when a released class's fields change their meaning.

    Derive anything else with `functools.cached_property`. Loaded arrays are read-only.
    """

    stored_tag: ClassVar[str]
    stored_version: ClassVar[int]

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, tag: str | None = None, version: int = 1) -> None:
        dataclass(cls, kw_only=True, eq=False)
        cls.stored_tag, cls.stored_version = tag or default_tag(cls.__name__), version
        # A module may be run twice, as in a notebook, and then defines the same class again.
        other = CLASSES.get(cls.stored_tag, cls)
        if (other.__module__, other.__name__) != (cls.__module__, cls.__name__):
            raise TypeError(f"{other.__name__} and {cls.__name__} share the tag {cls.stored_tag}.")
        CLASSES[cls.stored_tag] = cls

    def verify(self) -> None:
        """Raise `DamagedModelError` if loaded arrays could lead a kernel out of bounds.

        This is not called for an object that was saved before it was fitted.
        """


@dataclass
class Record:
    """A stored object as a file describes it: its class's tag and version, and values by key."""

    tag: str
    version: int
    fields: dict[str, Any]


def stored_keys(cls: type[Stored]) -> dict[str, str]:
    """Map the key of each of a class's fields to the field's Python name."""
    keys = {item.metadata.get("key") or item.name: item.name for item in fields(cls)}
    if len(keys) < len(fields(cls)):
        raise TypeError(f"Two fields of {cls.__name__} share a key.")
    return keys


def read_only(array: Array) -> Array:
    """Return a read-only view, so that a kernel compiled for a loaded model's arrays takes it."""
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
            case list() if len(value) > _MAX_INLINE_STRINGS and set(map(type, value)) == {str}:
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
                return visit(_record_of(value))
            case Record():
                saved = {key: visit(item) for key, item in value.fields.items()}
                return {"tag": value.tag, "version": value.version, "fields": saved}
        raise TypeError(f"A {type(value).__name__} cannot be stored.")

    return visit(value), arrays


def restore(tree: Any, arrays: Mapping[str, Array]) -> Any:
    """Undo `flatten`. Only `Stored` classes that are already imported can be built."""
    return decode(tree, arrays, _instance_of)


def decode(tree: Any, arrays: Mapping[str, Array], build: Callable[[Record], Any]) -> Any:
    """Turn a JSON tree back into values, calling `build` for each stored object, inner first."""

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
            case {"tag": tag, "version": version, "fields": saved}:
                return build(Record(tag, version, {key: visit(saved[key]) for key in saved}))
            case dict():
                raise DamagedModelError("It holds a value of an unknown kind.")
        return node

    return visit(tree)


def _record_of(stored: Stored) -> Record:
    cls, state = type(stored), vars(stored)
    saved = {key: state[name] for key, name in stored_keys(cls).items() if name in state}
    if absent := _absent_keys(cls, saved):
        raise TypeError(f"A {cls.__name__} cannot be stored: its fit did not set {absent[0]!r}.")
    return Record(cls.stored_tag, cls.stored_version, saved)


def _instance_of(record: Record) -> Stored:
    tag, saved = record.tag, record.fields
    if (cls := CLASSES.get(tag)) is None:
        raise DamagedModelError(f"It holds a {tag!r}, which this release lacks.")
    if record.version != cls.stored_version:
        raise DamagedModelError(
            f"Its {tag!r} has version {record.version}, but this release reads version "
            f"{cls.stored_version}."
        )
    keys = stored_keys(cls)
    if unknown := saved.keys() - keys.keys():
        raise DamagedModelError(f"Its {tag!r} has the unknown field {min(unknown)!r}.")
    if absent := _absent_keys(cls, saved):
        raise DamagedModelError(f"Its {tag!r} lacks the field {absent[0]!r}.")
    stored = object.__new__(cls)
    # The class's own strings are interned. The file's would slow every look-up of an attribute.
    for key, name in keys.items():
        if key in saved:
            setattr(stored, name, saved[key])
    if len(saved) == len(keys):
        stored.verify()
    return stored


def _absent_keys(cls: type[Stored], saved: Mapping[str, Any]) -> list[str]:
    """List the keys that `saved` lacks. An unfitted object may lack all of its learned fields."""
    keys = stored_keys(cls)
    absent = [key for key in keys if key not in saved]
    learned_keys = [key for key, name in keys.items() if not cls.__dataclass_fields__[name].init]
    return [] if absent == learned_keys else absent
