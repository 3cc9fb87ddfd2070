"""How a model declares its outputs, and how they become flat columns of tables and tensors."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl

Outputs = dict[str, Any]
"""`predictions` and its parallel outputs, each a list or a C-ordered numeric array."""

_NESTED = frozenset({list, dict, np.ndarray})


class Output(NamedTuple):
    """One field of a model's answers."""

    column: str | None
    """Its name in a table of answers, or None if it does not have one entry a row."""
    labels: str | None = None
    """For a matrix, the output that names its columns. Otherwise they are numbered."""
    ranked: bool = False
    """Whether each row's entry is a ranking of fixed length, with columns numbered from 1."""


SHARED = Output(None)
"""An output that describes the whole answer, such as the list of classes."""
Declared = Mapping[str, Output]


def as_frame(declared: Declared, outputs: Outputs) -> pl.DataFrame:
    """Return a table with a column for each output, or for each of its classes or keys."""
    return pl.DataFrame(
        pl.Series(name, values, strict=False, nan_to_null=True)
        for output in outputs
        if (column := declared[output].column)
        for name, values in flat_columns(declared, outputs, output, column)
    )


def flat_columns(
    declared: Declared, outputs: Outputs, output: str, prefix: str
) -> Iterator[tuple[str, Any]]:
    """Yield the columns of one output. What is nested more than one level becomes JSON text."""
    entries = outputs[output]
    if isinstance(entries, np.ndarray) and entries.ndim == 2:
        labels = outputs.get(declared[output].labels or "", range(entries.shape[1]))
        for label, values in zip(labels, entries.T, strict=True):
            yield f"{prefix}_{label}", values
    elif declared[output].ranked:
        for rank, places in enumerate(zip(*entries, strict=True), 1):
            for key in places[0]:
                yield f"{prefix}_{rank}_{key}", [place[key] for place in places]
    elif isinstance(entries, np.ndarray):
        yield prefix, entries
    elif all(_is_flat_row(entry) and entry.keys() == entries[0].keys() for entry in entries):
        for key in entries[0]:
            yield f"{prefix}_{key}", _cells([entry[key] for entry in entries])
    else:
        yield prefix, _cells(entries)


def concatenate(declared: Declared, parts: list[Outputs]) -> Outputs:
    """Join the outputs of consecutive groups of rows."""
    outputs = dict(parts[0])
    for name, first in parts[0].items():
        if len(parts) > 1 and declared[name].column:
            entries = [part[name] for part in parts]
            is_array = isinstance(first, np.ndarray)
            outputs[name] = np.concatenate(entries) if is_array else list(chain(*entries))
    return outputs


def _is_flat_row(entry: Any) -> bool:
    return type(entry) is dict and bool(entry) and _NESTED.isdisjoint(map(type, entry.values()))


def _cells(values: list[Any]) -> list[Any]:
    if _NESTED.isdisjoint(map(type, values)):
        return values
    return [orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode() for value in values]
