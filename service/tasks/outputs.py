"""A model's outputs as flat, named columns, for tables and for tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import polars as pl

from service.tasks.model import Model, Outputs

_LABELS = ("classes", "actions", "states")
_NESTED = frozenset({list, dict, np.ndarray})


def as_frame(model: Model, outputs: Outputs) -> pl.DataFrame:
    """One column an output, named in the singular; one for each class or key where it has them."""
    return pl.DataFrame(
        pl.Series(name, values, strict=False, nan_to_null=True)
        for output, entries in outputs.items()
        if output not in model.shared_outputs
        for name, values in flat_columns(_singular(output), entries, outputs)
    )


def flat_columns(name: str, entries: Any, outputs: Outputs) -> Iterator[tuple[str, Any]]:
    """The columns of one output. What is nested more deeply than one level becomes JSON text."""
    if isinstance(entries, np.ndarray) and entries.ndim == 2:
        labels = next(filter(None, map(outputs.get, _LABELS)), range(entries.shape[1]))
        for label, values in zip(labels, entries.T, strict=True):
            yield f"{name}_{label}", values
    elif isinstance(entries, np.ndarray):
        yield name, entries
    elif all(_is_flat_row(entry) and entry.keys() == entries[0].keys() for entry in entries):
        for key in entries[0]:
            yield f"{name}_{key}", _cells([entry[key] for entry in entries])
    else:
        yield name, _cells(entries)


def _is_flat_row(entry: Any) -> bool:
    return type(entry) is dict and bool(entry) and _NESTED.isdisjoint(map(type, entry.values()))


def _cells(values: list[Any]) -> list[Any]:
    if _NESTED.isdisjoint(map(type, values)):
        return values
    return [orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode() for value in values]


def _singular(name: str) -> str:
    return name.removesuffix("ies") + "y" if name.endswith("ies") else name.removesuffix("s")
