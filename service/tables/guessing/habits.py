"""Every column's rule: what one column leaves in doubt, the habits of the whole file settle."""

import re
from datetime import datetime

from service.errors import InvalidError
from service.tables.guessing.column import Brief, Guess, Tally, guess_column
from service.tables.rules import NUMERIC, WORDS, Rule, is_mark, tidied
from service.tables.schema import ReadOptions
from service.wording import listed


def guess_rules(
    briefs: list[Brief], tallies: dict[str, Tally], options: ReadOptions, separator: str
) -> dict[str, Guess]:
    """Each column by itself, and then what one column proves for another."""
    cleaned = {name: _stripped(tally) for name, tally in tallies.items()}
    guesses = {brief.name: guess_column(brief, cleaned[brief.name], options) for brief in briefs}
    decimals: set[str] = set()
    orders: set[bool] = set()
    marks: set[str] = set()
    for name, guess in guesses.items():
        rule, texts = guess.rule, [cell for cell in cleaned[name] if isinstance(cell, str)]
        if rule.type not in WORDS:
            marks.update(filter(is_mark, texts))
        if not guess.rival and rule.type == "datetime" and rule.day_first is not None:
            orders.add(rule.day_first)
        if not guess.rival and rule.type in NUMERIC:
            decimals.update(rule.decimal for cell in texts if rule.decimal in cell[:-1])
    for brief in briefs:
        guess, tally = guesses[brief.name], cleaned[brief.name]
        if guess.rival:
            _settle(guess, brief.earlier, decimals, orders, separator)
        if guess.rule.type in WORDS:
            _mark_missing(guess, brief.name, tally, set() if brief.earlier else marks)
    return guesses


def doubt(name: str, guess: Guess) -> InvalidError:
    """The refusal of a column whose rival rule is still standing."""
    assert guess.rival
    first, second = (rule.read(guess.doubtful) for rule in (guess.rule, guess.rival))
    if isinstance(first, datetime):
        first, second = (f"{day.day} {day:%B}" for day in (first, second))
        remedy = "day_first=true or day_first=false"
    else:
        remedy = "decimal=. or decimal=,"
    return InvalidError(
        f"In column {name!r}, {guess.doubtful!r} could be {first} or {second}: set {remedy} to"
        " say which."
    )


def _stripped(tally: Tally) -> Tally:
    cleaned: Tally = {}
    for cell, weight in tally.items():
        cell = tidied(cell) if isinstance(cell, str) else cell
        if cell is not None and cell != "" and cell == cell:
            cleaned[cell] = cleaned.get(cell, 0) + weight
    return cleaned


def _settle(
    guess: Guess, earlier: Rule | None, decimals: set[str], orders: set[bool], separator: str
) -> None:
    """Choose between two readings by the other columns, the previous version or plain custom."""
    assert guess.rival
    rules = guess.rule, guess.rival
    if guess.rule.type == "datetime":
        order = next(iter(orders)) if len(orders) == 1 else earlier and earlier.day_first
        if order is None and re.match(r"\d+\.", guess.doubtful):
            order = True
        chosen = [rule for rule in rules if rule.day_first == order]
    else:
        decimal = next(iter(decimals)) if len(decimals) == 1 else None
        if not decimal and earlier and (earlier.type == "number" or earlier.grouped):
            decimal = earlier.decimal
        if not decimal and guess.rule.unit in ("$", "£", "USD", "GBP"):
            decimal = "."
        if not decimal and (separator in ("", ",") or (separator != ";" and "." in guess.doubtful)):
            decimal = "."
        chosen = [rule for rule in rules if rule.decimal == decimal]
    if chosen:
        guess.rule, guess.rival = chosen[0], None


def _mark_missing(guess: Guess, name: str, tally: Tally, marks: set[str]) -> None:
    """A mark is a category like any other, unless the file's numbers use it too."""
    found = sorted(cell for cell in tally if is_mark(cell) and cell not in guess.rule.missing)
    if any(re.fullmatch("[A-Z]{2}", str(cell)) and cell != "NA" for cell in tally):
        marks = marks - {"NA"}  # Namibia, North America.
    if missing := [mark for mark in found if mark in marks]:
        guess.rule.missing = guess.rule.missing + missing
        guess.notes.append(
            f"In column {name!r}, read as missing, as among the numbers: {listed(missing)}."
        )
    if kept := [mark for mark in found if mark not in marks]:
        guess.notes.append(
            f"In column {name!r}, kept as written: {listed(kept)}; missing={kept[0]} changes that."
        )
