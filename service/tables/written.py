"""The text of cells as it was uploaded, kept beside the typed values that would lose it.

The number 1.1 does not tell whether the file said `1.1` or `1.10`, and a model that knows both as
categories needs to. A stored table may therefore hold an extra text column for any of its columns.
A cell of it is null where the typed value already spells the text.
"""

import polars as pl

_SUFFIX = " (as written)"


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
