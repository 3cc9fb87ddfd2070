"""Reads JSON records and JSON Lines. A nested object gives columns such as address.city."""

import json
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import from_json

from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.files.delimited import LONGEST_LINE
from service.tables.files.source import (
    NESTING,
    SetAside,
    Source,
    check_size,
    check_width,
    column_names,
)
from service.tables.numerals import EXACT_FLOATS
from service.tables.rules import spelling
from service.tables.series import is_int64
from service.wording import listed

_CELLS_PER_BATCH = 500_000
_CHARACTERS_PER_BATCH = 8 * 2**20


def read_records(path: Path, scratch: Path, limits: Limits) -> Source:
    """Open a file of records. Batches wait in `scratch`, since the last may bring a new column."""
    keys: dict[str, None] = {}
    parts: list[Path] = []
    rows: list[dict[str, Any]] = []
    skipped, unquoted = SetAside(), set()

    def spool() -> None:
        """Write the rows gathered so far to a file of their own."""
        columns = []
        for at, key in enumerate(keys):
            values = [row.get(key) for row in rows]
            kinds = set(map(type, values)) - {type(None)}
            columns.append(_series(values, kinds))
            if kinds & {int, float}:
                unquoted.add(at)
        parts.append(scratch / f"records-{len(parts)}")
        frame = pl.DataFrame({str(at): column for at, column in enumerate(columns)})
        frame.write_ipc(parts[-1], compression="lz4")
        rows.clear()

    characters = 0
    for record in _records(path, limits, skipped):
        rows.append(row := _flattened(record, "", limits.json_depth - 1, limits))
        if not row.keys() <= keys.keys():
            keys |= dict.fromkeys(row)
            check_width(len(keys), limits)
        characters += sum(len(value) for value in row.values() if type(value) is str)
        if len(rows) * len(keys) >= _CELLS_PER_BATCH or characters >= _CHARACTERS_PER_BATCH:
            spool()
            characters = 0
    if rows and keys:
        spool()
    names, notes = column_names(list(keys), limits)

    def batches(floats: Collection[str], aside: SetAside) -> Iterator[pl.DataFrame]:
        for part in parts:
            frame = pl.read_ipc(part.read_bytes())
            absent = [
                pl.lit(None, pl.String).alias(str(at)) for at in range(frame.width, len(keys))
            ]
            frame = frame.with_columns(absent)
            frame.columns = names
            yield frame

    # Quotes around digits mean nothing if the program that wrote the file quotes every cell.
    quoted = [name for at, name in enumerate(names) if unquoted and at not in unquoted]
    return Source(names, batches, skipped.notes() + notes, quoted=quoted)


def _records(path: Path, limits: Limits, skipped: SetAside) -> Iterator[dict[str, Any]]:
    """Yield the objects of a JSON document or of JSON Lines, where a few lines may be broken."""
    with path.open("rb") as file:
        next_line = partial(file.readline, LONGEST_LINE)
        filled = filter(None, map(bytes.strip, iter(next_line, b"")))
        first, second = next(filled), next(filled, b"")
        file.seek(0)
        if not (first.startswith(b"{") and first.endswith((b"}", b"},")) and second):
            check_size(path.stat().st_size, limits.json_bytes, "send JSON Lines or CSV")
            yield from _listed_records(_parsed(file.read(), "The file", limits))
            return
        good = 0
        for number, line in enumerate(iter(next_line, b""), 1):
            if len(line) == LONGEST_LINE:
                raise TooLargeError(f"Line {number} is past the limit of {LONGEST_LINE:,} bytes.")
            if not line.strip():
                continue
            try:
                record = _parsed(line.rstrip().removesuffix(b","), f"Line {number}", limits)
                if not isinstance(record, dict):
                    raise InvalidError(f"Line {number} is not a JSON object.")
            except InvalidError:
                if skipped.counts.total() > good / 5 + 2:
                    raise
                skipped.add("Set aside as not a JSON object", [number])
            else:
                good += 1
                yield record


def _parsed(data: bytes, subject: str, limits: Limits) -> Any:
    try:
        return from_json(data)
    except ValueError as error:
        if "recursion" in str(error):
            raise _too_deep(limits) from None
        raise InvalidError(f"{subject} is not valid JSON: {error}.") from None


def _listed_records(document: Any) -> list[dict[str, Any]]:
    """Find the records of a bare array, of one wrapped as in {"data": […]}, or of a lone object."""
    if isinstance(document, dict):
        tables = _arrays_of_objects(document, "")
        if len(tables) > 1:
            raise InvalidError(
                f"The JSON holds several arrays of objects, {listed(tables, 3)}: send just the one"
                " with the rows or, if the whole object is one row, put it in an array."
            )
        if tables:
            (document,) = tables.values()
        elif not all(isinstance(value, list | dict) for value in document.values()):
            document = [document]
    if not isinstance(document, list) or not all(isinstance(row, dict) for row in document):
        raise InvalidError(
            'JSON must hold one object for each row, as in [{"a": 1}, {"a": 2}]; from pandas, use'
            ' orient="records".'
        )
    return document


def _arrays_of_objects(wrapper: dict[str, Any], prefix: str) -> dict[str, list[Any]]:
    """Find the outermost arrays of objects in `wrapper`, by their paths."""
    tables = {
        prefix + key: value
        for key, value in wrapper.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    if not tables:
        for key, value in wrapper.items():
            if isinstance(value, dict):
                tables |= _arrays_of_objects(value, f"{prefix}{key}.")
    return tables


def _flattened(record: dict[str, Any], prefix: str, depth: int, limits: Limits) -> dict[str, Any]:
    """Make one row of a record, which may have `depth` more levels. A list becomes JSON text."""
    row: dict[str, Any] = {}
    for key, value in record.items():
        if not isinstance(value, dict | list):
            row[prefix + key] = value
        elif _deeper_than(value, depth):
            raise _too_deep(limits)
        elif isinstance(value, dict):
            row |= _flattened(value, f"{prefix}{key}{NESTING}", depth - 1, limits)
        else:
            row[prefix + key] = json.dumps(value, ensure_ascii=False)
    return row


def _deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth < 1 or any(_deeper_than(item, depth - 1) for item in items)


def _too_deep(limits: Limits) -> TooLargeError:
    return TooLargeError(f"The JSON is nested past the limit of {limits.json_depth} levels.")


def _series(values: list[Any], kinds: set[type]) -> pl.Series:
    """Make a column. Values of one kind keep their type, and a mixture becomes text as in CSV."""
    integers = [value for value in values if type(value) is int]
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds == {int} and is_int64(min(integers)) and is_int64(max(integers)):
        return pl.Series(values, dtype=pl.Int64)
    if float in kinds and kinds <= {int, float} and max(map(abs, [0, *integers])) < EXACT_FLOATS:
        return pl.Series(values, dtype=pl.Float64)
    texts = [value if value is None else spelling(value) or str(value) for value in values]
    return pl.Series(texts, dtype=pl.String)
