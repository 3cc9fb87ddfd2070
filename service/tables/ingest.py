"""A file, or a frame that a job made, becomes a stored table."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.append import append_file, append_rows, keep_identifiers
from service.tables.files.formats import read_file
from service.tables.files.source import Source
from service.tables.guessing.column import Brief, Guess, Tally
from service.tables.guessing.notes import column_notes, reading_notes
from service.tables.guessing.proof import write_proven
from service.tables.parquet import flat, write
from service.tables.rules import NUMERIC, WORDS, ColumnType, Rule
from service.tables.schema import Column, ReadOptions, TableInfo, match_name, require_name
from service.tables.series import stored_dtype
from service.tables.statistics import describe
from service.tables.stored import StoredTable
from service.wording import listed

_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__")


def ingest(
    source: Path,
    target: Path,
    options: ReadOptions,
    limits: Limits,
    previous: StoredTable | None = None,
) -> StoredTable:
    """Read the file at `source` and write its table to `target` as Parquet."""
    if options.key and not options.append:
        raise InvalidError("key says which old rows new ones replace, so it needs append=true.")
    if previous:
        options = options.over(previous.info.options)
    with TemporaryDirectory(dir=target.parent) as folder, damage_explained(options):
        scratch = Path(folder)
        table = read_file(source, scratch, options, limits)
        briefs = _briefs(table, options, previous)
        written = scratch / "table.parquet"
        proven = write_proven(table, briefs, partial(_is_spare, table), written, options, limits)
        rules = {name: guess.rule for name, guess in proven.guesses.items()}
        notes = table.notes + proven.aside.notes()
        if spare := [name for name in table.names if name not in rules]:
            notes.append(f"Left out as unnamed, and empty or just a row index: {listed(spare)}.")
        if unnamed := [name for name in rules if name in table.unnamed]:
            notes.append(f"Named by position, as the header leaves them blank: {listed(unnamed)}.")
        notes += reading_notes(proven.guesses, proven.tallies, options)
        if previous and options.append:
            stored, note = append_file(previous, written, rules, options.key, target)
            notes.append(note)
        else:
            written.replace(target)
            guessed = {brief.name for brief in briefs if not (brief.forced or brief.earlier)}
            rows, columns = describe(pl.scan_parquet(target, glob=False), rules, guessed)
            stored = StoredTable.from_file(target, TableInfo(rows=rows, columns=columns))

    stored.info.notes = notes + column_notes(stored.info.columns)
    stored.info.options = options.model_copy(update={"append": False, "key": None})
    return stored


def store_frame(
    frame: pl.DataFrame | pl.LazyFrame, target: Path, like: Sequence[Column] = ()
) -> TableInfo:
    """Write typed rows to `target`. Columns named as in `like` keep their rules."""
    table, rules = _with_rules(frame, like)
    write(table, target)
    guessed = rules.keys() - {column.name for column in like}
    rows, described = describe(pl.scan_parquet(target, glob=False), rules, guessed)
    keep_identifiers(described, list(like))
    return TableInfo(rows=rows, columns=described)


def append_frame(previous: StoredTable, frame: pl.DataFrame, target: Path) -> StoredTable:
    """Return `previous` with these typed rows added. Only they are written, to `target`.

    A column that the frame lacks is null in them, and one of a wider type widens the table's.
    """
    aligned = pl.concat([previous.read(0, 0), frame], how="diagonal_relaxed")
    return append_rows(previous, *_with_rules(aligned, previous.info.columns), target)


def _with_rules(
    frame: pl.DataFrame | pl.LazyFrame, like: Sequence[Column]
) -> tuple[pl.LazyFrame, dict[str, Rule]]:
    """Return the frame in the types in which it is stored, and each column's rule."""
    table = flat(frame.lazy())
    known = {column.name: column.rule for column in like}
    rules = {
        name: _rule_for(kind, known.get(name)) for name, kind in table.collect_schema().items()
    }
    columns = []
    for at, rule in enumerate(rules.values()):
        cells = pl.nth(at).cast(stored_dtype(rule))
        columns.append(pl.when(cells.is_finite()).then(cells) if rule.type == "number" else cells)
    return table.select(columns), rules


@contextmanager
def damage_explained(options: ReadOptions) -> Iterator[None]:
    """Turn what a damaged or wrongly encoded file raises into a refusal."""
    try:
        yield
    except UnicodeError:
        raise InvalidError(
            f"The file is not all {options.encoding or 'in one encoding'}: save it as UTF-8, or set"
            " encoding."
        ) from None
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError):
        raise InvalidError("The compressed file is damaged or cut short: send it again.") from None


def _briefs(table: Source, options: ReadOptions, previous: StoredTable | None) -> list[Brief]:
    forced = {
        require_name(name, table.names): kind for name, kind in options.column_types().items()
    }
    earlier = {}
    for column in previous.info.columns if previous else ():
        name = match_name(column.name, table.names)
        if name and (column.distinct or column.type != "category"):
            earlier[name] = replace(column.rule)
    missing, quoted = options.missing_marks(table.names), set(table.quoted)
    return [
        Brief(name, forced.get(name), earlier.get(name), missing[name], name in quoted)
        for name in table.names
    ]


def _is_spare(table: Source, name: str, guess: Guess, tally: Tally) -> bool:
    """Left by a trailing separator, or by pandas."""
    unnamed = name in table.unnamed
    if unnamed and not any(str(cell).strip() for cell in tally):
        return True
    is_index = name in _INDEX_NAMES or (unnamed and name == table.names[0])
    return is_index and guess.rule.type == "integer" and len(table.names) > 1


def _rule_for(dtype: pl.DataType, known: Rule | None) -> Rule:
    kind: ColumnType
    if dtype.is_temporal():
        zoned = bool(getattr(dtype, "time_zone", None))
        if known and known.type == "datetime":
            return replace(known, timed=known.timed or dtype != pl.Date)
        return Rule(type="datetime", timed=dtype != pl.Date, zoned=zoned)
    if dtype.is_numeric():
        kind = "integer" if dtype.is_integer() else "number"
        if known and known.type in NUMERIC:
            return replace(known, type="number" if known.type == "number" else kind)
    else:
        kind = "boolean" if dtype == pl.Boolean else "image" if dtype == pl.Binary else "category"
        if known and (known.type == kind or (kind == "category" and known.type in WORDS)):
            return replace(known)
    return Rule(type=kind)
