"""Builds a dataset's next version from new rows, sharing the files of the old ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from algorithms.arrays import Ints
from service.errors import InvalidError
from service.tables.append_statistics import can_update, updated_columns
from service.tables.parquet import read_layout, row_count, write, write_batches
from service.tables.rules import NUMERIC, WORDS, Rule
from service.tables.schema import Column, TableInfo, match_names, require_name
from service.tables.series import read_series, stored_dtype
from service.tables.statistics import describe
from service.tables.stored import PIECE_BYTES, Part, StoredTable
from service.tables.written import as_written, has_offsets, in_utc, written_name
from service.wording import about, listed

# Each file costs every reader some time, so past this many the small ones are merged.
MAX_PARTS = 1000
# A part is left out of a merge if the parts after it hold at most this many times its rows.
_MERGE_RATIO = 10


def append_file(
    previous: StoredTable, added: Path, rules: dict[str, Rule], key: str | None, target: Path
) -> tuple[StoredTable, str]:
    """Append an uploaded table, whose columns have these rules. Return the result and a note."""
    columns = previous.info.columns
    names = _matched(columns, list(rules))
    joint = {column.name: _joint_rule(column, rules[names[column.name]]) for column in columns}
    new = pl.scan_parquet(added, glob=False)
    given = new.collect_schema()
    names |= {
        written_name(old): written_name(name)
        for old, name in names.items()
        if written_name(name) in given
    }
    new = new.select(pl.selectors.by_name(name).alias(old) for old, name in names.items())
    key = key and require_name(key, previous.names)
    table = append_rows(previous, new, joint, target, key)

    count = row_count(new)
    note = f"Added {count:,} rows to the {previous.info.rows:,} of the previous version"
    replaced = previous.info.rows + count - table.info.rows
    if not key:
        return table, f"{note}."
    return table, about([key], f"{note}; {replaced:,} gave way to a later row of the same {key!r}.")


def append_rows(
    previous: StoredTable,
    new: pl.LazyFrame,
    rules: dict[str, Rule],
    target: Path,
    key: str | None = None,
) -> StoredTable:
    """Return the old rows followed by the new, with what is not yet stored written to `target`.

    `new` has the old columns in their order, typed by `rules`. With `key`, the last row of each
    of its values replaces all the earlier ones.
    """
    columns = previous.info.columns
    retyped = [column.model_copy(update={"rule": rules[column.name]}) for column in columns]
    info = TableInfo(rows=previous.info.rows, columns=retyped)
    is_converted = any(_changes(column.rule, rules[column.name]) for column in columns)
    old = StoredTable(info, previous.parts)
    if is_converted:
        converted = target.with_suffix(".converted")
        if not write_batches(_converted(previous, rules), converted):
            write(new.clear(), converted)
        old = StoredTable.from_file(converted, info)
    if key:
        value = _key_values(new, key, rules[key])
        new = new.filter(value.is_last_distinct() | value.is_null())
    write(new, target)
    part = Part(target, read_layout(target))
    if key:
        part = replace(part, replaces=_replaced_positions(old, part, key, rules[key]))
    rows = old.info.rows + part.layout.rows - len(part.replaces)
    table = StoredTable(TableInfo(rows=rows, columns=retyped), [*old.parts, part])

    keeps_types = not is_converted and all(c.rule.type == rules[c.name].type for c in columns)
    if keeps_types and not len(part.replaces) and can_update(old, rows):
        described = updated_columns(info, part.scan, table.scan())
    else:
        # A column that had no value until now may turn out to hold free text.
        guessed = {column.name for column in columns if not column.distinct}
        is_small = rows * table.row_bytes(table.names) <= PIECE_BYTES
        # Describing takes several queries, and each would open every part again.
        whole = table.scan().collect().rechunk().lazy() if is_small else table.scan()
        described = describe(whole, rules, guessed)[1]
    keep_identifiers(described, columns)
    table = replace(table, info=TableInfo(rows=rows, columns=described))
    if is_converted or len(table.replaced) > rows:
        return _merged(table, 0)
    return _merged(table, _large_parts(table)) if len(table.parts) > MAX_PARTS else table


def keep_identifiers(columns: list[Column], earlier: list[Column]) -> None:
    """Keep an identifier marked as one, though rows that are sent again repeat its values."""
    identifiers = {column.name for column in earlier if column.identifier}
    for column in columns:
        column.identifier |= column.name in identifiers


def _replaced_positions(old: StoredTable, part: Part, key: str, rule: Rule) -> Ints:
    """Find the old rows whose `key` the new part has too."""
    keys = old.scan(old.with_written([key]))
    keys = keys.select(key=_key_values(keys, key, rule)).with_row_index("row")
    new_keys = part.scan.select(key=_key_values(part.scan, key, rule))
    rows = keys.join(new_keys, on="key", how="semi").select("row").collect(engine="streaming")
    return old.positions(np.sort(rows["row"].to_numpy().astype(np.int64)))


def _key_values(rows: pl.LazyFrame, key: str, rule: Rule) -> pl.Expr:
    """Select the values of `key`. Local times are compared in UTC, since an hour can come twice."""
    values = pl.selectors.by_name(key).as_expr()
    if has_offsets(key, rule, rows.collect_schema()):
        return in_utc(key, rule).fill_null(values)
    return values


def _large_parts(table: StoredTable) -> int:
    """Count the leading parts that are too large to be worth writing again."""
    rows_after = table.starts[-1] - table.starts[1:]
    is_small = np.diff(table.starts) * _MERGE_RATIO < rows_after
    return int(np.argmax(is_small))


def _merged(table: StoredTable, kept: int) -> StoredTable:
    """Write the parts after the first `kept` as one, without the rows that were replaced."""
    target, start = table.parts[-1].path, int(table.starts[kept])
    merged, names = target.with_suffix(".merged"), table.with_written(table.names)
    write(table.scan_span(slice(start, int(table.starts[-1])), names), merged)
    merged.replace(target)
    replaces = np.sort(np.concatenate([part.replaces for part in table.parts[kept:]]))
    part = Part(target, read_layout(target), replaces[replaces < start])
    return StoredTable(table.info, [*table.parts[:kept], part])


def _matched(columns: list[Column], given: list[str]) -> dict[str, str]:
    """Map the name of each old column to its name in the new file."""
    found = match_names([column.name for column in columns], given)
    absent = [column.name for column in columns if column.name not in found]
    used = set(found.values())
    extra = [name for name in given if name not in used]
    if absent or extra or len(found) != len(given):
        wrong = {"lacks": absent, "adds": extra}
        faults = [f"{fault} {listed(names)}" for fault, names in wrong.items() if names]
        raise InvalidError(
            f"To be appended, a file needs the dataset's columns, but this one"
            f" {' and '.join(faults) or 'has too few'}."
        )
    return found


def _joint_rule(column: Column, rule: Rule) -> Rule:
    earlier = column.rule
    if earlier.unit and rule.unit and earlier.unit != rule.unit:
        raise InvalidError(
            f"Column {column.name!r} is in {rule.unit} here, but in {earlier.unit} in the dataset."
        )
    alike = (earlier.type in WORDS) == (rule.type in WORDS)
    missing = list(dict.fromkeys(earlier.missing * alike + rule.missing))
    joint = replace(rule, unit=rule.unit or earlier.unit, missing=missing)
    # The new file's way to write dates and numbers counts only where the dataset showed none.
    if rule.type == earlier.type and earlier.day_first is not None:
        joint.day_first = earlier.day_first
    if rule.type in NUMERIC and earlier.shows_decimal:
        joint.decimal, joint.grouped = earlier.decimal, earlier.grouped or rule.grouped
    return joint


def _changes(earlier: Rule, rule: Rule) -> bool:
    """Return whether the stored values of a column may differ under its new rule."""
    if stored_dtype(earlier) != stored_dtype(rule):
        return True
    if rule.type in WORDS:
        return earlier.missing != rule.missing
    return earlier.missing_numbers != rule.missing_numbers


def _converted(old: StoredTable, rules: dict[str, Rule]) -> Iterator[pl.DataFrame]:
    """Read the old rows again by the new rules."""
    for batch in old.pieces(old.with_written(old.names)):
        columns = []
        for name, rule in rules.items():
            # Only the uploaded text says what a number or a time is as a category or a duration.
            from_text = batch[name].dtype == pl.Time or (
                rule.type in WORDS
                and batch[name].dtype != pl.String
                and written_name(name) in batch
            )
            values, refused = read_series(
                rule, as_written(batch, name) if from_text else batch[name]
            )
            if refused or (rule.type == "integer" and values.dtype != pl.Int64):
                raise InvalidError(
                    f"The dataset's old rows do not fit type {rule.type} in column {name!r}."
                )
            columns.append(values.cast(stored_dtype(rule)).alias(name))
        yield batch.with_columns(columns)
