"""A new version made of the old rows and the new."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from service.errors import InvalidError
from service.tables.parquet import row_count, slices, write, write_batches
from service.tables.rules import WORDS, Rule
from service.tables.schema import Column, Previous, match_name, require_name
from service.tables.series import read_series, stored_dtype
from service.wording import listed


def append_rows(
    previous: Previous, added: Path, rules: dict[str, Rule], key: str | None, target: Path
) -> tuple[dict[str, Rule], str]:
    """Write both to `target`, in the old columns' names and order. Gives their rules and a note."""
    columns = previous.info.columns
    names = _matched(columns, list(rules))
    joint = {column.name: _joint_rule(column, rules[names[column.name]]) for column in columns}
    new = pl.scan_parquet(added, glob=False)
    new = new.select(**{old: pl.selectors.by_name(name) for old, name in names.items()})
    old = pl.scan_parquet(previous.path, glob=False)
    if any(_changes(column.rule, joint[column.name]) for column in columns):
        converted = added.with_name("converted.parquet")
        if write_batches(_converted(old, joint), converted):
            old = pl.scan_parquet(converted, glob=False)
        else:
            old = new.clear()
    if key is not None:
        key = require_name(key, list(joint))
        value = pl.selectors.by_name(key).as_expr()
        new = new.filter(value.is_last_distinct() | value.is_null())
        old = old.join(new.select(value), on=key, how="anti", maintain_order="left")
    write(pl.concat([old, new]), target)

    total, count = (row_count(pl.scan_parquet(path, glob=False)) for path in (target, added))
    note = f"Added {count:,} rows to the {previous.info.rows:,} of the previous version"
    replaced = previous.info.rows + count - total
    return joint, note + (
        f"; {replaced:,} gave way to a later row of the same {key!r}." if key else "."
    )


def _matched(columns: list[Column], given: list[str]) -> dict[str, str]:
    """For each old column, its name in the new file."""
    names = {column.name: match_name(column.name, given) for column in columns}
    found = {old: name for old, name in names.items() if name}
    absent = [old for old in names if old not in found]
    extra = [name for name in given if name not in found.values()]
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
    return replace(rule, unit=rule.unit or earlier.unit, missing=missing)


def _changes(earlier: Rule, rule: Rule) -> bool:
    return stored_dtype(earlier) != stored_dtype(rule) or earlier.missing != rule.missing


def _converted(old: pl.LazyFrame, rules: dict[str, Rule]) -> Iterator[pl.DataFrame]:
    for batch in slices(old):
        columns = {}
        for name, rule in rules.items():
            values, refused = read_series(rule, batch[name])
            if refused or (rule.type == "integer" and values.dtype != pl.Int64):
                raise InvalidError(
                    f"The dataset's old rows do not fit type {rule.type} in column {name!r}."
                )
            columns[name] = values.cast(stored_dtype(rule))
        yield pl.DataFrame(columns)
