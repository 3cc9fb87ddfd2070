"""Guesses every column's rule. The rest of the file settles what one column leaves in doubt."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from service.errors import InvalidError
from service.tables.guessing.candidates import CellCounts, ColumnHints
from service.tables.guessing.column import Guess, guess_column
from service.tables.rules import NUMERIC, WORDS, Rule, is_mark, tidied
from service.tables.schema import ReadOptions
from service.wording import listed


@dataclass
class FileHints:
    """What is known about a file before its cells are seen."""

    columns: list[ColumnHints]
    options: ReadOptions
    """The options that the upload gives, which always apply."""
    inherited: ReadOptions
    """The previous version's options, which only settle what the file leaves in doubt."""
    separator: str


def guess_rules(hints: FileHints, counts: dict[str, CellCounts]) -> dict[str, Guess]:
    """Guess each column by itself, and then apply what one column proves to the others."""
    counts = {name: _stripped(cells) for name, cells in counts.items()}
    guesses = {
        one.name: guess_column(one, counts[one.name], hints.options) for one in hints.columns
    }
    # These are the conventions that some column proves, and those of them that are new there.
    proved: set[Any] = set()
    changed: set[Any] = set()
    marks: set[str] = set()
    for column in hints.columns:
        guess = guesses[column.name]
        rule, texts = guess.rule, [cell for cell in counts[column.name] if isinstance(cell, str)]
        if rule.type in WORDS:
            continue
        marks.update(filter(is_mark, texts))
        has_fractions = rule.type in NUMERIC and any(rule.decimal in cell[:-1] for cell in texts)
        if not guess.rival and not rule.duration and (has_fractions or rule.type == "datetime"):
            proved.add(_convention(rule))
            if not column.earlier or _convention(column.earlier) != _convention(rule):
                changed.add(_convention(rule))
    for column in hints.columns:
        guess = guesses[column.name]
        if guess.rival:
            _settle(guess, column.earlier, hints, changed, proved)
        if column.earlier and hints.options.append and hints.options.day_first is None:
            _refuse_other_order(column.name, guess.rule.day_first, column.earlier.day_first)
        if guess.rule.type in WORDS:
            shared_marks = set() if column.earlier else marks
            _mark_missing(guess, column.name, counts[column.name], shared_marks)
    return guesses


def ambiguity_error(name: str, guess: Guess) -> InvalidError:
    """Make the refusal of a column for which nothing chose between two rules."""
    assert guess.rival
    first, second = (rule.read(guess.ambiguous_cell) for rule in (guess.rule, guess.rival))
    if isinstance(first, datetime):
        first, second = (f"{day.day} {day:%B}" for day in (first, second))
        remedy = "day_first=true or day_first=false"
    else:
        remedy = "decimal=. or decimal=,"
    return InvalidError(
        f"In column {name!r}, {guess.ambiguous_cell!r} could be {first} or {second}: set {remedy}"
        " to say which."
    )


def _refuse_other_order(name: str, day_first: bool | None, earlier: bool | None) -> None:
    """Refuse to append dates whose day and month are in the other order than the dataset's."""
    if {day_first, earlier} == {True, False}:
        here, there = ("day", "month") if day_first else ("month", "day")
        raise InvalidError(
            f"In column {name!r}, this file has the {here} first, but the dataset has the {there}"
            f" first: correct the dates, or set day_first={str(day_first).lower()} for this file."
        )


def _stripped(counts: CellCounts) -> CellCounts:
    """Tidy the cells as a rule would, and leave out the empty ones and NaN."""
    cleaned: CellCounts = {}
    for cell, weight in counts.items():
        cell = tidied(cell) if isinstance(cell, str) else cell
        if cell is not None and cell != "" and cell == cell:
            cleaned[cell] = cleaned.get(cell, 0) + weight
    return cleaned


def _convention(rule: Rule) -> Any:
    """Return what tells a rule from its rival: whether the day is first, or the decimal mark."""
    return rule.day_first if rule.type == "datetime" else rule.decimal


def _settle(
    guess: Guess, earlier: Rule | None, hints: FileHints, changed: set[Any], proved: set[Any]
) -> None:
    """Choose between two readings by the first kind of evidence that favours just one.

    In order: other columns that are written in a new way, this column in the previous version, all
    other columns, the previous version's options, and what is usual for such a file.
    """
    assert guess.rival
    rules = {_convention(rule): rule for rule in (guess.rule, guess.rival)}
    cell, separator = guess.ambiguous_cell, hints.separator
    before: Any
    option: Any
    if guess.rule.type == "datetime":
        before, option = earlier and earlier.day_first, hints.inherited.day_first
        usual: Any = True if re.match(r"\d+\.", cell) else None
    else:
        before = earlier.decimal if earlier and earlier.shows_decimal else None
        option = hints.inherited.decimal
        in_english = guess.rule.unit in ("$", "£", "USD", "GBP") or separator in ("", ",")
        usual = "." if in_english or (separator != ";" and "." in cell) else None
        if usual and "." in cell and not (earlier and earlier.grouped):
            before = option = None  # Decimal commas never showed that a dot marks thousands.
        elif separator == "," and "." in cell and before == "," and not hints.options.append:
            before = option = usual = None  # The file and the previous version disagree.
    for evidence in (changed, {before}, proved, {option}, {usual}):
        if len(favoured := evidence & rules.keys()) == 1:
            guess.rule, guess.rival = rules.pop(favoured.pop()), rules.popitem()[1]
            guess.settled = True
            return


def _mark_missing(guess: Guess, name: str, counts: CellCounts, marks: set[str]) -> None:
    """Keep a mark such as NA as a category, unless the file's numbers use it too."""
    found = sorted(cell for cell in counts if is_mark(cell) and cell not in guess.rule.missing)
    if found and any(re.fullmatch("[A-Z]{2}", str(cell)) and cell != "NA" for cell in counts):
        marks = marks - {"NA"}  # Beside two-letter codes it is Namibia or North America.
    if missing := [mark for mark in found if mark in marks]:
        guess.rule.missing = guess.rule.missing + missing
        guess.notes.append(
            f"In column {name!r}, read as missing, as among the numbers: {listed(missing)}."
        )
    if kept := [mark for mark in found if mark not in marks]:
        guess.notes.append(
            f"In column {name!r}, kept as written: {listed(kept)}; missing={kept[0]} changes that."
        )
