"""Types one batch of a file, and collects the cells that the guessed rules did not foresee.

In a wide table, the columns that share a rule are stacked and read as one. Each call to Polars has
a fixed cost, which would otherwise be paid thousands of times a batch.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.source import check_length
from service.tables.guessing.candidates import CellCounts, ColumnHints
from service.tables.guessing.column import LEADING_ZERO, MAX_UNPARSED, Guess
from service.tables.numerals import EXACT_FLOATS, PLAIN
from service.tables.rules import MISSING_MARKS, NUMERIC, WORDS, Rule
from service.tables.series import read_series, read_with_positions, stored_dtype
from service.tables.written import written_name

_MAX_STACKED_ROWS = 5_000
_KEPT_CELLS = 2 * MAX_UNPARSED
_MARKS = sorted(
    {form for mark in MISSING_MARKS for form in (mark, mark.upper(), mark.title())} | {"NaN"}
)


@dataclass
class _Found:
    """The commonest cells of some kind, and how many rows hold any cell of that kind."""

    cells: Counter[Any] = field(default_factory=Counter)
    rows: int = 0

    def __bool__(self) -> bool:
        return bool(self.cells)


class ColumnScan:
    """What one pass over a file finds in one column. Without `watch`, it only types the cells."""

    def __init__(self, hints: ColumnHints, guess: Guess, watch: bool) -> None:
        self.hints, self.guess, self.watch = hints, guess, watch
        self.present = 0
        self.unusual = _Found()
        """The cells that were read, but might change the guess."""
        self.unparsed = _Found()
        """The cells that the rule could not read, or that its type cannot store."""
        rules = (guess.rule.key(), guess.rival and guess.rival.key(), *hints.missing)
        self.key = (*rules, guess.empty, guess.could_be_numbers)
        """Columns with equal keys are read in exactly the same way."""

    def may_lose_text(self) -> bool:
        """Whether the typed values may not show how some cell was written."""
        rule = self.guess.rule
        return rule.missing != self.hints.missing if rule.type in WORDS else rule.type != "image"

    def merged(self, sample: CellCounts) -> CellCounts:
        """Add what was found to the sample, and weight each cell by the rows it stands for."""
        usual = {cell: sample[cell] for cell in sample if cell not in self.unusual.cells}
        if self.guess.could_be_numbers:
            usual = {cell: usual[cell] for cell in usual if PLAIN.read(str(cell).strip()) is None}
        counts = _scaled(usual, self.present - self.unusual.rows - self.unparsed.rows)
        for found in (self.unusual, self.unparsed):
            counts |= _scaled(found.cells, found.rows)
        return counts


def read_batch(
    batch: pl.DataFrame,
    scans: dict[str, ColumnScan],
    kept: list[str],
    with_text: Collection[str],
    limits: Limits,
) -> pl.DataFrame:
    """Type the `kept` columns, and add the uploaded text of those that are also in `with_text`."""
    stacks: dict[Any, list[pl.Series]] = defaultdict(list)
    for cells in batch:
        name, scan = cells.name, scans[cells.name]
        scan.present += len(cells) - cells.null_count()
        alike = (scan.key, cells.dtype, name in with_text)
        stacks[alike if batch.height <= _MAX_STACKED_ROWS else name].append(cells)
    typed: dict[str, pl.Series] = {}
    for columns in stacks.values():
        stack = _Stack([scans[cells.name] for cells in columns], columns)
        values = stack.read(limits)
        typed.update(zip(stack.names, stack.split(values), strict=True))
        if stack.names[0] in with_text:
            texts = stack.split(stack.lost_text(values))
            typed.update(zip(map(written_name, stack.names), texts, strict=True))
    names = kept + [written_name(name) for name in kept if name in with_text]
    return pl.DataFrame([typed[name].alias(name) for name in names])


class _Stack:
    """Columns of one batch that are read in the same way, end to end in one series."""

    def __init__(self, scans: list[ColumnScan], columns: list[pl.Series]) -> None:
        self.scans, self.guess = scans, scans[0].guess
        self.names = [cells.name for cells in columns]
        self.height = len(columns[0])
        self.cells = pl.concat(columns).rechunk() if len(columns) > 1 else columns[0]

    def split(self, values: pl.Series) -> Iterator[pl.Series]:
        return (values.slice(at * self.height, self.height) for at in range(len(self.scans)))

    def read(self, limits: Limits) -> pl.Series:
        """Return the values in their stored type, and tell each scan what it did not foresee."""
        rule, cells = self.guess.rule, self.cells
        if rule.type == "image":
            return self._images()
        if all(len(scan.unparsed.cells) > MAX_UNPARSED for scan in self.scans):
            # The rule is sure to change, so nothing that it reads will be kept.
            return pl.Series(dtype=stored_dtype(rule)).extend_constant(None, len(cells))
        values, unusual, refused = read_with_positions(rule, cells)
        if rule.type in WORDS:
            self._check_length(values, limits)
        if self.scans[0].watch and rule.type in WORDS:
            self._collect(self._unlike_words(values).arg_true())
        elif self.scans[0].watch:
            self._watch_values(values, unusual, refused)
        return values.cast(stored_dtype(rule), strict=False)

    def lost_text(self, values: pl.Series) -> pl.Series:
        """Return the cells that `values` do not spell, with null for all the others."""
        cells, rule = self.cells, self.guess.rule
        if cells.dtype != pl.String:
            return pl.Series(dtype=pl.String).extend_constant(None, len(cells))
        if rule.type in WORDS:
            lost = values.is_null()
        elif rule.type == "datetime" and rule.timed:
            lost = cells.is_not_null()
        else:
            lost = cells.ne_missing(values.cast(pl.String))
        if declared := self.scans[0].hints.missing:
            lost &= ~cells.str.strip_chars().is_in(declared).fill_null(False)
        return cells.set(~lost, None)

    def _watch_values(self, values: pl.Series, unusual: pl.Series, refused: list[Any]) -> None:
        """Collect the cells that might change the guess for a column of numbers or dates."""
        rule, rival, cells = self.guess.rule, self.guess.rival, self.cells
        if refused:
            is_refused = self._among(unusual, refused)
            self._collect(unusual.filter(is_refused), unparsed=True)
            unusual = unusual.filter(~is_refused)
        self._collect(unusual)
        if (too_wide := _too_wide(rule, values)) is not None:
            self._collect(too_wide.arg_true(), unparsed=True)
        if rule.type == "integer" and cells.dtype == pl.String:
            zeros = cells.str.starts_with("0").arg_true()
            self._collect(zeros.filter(cells.gather(zeros).str.contains(LEADING_ZERO)))
        if rival:
            # One cell that the rival cannot read settles the column.
            _, unusual, refused = read_with_positions(rival, cells)
            self._collect(unusual.filter(self._among(unusual, refused)) if refused else unusual)

    def _among(self, positions: pl.Series, cells: list[Any]) -> pl.Series:
        return self.cells.gather(positions).is_in(
            pl.Series(cells, dtype=self.cells.dtype).implode()
        )

    def _collect(self, positions: pl.Series, unparsed: bool = False) -> None:
        """Give each scan the commonest of its cells at these positions."""
        if positions.is_empty():
            return
        cells = pl.DataFrame({"at": positions // self.height, "cell": self.cells.gather(positions)})
        counted = cells.group_by("at", "cell").len().sort("len", "cell", descending=True)
        found = [scan.unparsed if unparsed else scan.unusual for scan in self.scans]
        for at, rows in cells.group_by("at").len().rows():
            found[at].rows += rows
        for at, cell, rows in counted.group_by("at", maintain_order=True).head(_KEPT_CELLS).rows():
            if len(found[at].cells) < 5 * _KEPT_CELLS:
                found[at].cells[cell] += rows

    def _unlike_words(self, values: pl.Series) -> pl.Series:
        """Mark the cells that might change the guess for a column of words."""
        if self.guess.empty:
            return values.is_not_null()
        odd = values.is_in(_MARKS)
        if self.guess.could_be_numbers:
            odd |= values.cast(pl.Float64, strict=False).is_not_null()
        return odd

    def _check_length(self, values: pl.Series, limits: Limits) -> None:
        if (values.str.len_bytes() > limits.cell_length).any():
            lengths = values.str.len_chars()
            at = lengths.arg_max() or 0
            check_length(lengths[at], f"A cell of column {self.names[at // self.height]!r}", limits)

    def _images(self) -> pl.Series:
        if self.cells.dtype == pl.Binary:
            return self.cells
        text = read_series(Rule(type="text"), self.cells)[0]
        files = text.str.replace("^data:[^,]*,", "").str.decode("base64", strict=False)
        for at in (files.is_null() & text.is_not_null()).arg_true().head(1):
            name = self.names[at // self.height]
            raise InvalidError(f"Column {name!r} is to hold images, but is not all base64.")
        return files


def _scaled(counts: Mapping[Any, float], total: float) -> CellCounts:
    """Scale the counts so that they add up to `total`, and to at least one row for each cell."""
    factor = max(total, len(counts)) / (sum(counts.values()) or 1)
    return {cell: weight * factor for cell, weight in counts.items()}


def _too_wide(rule: Rule, values: pl.Series) -> pl.Series | None:
    """Mark the values that the stored type would cut short: 1.5 as an integer, noon as a day."""
    if rule.type in NUMERIC and values.dtype != stored_dtype(rule):
        lossy = (values != values.floor()) | (values.abs() >= 2.0**63)
        return lossy if lossy.any() else values.abs() >= EXACT_FLOATS
    if rule.type == "datetime" and not rule.timed:
        return values != values.dt.truncate("1d")
    return None
