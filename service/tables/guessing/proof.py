"""Rules guessed from a sample, and proved on every cell while the table is written.

A clean file takes one pass. Cells that the sample did not foresee join it, and if they change a
rule the table is written again.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.source import SetAside, Source, check_length
from service.tables.guessing.column import CODE, MAX_STRAYS, Brief, Guess, Tally
from service.tables.guessing.habits import doubt, guess_rules
from service.tables.numerals import PLAIN
from service.tables.parquet import write_batches
from service.tables.rules import MISSING_MARKS, NUMERIC, WORDS, Rule
from service.tables.schema import ReadOptions
from service.tables.series import read_closely, read_series, stored_dtype

_SAMPLED_ROWS = 64
_KEPT_CELLS = 2 * MAX_STRAYS
_MAX_PASSES = 6
_MARKS = sorted(
    {form for mark in MISSING_MARKS for form in (mark, mark.upper(), mark.title())} | {"NaN"}
)


@dataclass
class Proven:
    guesses: dict[str, Guess]
    """For the columns that were written."""
    tallies: dict[str, Tally]
    aside: SetAside


def write_proven(
    source: Source,
    briefs: list[Brief],
    is_spare: Callable[[str, Guess, Tally], bool],
    target: Path,
    options: ReadOptions,
    limits: Limits,
) -> Proven:
    """Write the source's columns, but for the spare ones, each by a rule that fits all of it."""
    first = next(source.batches((), aside := SetAside()), None)
    if first is None or first.is_empty():
        reasons = aside.notes()[:1] or ["With curl, send it as `-F file=@data.csv`, not with `-d`."]
        raise InvalidError(" ".join(["The file has no rows under its column names.", *reasons]))
    tallies = {cells.name: _sample(cells) for cells in first}
    guesses = guess_rules(briefs, tallies, options, source.separator)
    for _ in range(_MAX_PASSES):
        aside = SetAside()
        trials = {name: _Trial(name, guess, limits) for name, guess in guesses.items()}
        kept = [name for name, guess in guesses.items() if not is_spare(name, guess, tallies[name])]
        spare = guesses.keys() - kept
        write_batches(_typed(source, trials, kept or source.names, aside), target)

        surprised = {name: trial for name, trial in trials.items() if trial.surprises}
        tallies |= {name: trial.merged(tallies[name]) for name, trial in surprised.items()}
        if surprised:
            guesses = guess_rules(briefs, tallies, options, source.separator)
        unsettled = [
            name
            for name, trial in trials.items()
            if trial.refused
            or trial.guess.rule != guesses[name].rule
            or (name in spare and not is_spare(name, guesses[name], tallies[name]))
        ]
        if not unsettled:
            for name, guess in guesses.items():
                if guess.rival:
                    raise doubt(name, guess)
            return Proven({name: guesses[name] for name in kept or source.names}, tallies, aside)
    raise InvalidError(
        f"Column {unsettled[0]!r} mixes too many kinds of value: set types={unsettled[0]}:category."
    )


def _sample(cells: pl.Series) -> Tally:
    if cells.dtype == pl.Binary:
        return {b"": 1}
    cells = cells.drop_nulls()
    if len(cells) > 4 * _SAMPLED_ROWS:
        cells = cells.sample(_SAMPLED_ROWS, seed=0)
    return dict(Counter(cells.to_list()))


def _typed(
    source: Source, trials: dict[str, "_Trial"], kept: list[str], aside: SetAside
) -> Iterator[pl.DataFrame]:
    floats = {name for name, trial in trials.items() if trial.takes_floats()}
    for batch in _read_ahead(source.batches(floats, aside)):
        columns = {cells.name: trials[cells.name].read(cells) for cells in batch}
        yield pl.DataFrame({name: columns[name] for name in kept})


