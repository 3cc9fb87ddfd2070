"""Turns an uploaded file, or a frame that a job made, into a stored table."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.append import append_file, append_rows, keep_identifiers
from service.tables.files.formats import read_file
from service.tables.files.source import Source
from service.tables.guessing.candidates import ColumnHints
from service.tables.guessing.file_defaults import FileHints
from service.tables.guessing.notes import column_notes, reading_notes
from service.tables.guessing.verification import InferredSchema, write_typed
from service.tables.inheritance import Inheritance
from service.tables.parquet import flat, write
from service.tables.rules import NUMERIC, WORDS, ColumnType, Rule
from service.tables.schema import Column, ReadOptions, TableInfo, require_name
from service.tables.series import stored_dtype
from service.tables.statistics import describe
from service.tables.stored import StoredTable
from service.wording import about, columns_of, listed

_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__")


def ingest(
    source: Path,
    target: Path,
    options: ReadOptions,
    limits: Limits,
    previous: StoredTable | None = None,
    declared: Mapping[str, ColumnType] = {},
) -> StoredTable:
    """Read the file at `source` and write its table to `target` as Parquet.

    `declared` has the types that a database gave its columns. They take the place of guesses.
    """
    if options.key and not options.append:
        raise InvalidError("key says which old rows new ones replace, so it needs append=true.")
    inherited = Inheritance(options, previous.info if previous else None)
    with TemporaryDirectory(dir=target.parent) as folder, damage_explained(options):
        scratch = Path(folder)
        table = read_file(source, scratch, inherited, limits)
        hints, index = _file_hints(table, inherited), _index_column(table)
        guessed = {one.name for one in hints.columns if not (one.forced or one.earlier)}
        hints.columns[:] = [
            replace(one, forced=declared.get(one.name)) if one.name in guessed else one
            for one in hints.columns
        ]
        written = scratch / "table.parquet"
        schema = write_typed(table, hints, index, written, limits)
        rules = {name: guess.rule for name, guess in schema.guesses.items()}
        notes = _reading_notes(table, schema, inherited)
        if previous and options.append:
            known = {column.name for column in previous.info.columns}
            if index in rules and index not in known and rules[index].type == "integer":
                del rules[index]  # The dataset's own index was left out, and this one continues it.
                notes.append(about([index], f"Left out as a row index: {index!r}."))
            stored, note = append_file(previous, written, rules, options.key, target)
            notes.append(note)
        else:
            written.replace(target)
            rows, columns = describe(pl.scan_parquet(target, glob=False), rules, guessed)
            for column in columns:
                column.identifier |= column.name == index and _is_like_index(column, rows)
            stored = StoredTable.from_file(target, TableInfo(rows=rows, columns=columns))

    ambiguous = {name for name, guess in schema.guesses.items() if guess.rival}
    if previous and options.append:
        ambiguous &= {column.name for column in previous.info.columns if column.ambiguous}
    for column in stored.info.columns:
        column.ambiguous = column.name in ambiguous
    stored.info.notes = notes + column_notes(stored.info.columns)
    stored.info.note_columns = columns_of(stored.info.notes)
    stored.info.options = inherited.options()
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
    rules = {name: rule_for(kind, known.get(name)) for name, kind in table.collect_schema().items()}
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


def _file_hints(table: Source, inherited: Inheritance) -> FileHints:
    """Gather what the options and the previous version say about each of the file's columns."""
    options = inherited.given
    forced = {
        require_name(name, table.names): kind for name, kind in options.column_types().items()
    }
    missing = ReadOptions(missing=inherited.option("missing")).missing_marks(table.names)
    earlier, quoted = inherited.rules(table.names), set(table.quoted)
    columns = [
        ColumnHints(name, forced.get(name), earlier.get(name), missing[name], name in quoted)
        for name in table.names
    ]
    return FileHints(columns, options, inherited.offered(), table.separator)


def _index_column(table: Source) -> str | None:
    """Name the column that stands where pandas or R would have left a row index."""
    named = [name for name in _INDEX_NAMES if name in table.names]
    unnamed = [name for name in table.names[:1] if name in table.unnamed]
    return next(iter(named + unnamed), None) if len(table.names) > 1 else None


def _is_like_index(column: Column, rows: int) -> bool:
    """Whether the column holds what is left of a row index after filtering or shuffling."""
    if column.type != "integer" or column.distinct < max(0.9 * rows, 10):
        return False
    return 0 <= 2 * int(column.min or 0) <= int(column.max or 0)


def _reading_notes(table: Source, schema: InferredSchema, inherited: Inheritance) -> list[str]:
    """Say how the file was read. An inherited `decimal` or `day_first` stays only if it fits."""
    rules = [guess.rule for guess in schema.guesses.values()]
    marks = {rule.decimal for rule in rules if rule.type == "number" or rule.grouped}
    inherited.option("decimal", lambda mark: marks <= {mark})
    inherited.option("day_first", lambda order: all(r.day_first in (None, order) for r in rules))
    notes = inherited.notes() + table.notes + schema.aside.notes()
    if spare := [name for name in table.names if name not in schema.guesses]:
        note = f"Left out as unnamed, and empty or just a row index: {listed(spare)}."
        notes.append(about(spare, note))
    if unnamed := [name for name in schema.guesses if name in table.unnamed]:
        note = f"Named by position, as the header leaves them blank: {listed(unnamed)}."
        notes.append(about(unnamed, note))
    return notes + reading_notes(schema.guesses, schema.counts, inherited.options())


def rule_for(dtype: pl.DataType, known: Rule | None) -> Rule:
    """Return the rule for a column of typed values. A `known` rule is kept as far as it fits."""
    kind: ColumnType
    if dtype == pl.Time:
        return Rule(type="time")
    if dtype.is_temporal():
        zoned = bool(getattr(dtype, "time_zone", None))
        if known and known.type == "datetime":
            return replace(known, timed=known.timed or dtype != pl.Date)
        return Rule(type="datetime", timed=dtype != pl.Date, zoned=zoned, local=not zoned)
    if dtype.is_numeric():
        kind = "integer" if dtype.is_integer() else "number"
        if known and known.type in NUMERIC:
            return replace(known, type="number" if known.type == "number" else kind)
    else:
        kind = "boolean" if dtype == pl.Boolean else "image" if dtype == pl.Binary else "category"
        if known and (known.type == kind or (kind == "category" and known.type in WORDS)):
            return replace(known)
    return Rule(type=kind)
