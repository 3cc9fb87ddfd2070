"""Puts the guesses about cells into words. Columns that are read the same way share a note."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from service.tables.guessing.candidates import CellCounts
from service.tables.guessing.column import Guess
from service.tables.rules import NUMERIC, WORDS, Rule, folded, is_mark
from service.tables.schema import Column, ReadOptions
from service.wording import about, listed


def reading_notes(
    guesses: dict[str, Guess], counts: dict[str, CellCounts], options: ReadOptions
) -> list[str]:
    """Say how the cells were read, wherever that is not plain."""
    shared: dict[str, list[str]] = {}
    for name, guess in guesses.items():
        for reading in _readings(guess.rule, counts[name]):
            shared.setdefault(reading, []).append(name)
    notes = [about(names, f"{reading} in {_columns(names)}.") for reading, names in shared.items()]
    if options.missing:
        notes.append(f"Read as missing on request: {listed(options.missing.split(','))}.")
    return notes + [about([name], note) for name, guess in guesses.items() for note in guess.notes]


def column_notes(columns: list[Column]) -> list[str]:
    """Point out sentinels, categories that differ only in case, identifiers and free text."""
    notes = []
    for sentinel in dict.fromkeys(column.sentinel for column in columns if column.sentinel):
        names = [column.name for column in columns if column.sentinel == sentinel]
        note = (
            f"{sentinel} stands apart from the other values in {_columns(names)}; if it means that"
            f" there is no value, upload again with missing={sentinel}."
        )
        notes.append(about(names, note))
    for column in columns:
        values = list(map(str, column.commonest_values))
        spellings = Counter(map(folded, values))
        if twins := [value for value in values if spellings[folded(value)] > 1]:
            note = f"{listed(twins)} differ only in letter case, and are kept apart."
            notes.append(about([column.name], f"In column {column.name!r}, {note}"))
    findings = {
        "There are no values": [column.name for column in columns if not column.distinct],
        "Found identifiers": [column.name for column in columns if column.identifier],
        "Found free text": [column.name for column in columns if column.type == "text"],
    }
    return notes + [
        about(names, f"{what} in {_columns(names)}.") for what, names in findings.items() if names
    ]


def _readings(rule: Rule, counts: CellCounts) -> Iterator[str]:
    texts = [cell.strip() for cell in counts if isinstance(cell, str)]
    if rule.type not in WORDS:
        yield from (f"Read {mark!r} as missing" for mark in sorted(set(filter(is_mark, texts))))
    if rule.type in NUMERIC:
        if rule.decimal == "," and any("," in text for text in texts):
            yield "Read decimal commas"
        if rule.grouped:
            yield f"Read {'1,234' if rule.decimal == '.' else '1.234'} and the like as thousands"
        if rule.unit and any(rule.unit in text for text in texts):
            yield f"Took {rule.unit!r} off the numbers"
        for side in filter(None, (rule.negative, "OD")):
            marked = (text for text in texts if text.upper().removesuffix(".").endswith(side))
            if any(map(rule.notation.read, marked)):
                yield f"Read amounts marked {side} as negative"
        if rule.duration:
            short = any(text.count(":") == 1 for text in texts)
            yield "Read durations as seconds" + f", taking 1:30 for {rule.duration}," * short
    if rule.type == "datetime":
        moments = list(map(rule.stated_moment, texts[:200]))
        if moments != list(map(replace(rule, last_year=1000).stated_moment, texts[:200])):
            yield f"Read two-digit years as {rule.last_year - 99} to {rule.last_year}"
        if any(moment and moment.utcoffset() for moment in moments):
            yield "Kept the local hour of each time" if rule.local else "Brought times to UTC"
    if rule.type == "datetime" and rule.day_first is not None:
        yield f"Read dates with the {'day' if rule.day_first else 'month'} first"


def _columns(names: list[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {listed(names, 20)}"
