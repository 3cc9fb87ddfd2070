"""Pieces of the sentences that notes, warnings and errors are made of."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any


class _Remark(str):
    """A sentence that knows its columns. It travels in the same lists as any other."""

    columns: list[str]


def about(columns: Iterable[str], sentence: str) -> str:
    """Mark a note or a warning with all the columns that it concerns."""
    remark = _Remark(sentence)
    remark.columns = list(columns)
    return remark


def columns_of(sentences: Iterable[str]) -> list[list[str]]:
    """Return each sentence's columns. JSON and Pydantic drop the marks, so call this first."""
    return [getattr(sentence, "columns", []) for sentence in sentences]


def warning_fields(warnings: Iterable[str]) -> dict[str, list[Any]]:
    """Return the two fields of an answer or a card that hold these warnings, each of them once."""
    distinct = list(dict.fromkeys(warnings))
    return {"warnings": distinct, "warning_columns": columns_of(distinct)}


def listed(items: Collection[object], most: int = 8) -> str:
    """Quote the first `most` of `items`, and say how many more there are."""
    shown = (repr(item[:80] if isinstance(item, str) else item) for item in islice(items, most))
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(shown) + more
