"""Encodes files, frames and rows for sending, without importing pandas or Polars."""

import base64
import io
import json
import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeAlias

_TYPED_FORMATS = frozenset(
    {".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods", ".json", ".jsonl", ".ndjson"}
)


class Frame(Protocol):
    """A pandas or Polars DataFrame."""

    @property
    def columns(self) -> Any: ...


Table: TypeAlias = str | PathLike[str] | Frame
Rows: TypeAlias = Frame | Mapping[str, Any] | Iterable[Mapping[str, Any]]


def open_table(table: Any) -> tuple[str, BinaryIO]:
    """Return a table's file name and content. A frame becomes Parquet, which keeps its types."""
    if isinstance(table, str | PathLike):
        path = Path(table)
        # A retry reads the file again, which a pipe does not allow.
        return path.name, path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())
    content = io.BytesIO()
    if hasattr(table, "write_parquet"):
        table.write_parquet(content)
    else:
        table.rename(columns=str).to_parquet(content, index=False)
    return "", content


def has_typed_numbers(table: Table) -> bool:
    """Whether the table stores numbers as numbers, and not as text such as `1.234,5`."""
    if not isinstance(table, str | PathLike):
        return True
    return Path(str(table).lower().removesuffix(".gz")).suffix in _TYPED_FORMATS


def records(rows: Any) -> list[Mapping[str, Any]]:
    """Turn a frame, several rows or one row into a list of rows."""
    if hasattr(rows, "to_dicts"):
        return list(rows.to_dicts())
    if hasattr(rows, "notna"):
        return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))
    return [rows] if isinstance(rows, Mapping) else list(rows)


def as_json(body: Any) -> bytes:
    """Encode a body. NaN is written as `NaN`, which the service reads as a missing value."""
    return json.dumps(body, default=_to_json_value, separators=(",", ":")).encode()


async def write_json(rows: AsyncIterator[Any], to: Callable[[], BinaryIO]) -> None:
    """Write a JSON array with one row on each line, into the file that `to` opens."""
    first = await anext(rows, None)  # A refusal must come before the file is overwritten.
    file = to()
    file.write(b"[" if first is None else b"[\n" + as_json(first))
    async for row in rows:
        file.write(b",\n" + as_json(row))
    file.write(b"\n]\n")


def _to_json_value(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be sent: give a number, text or date.")
