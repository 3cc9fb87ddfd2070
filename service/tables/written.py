"""The text of cells as it was uploaded, kept beside the typed values that would lose it.

The number 1.1 does not tell whether the file said `1.1` or `1.10`, and a model that knows both as
categories needs to. A stored table may therefore hold an extra text column for any of its columns.
A cell of it is null where the typed value already spells the text.
"""

from dataclasses import replace

import polars as pl

from service.tables.rules import Rule
from service.tables.series import MOMENT, read_series

_SUFFIX = " (as written)"
_WITH_ZONE = r"(?i):\d\d([.,]\d+)? ?([AP]M ?)?([+-]\d|Z|[A-Z]{2,3}T|UTC)"


def written_name(name: str) -> str:
    """Name a column's extra text column. No uploaded name starts with a space."""
    return f" {name}{_SUFFIX}"


def is_written(name: str) -> bool:
    """Whether `name` is that of an extra text column, which users never see."""
    return name.startswith(" ") and name.endswith(_SUFFIX)


def as_written(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return a column as text: as uploaded where that was kept, or else spelled from its value."""
    spelled = frame.get_column(name).cast(pl.String)
    kept = frame.get_column(written_name(name), default=None)
    return spelled if kept is None else kept.zip_with(kept.is_not_null(), spelled).alias(name)


def has_offsets(name: str, rule: Rule, schema: pl.Schema) -> bool:
    """Whether a column holds local times, whose offsets from UTC may be in its uploaded text."""
    return rule.local and rule.timed and written_name(name) in schema


def in_utc(name: str, rule: Rule) -> pl.Expr:
    """Select a column of local times as times in UTC, with null where a cell stated no offset."""
    text, utc_rule = pl.selectors.by_name(written_name(name)).as_expr(), replace(rule, local=False)
    zoned = pl.when(text.str.contains(_WITH_ZONE)).then(text)
    return zoned.map_batches(lambda cells: read_series(utc_rule, cells)[0], MOMENT)
