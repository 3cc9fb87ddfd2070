"""Guesses rules from a sample, and checks them on every cell while the table is written.

A clean file takes one pass. Cells that the sample did not foresee join it, and if they change a
rule the table is written again.
"""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.files.source import SetAside, Source
from service.tables.guessing.candidates import CellCounts
from service.tables.guessing.column import Guess
from service.tables.guessing.column_scan import ColumnScan, read_batch
from service.tables.guessing.file_defaults import FileHints, ambiguity_error, guess_rules
from service.tables.parquet import write_batches
from service.tables.written import is_written

_SAMPLED_ROWS = 64
_UNSAMPLED_ROWS = 256
_SMALL_FILE_BYTES = 4 * 2**20
_MAX_PASSES = 6


@dataclass
class InferredSchema:
    """How a file was read."""

    guesses: dict[str, Guess]
    """The guess for each column that was written."""
    counts: dict[str, CellCounts]
    aside: SetAside


def write_typed(
    source: Source, hints: FileHints, index: str | None, target: Path, limits: Limits
) -> InferredSchema:
    """Write the source's columns to `target`, each by a rule that fits all of its cells.

    Empty columns without a name are left out, and so is the column `index` if it counts the rows.
    """
    batches = source.batches((), aside := SetAside())
    first = next(batches, None)
    if first is None or first.is_empty():
        reasons = aside.notes()[:1] or ["With curl, send it as `-F file=@data.csv`, not with `-d`."]
        raise InvalidError(" ".join(["The file has no rows under its column names.", *reasons]))
    is_whole = first.estimated_size() < _SMALL_FILE_BYTES and next(batches, None) is None
    all_counted = is_whole and first.height <= _UNSAMPLED_ROWS
    counts = {cells.name: _sample(cells) for cells in first}
    guesses = guess_rules(hints, counts)
    counter = _RowCounter(index, first)
    needed = {column.name for column in hints.columns if column.forced or column.earlier}

    def kept_columns() -> list[str]:
        blank = {name for name in source.unnamed if not any(str(c).strip() for c in counts[name])}
        spare = (blank | {counter.name}) - needed
        return [name for name in source.names if name not in spare] or source.names

    for _ in range(_MAX_PASSES):
        kept = kept_columns()
        scans = {
            column.name: ColumnScan(column, guesses[column.name], watch=not all_counted)
            for column in hints.columns
        }
        if is_whole:
            typed = read_batch(first, scans, kept, _with_text(first, scans), limits)
            used = (one for one in typed if not is_written(one.name) or one.count())
            write_batches(iter([pl.DataFrame(list(used))]), target)
        else:
            floats = {name for name in scans if _is_measurement(guesses[name], counts[name])}
            with_text = _with_text(first, scans) - floats
            rows = counter.following(_read_ahead(source.batches(floats, aside := SetAside())))
            write_batches((read_batch(one, scans, kept, with_text, limits) for one in rows), target)

        if surprised := [name for name, scan in scans.items() if scan.unusual or scan.unparsed]:
            counts |= {name: scans[name].merged(counts[name]) for name in surprised}
            guesses = guess_rules(hints, counts)
        unsettled = [
            name
            for name, scan in scans.items()
            if scan.unparsed or scan.guess.rule != guesses[name].rule
        ]
        if not unsettled and kept == kept_columns():
            for name, guess in guesses.items():
                if guess.rival and not guess.settled:
                    raise ambiguity_error(name, guess)
            return InferredSchema({name: guesses[name] for name in kept}, counts, aside)
    name = (unsettled or kept)[0]
    raise InvalidError(f"Column {name!r} mixes too many kinds of value: set types={name}:category.")


class _RowCounter:
    """Follows a column that may count the rows from 0 or 1. `name` is None once it fails to."""

    def __init__(self, name: str | None, first: pl.DataFrame) -> None:
        self.name = name
        self._start = int(name is not None and str(first[name][0]).strip() == "1")
        self._check(first, 0)

    def following(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        rows = 0
        for batch in batches:
            self._check(batch, rows)
            rows += batch.height
            yield batch

    def _check(self, batch: pl.DataFrame, rows: int) -> None:
        if self.name is None:
            return
        expected = pl.int_range(batch.height, eager=True) + self._start + rows
        cells = batch[self.name]
        if cells.dtype == pl.String:
            cells = cells.str.strip_chars().cast(pl.Int64, strict=False)
        if not cells.dtype.is_integer() or not cells.equals(expected):
            self.name = None


def _sample(cells: pl.Series) -> CellCounts:
    """Count a column's cells, or a sample of them if there are many."""
    if cells.dtype == pl.Binary:
        return {b"": 1}
    if len(cells) - cells.null_count() > _UNSAMPLED_ROWS:
        cells = cells.drop_nulls().sample(_SAMPLED_ROWS, seed=0)
    return dict(Counter(cell for cell in cells.to_list() if cell is not None))


def _is_measurement(guess: Guess, counts: CellCounts) -> bool:
    """Whether a column holds plain fractions that hardly repeat, and so can be no model's labels.

    The text of such a column is not kept, so Polars can parse it directly, which is much faster.
    """
    rule = guess.rule
    plain = rule.decimal == "." and not (rule.grouped or rule.unit or rule.duration)
    varied = len(counts) >= 0.9 * min(_SAMPLED_ROWS, sum(counts.values()))
    return rule.type == "number" and plain and varied and not guess.rival


def _with_text(batch: pl.DataFrame, scans: dict[str, ColumnScan]) -> set[str]:
    """Name the columns whose typed values may lose the text of some cell."""
    return {
        name
        for name, dtype in batch.schema.items()
        if dtype == pl.String and scans[name].may_lose_text()
    }


def _read_ahead(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Read the next batch in another thread, since typing a batch keeps only one core busy."""
    with ThreadPoolExecutor(1, thread_name_prefix="upload") as reader:
        coming = reader.submit(lambda: next(batches, None))
        while (batch := coming.result()) is not None:
            coming = reader.submit(lambda: next(batches, None))
            yield batch
