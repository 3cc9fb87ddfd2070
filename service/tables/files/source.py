"""What each format's reader gives: named columns whose cells are not yet typed, in batches."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from service.errors import TooLargeError
from service.limits import Limits
from service.tables.rules import tidied
from service.wording import about, listed

_NAMED_RUNS = 100
NAMED_LINES = 10_000
"""The most lines of one batch that are worth passing to `SetAside.add`."""
NESTING = "\0"
"""Joins the keys of a nested field until `column_names` makes it a dot. A key may hold dots too."""


class SetAside:
    """Records the lines that are not plain rows of the table, grouped by the reason."""

    def __init__(self) -> None:
        self._runs: dict[str, list[range]] = {}
        self.counts: Counter[str] = Counter()

    def add(self, reason: str, lines: Sequence[int], count: int = 0) -> None:
        """Record these line numbers. If they are just the first few, `count` gives the total."""
        for line in lines:
            runs = self._runs.setdefault(reason, [])
            if runs and line in (runs[-1].stop, runs[-1].start - 1):
                runs[-1] = range(min(runs[-1].start, line), max(runs[-1].stop, line + 1))
            elif len(runs) < _NAMED_RUNS:
                runs.append(range(line, line + 1))
            else:
                break
        self.counts[reason] += count or len(lines)

    def notes(self) -> list[str]:
        notes = []
        for reason, runs in self._runs.items():
            count, named = self.counts[reason], sum(map(len, runs))
            lines = (f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
            more = f" and {count - named:,} more" if count > named else ""
            notes.append(f"{reason}: line{'s' * (count > 1)} {', '.join(lines)}{more}.")
        return notes


@dataclass
class Source:
    """A table whose cells are still as the file has them."""

    names: list[str]
    batches: Callable[[Collection[str], SetAside], Iterator[pl.DataFrame]]
    """Reads the file from the start. Its arguments are the columns that may be parsed as floats
    at once, which is quicker, and the record of the lines that it skips."""
    notes: list[str] = field(default_factory=list)
    unnamed: set[str] = field(default_factory=set)
    """Columns that the header leaves blank."""
    separator: str = ","
    """What separates the cells, which hints at the decimal mark. It is empty for a workbook."""
    quoted: Collection[str] = ()
    """Columns that the file gives as text on purpose: "7" where it could have said 7."""


def column_names(given: Sequence[str], limits: Limits) -> tuple[list[str], list[str]]:
    """Make names that are neither blank nor repeated, and notes on those that had to change."""
    check_width(len(given), limits)
    given = [name.replace(NESTING, ".").replace("\ufeff", "") for name in given]
    given = [tidied(" ".join(name.split())) for name in given]
    check_length(max(map(len, given), default=0), "A column name", limits)
    taken, names, renamed = set(given), [], []
    copies: Counter[str] = Counter()
    for position, name in enumerate(given, 1):
        unique = name
        if name.startswith("^") and name.endswith("$"):
            unique = name[1:]  # Polars would take it for a pattern.
        copies[unique] += 1
        if not name or unique != name or copies[name] > 1:
            stem = unique or f"column_{position}"
            unique = stem if stem != name else f"{stem}_{copies[stem]}"
            while unique in taken:
                unique += "_"
            taken.add(unique)
            renamed += [unique] if name else []
        names.append(unique)
    notes = [about(renamed, f"Renamed to keep names apart: {listed(renamed)}.")] if renamed else []
    return names, notes


def check_width(columns: int, limits: Limits) -> None:
    if columns > limits.columns:
        raise TooLargeError(
            f"The table has {columns:,} columns or more, past the limit of {limits.columns:,}."
        )


def check_length(length: int, subject: str, limits: Limits) -> None:
    if length > limits.cell_length:
        raise TooLargeError(f"{subject} is past the limit of {limits.cell_length:,} characters.")


def check_size(size: int, limit: int, advice: str = "split it") -> None:
    if size > limit:
        raise TooLargeError(f"Unpacked, the file is past the limit of {limit:,} bytes: {advice}.")