def _read_ahead(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Typing a batch keeps one core busy, so the next is read meanwhile."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(lambda: next(batches, None))
        while (batch := coming.result()) is not None:
            coming = reader.submit(lambda: next(batches, None))
            yield batch


@dataclass
class _Trial:
    """One column on one pass."""

    name: str
    guess: Guess
    limits: Limits
    present: int = 0
    surprising: int = 0
    surprises: Counter[Any] = field(default_factory=Counter)
    refused: Counter[Any] = field(default_factory=Counter)
    """The surprises that the rule could not store."""

    def takes_floats(self) -> bool:
        rule = self.guess.rule
        plain = rule.decimal == "." and not (rule.grouped or rule.unit or self.guess.rival)
        return rule.type == "number" and plain

    def read(self, cells: pl.Series) -> pl.Series:
        rule = self.guess.rule
        dtype = stored_dtype(rule)
        self.present += len(cells) - cells.null_count()
        if rule.type == "image":
            return self._images(cells)
        if len(self.refused) > MAX_STRAYS:
            return pl.Series(dtype=dtype).extend_constant(None, len(cells))
        values, unusual, refused = read_closely(rule, cells)
        if rule.type in WORDS:
            self._check_length(values)
            self._notice(self._unlike_words(cells, values))
        else:
            self._notice(unusual, refused + _too_wide(rule, cells, values))
            if rule.type == "integer" and cells.dtype == pl.String:
                self._notice(_codes(cells))
            if self.guess.rival:
                _, unusual, refused = read_closely(self.guess.rival, cells)
                self._notice(unusual.filter(unusual.is_in(refused[:5])) if refused else unusual)
        return values.cast(dtype, strict=False)

    def merged(self, tally: Tally) -> Tally:
        """The sample and the surprises, each weighted by the rows that it stands for."""
        usual = {cell: weight for cell, weight in tally.items() if cell not in self.surprises}
        if self.guess.could_be_numbers:
            usual = {cell: usual[cell] for cell in usual if PLAIN.read(str(cell).strip()) is None}
        odd = {cell: count for cell, count in self.surprises.items() if cell not in self.refused}
        scaled = _scaled(usual, self.present - self.surprising)
        return scaled | _scaled(odd, self.surprising - self.refused.total()) | dict(self.refused)

    def _notice(self, cells: pl.Series, refused: list[Any] | None = None) -> None:
        self.surprising += len(cells)
        if refused:
            wanted = refused[:_KEPT_CELLS]
            counts = dict(cells.rename("cell").value_counts().rows()) if len(cells) else {}
            self.refused.update({cell: counts.get(cell, 1) for cell in wanted})
            self.surprises.update({cell: counts.get(cell, 1) for cell in wanted})
        if len(cells) and len(self.surprises) < 5 * _KEPT_CELLS:
            counted = cells.rename("cell").value_counts().sort("count", "cell", descending=True)
            rows = counted.head(_KEPT_CELLS).rows()
            self.surprises.update({cell: n for cell, n in rows if cell not in self.refused})

    def _unlike_words(self, cells: pl.Series, values: pl.Series) -> pl.Series:
        if self.guess.empty:
            return cells.filter(values.is_not_null())
        odd = values.is_in(_MARKS)
        if self.guess.could_be_numbers:
            odd |= values.cast(pl.Float64, strict=False).is_not_null()
        return values.filter(odd)

    def _check_length(self, values: pl.Series) -> None:
        if (values.str.len_bytes() > self.limits.cell_length).any():
            longest = int(values.str.len_chars().drop_nulls().sort()[-1])
            check_length(longest, f"A cell of column {self.name!r}", self.limits)

    def _images(self, cells: pl.Series) -> pl.Series:
        if cells.dtype == pl.Binary:
            return cells
        text = read_series(Rule(type="text"), cells)[0]
        files = text.str.replace("^data:[^,]*,", "").str.decode("base64", strict=False)
        if files.null_count() > text.null_count():
            raise InvalidError(f"Column {self.name!r} is to hold images, but is not all base64.")
        return files


def _scaled(tally: Mapping[Any, float], total: float) -> Tally:
    factor = max(total, len(tally)) / (sum(tally.values()) or 1)
    return {cell: weight * factor for cell, weight in tally.items()}


def _codes(cells: pl.Series) -> pl.Series:
    cells = cells.filter(cells.str.starts_with("0"))
    return cells.filter(cells.str.contains(CODE)).head(3)


def _too_wide(rule: Rule, cells: pl.Series, values: pl.Series) -> list[Any]:
    """A few of the cells that the stored type would cut short: 1.5 as an integer, noon as a day."""
    if rule.type in NUMERIC and values.dtype != stored_dtype(rule):
        lossy = (values != values.floor()) | (values.abs() >= 2.0**63)
    elif rule.type == "datetime" and not rule.timed:
        lossy = values != values.dt.truncate("1d")
    else:
        return []
    return cells.filter(lossy).head(3).to_list() or (
        cells.filter(values.abs() >= 2.0**53).head(3).to_list() if rule.type in NUMERIC else []
    )
