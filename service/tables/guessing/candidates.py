"""The rules that might read a column, and the search for those that read most of it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from service.tables.numerals import CURRENCY, LEDGER_SIDE
from service.tables.rules import ColumnType, Rule
from service.tables.schema import ReadOptions

CellCounts: TypeAlias = dict[Any, float]
"""Some of a column's cells, and about how many rows each stands for."""

_MEASURE = r"[%‰]|°[CF]?|[kmµ]?g|[kcm]?m[²³23]?|m?l|lbs?|oz|ft|ms|s|h|min|km/h|mph|[kMG]B|kWh?|k?Hz"
_DIGITS = r"[0-9.,]([0-9.,'’\s]*[0-9])?"
_UNIT = re.compile(
    rf"\(?[-+−]?(?:(?P<before>{CURRENCY})\s*[-(]?{_DIGITS}"
    rf"|{_DIGITS}[-)]?(?:\s?(?P<after>{CURRENCY}|{_MEASURE})|\s(?P<word>[^\W\d_]{{1,12}})))[-+)]?"
)
_SURELY_DURATION = re.compile(r"\d:\d\d|^PT\d|\d ?[dhm][a-z]*,? ?\d+ ?[hms]")


@dataclass
class ColumnHints:
    """What is known about a column before its cells are seen."""

    name: str
    forced: ColumnType | None = None
    """The type that the upload's `types` gives it."""
    earlier: Rule | None = None
    """Its rule in the dataset's previous version."""
    missing: list[str] = field(default_factory=list)
    """The cells that the upload's `missing` names for it."""
    quoted: bool = False
    """Whether the file gives it as text on purpose."""


def best_rules(
    kinds: list[str], cells: CellCounts, hints: ColumnHints, options: ReadOptions, wanted: bool
) -> tuple[list[Rule], CellCounts]:
    """Find the rules that read the most rows, plainest first, and the cells that they cannot read.

    `kinds` are column types, or "duration". `wanted` says that they were asked for, not guessed.
    """
    best: list[Rule] = []
    unparsed, least = cells, (float("inf"), False)
    for kind in kinds:
        for rule in _candidates(kind, cells, hints, options, wanted):
            unread = {cell: cells[cell] for cell in cells if not reads(rule, cell, wanted)}
            if (fault := (sum(unread.values()), _mixes_notations(rule, cells))) < least:
                best, unparsed, least = [rule], unread, fault
            elif fault == least and unread.keys() == unparsed.keys() and rule.type == best[0].type:
                best.append(rule)
        if not unparsed:
            break
    return best, unparsed


def reads(rule: Rule, cell: Any, wanted: bool) -> bool:
    """Whether `rule` reads `cell`. A bare number is no evidence for booleans or for durations."""
    if rule.type == "boolean" and not wanted:
        return str(cell).lower() in ("true", "false")
    if rule.duration and not wanted and rule.notation.read(str(cell)):
        return False
    try:
        rule.read(cell)
    except ValueError:
        return False
    return True


def _candidates(
    kind: Any, cells: CellCounts, hints: ColumnHints, options: ReadOptions, wanted: bool
) -> list[Rule]:
    missing, earlier = hints.missing, hints.earlier
    if kind in ("boolean", "time"):
        return [Rule(type=kind, missing=missing)]
    if kind == "datetime":
        orders = (True, False) if options.day_first is None else (options.day_first,)
        return [Rule(type=kind, missing=missing, day_first=order) for order in orders]
    texts = {cell: weight for cell, weight in cells.items() if isinstance(cell, str)}
    if kind == "duration":
        # Lone units are not enough: 2D and 3D, or 1M and 3M, are more often labels.
        if not wanted and not any(_SURELY_DURATION.search(text[:400]) for text in texts):
            return []
        form = (earlier and earlier.duration) or _duration_form(texts)
        return [Rule(type="number", missing=missing, duration=form)]
    negative = _negative_side(texts, earlier)
    amounts = {LEDGER_SIDE.sub("", cell[:60]): weight for cell, weight in texts.items()}
    unit = _unit(amounts) or (earlier.unit if earlier and options.append else "")
    decimals = [options.decimal] if options.decimal else [".", ","]
    plain = not any(text.strip("0123456789+-") for text in texts)
    return [
        Rule(
            type="integer",
            missing=missing,
            decimal=decimal,
            grouped=grouped,
            unit=unit,
            negative=negative,
        )
        for grouped in (False, True)
        for decimal in decimals
    ][: 1 if plain else None]


def _duration_form(texts: CellCounts) -> str:
    """Take 42:05 for hours and minutes, as Excel does, unless 1:02:05 or 2:05.3 is beside it."""
    short = [text for text in texts if text.count(":") == 1]
    has_seconds = any(text.count(":") == 2 or re.search(r":\d\d[.,]", text) for text in texts)
    return "m:ss" if short and has_seconds else "h:mm"


def _negative_side(texts: CellCounts, earlier: Rule | None) -> str:
    """Debits are negative, unless only the credits are marked, as on a card statement."""
    if earlier and earlier.negative:
        return earlier.negative
    amounts = (text for text in texts if re.search("[1-9]", text))
    sides = {side[1].upper() if (side := LEDGER_SIDE.search(text)) else "" for text in amounts}
    if "CR" not in sides:
        return "DR" if "DR" in sides else ""
    return "CR" if sides == {"CR", ""} else "DR"


def _unit(texts: CellCounts) -> str:
    """Find the currency or unit that nearly all the numbers bear."""
    units: Counter[str] = Counter()
    for cell, weight in texts.items():
        if found := _UNIT.fullmatch(cell):
            units[found["before"] or found["after"] or found["word"]] += weight  # type: ignore[assignment]
    numbers = sum(weight for cell, weight in texts.items() if re.search("[1-9]", cell))
    if len(units) != 1:
        return ""
    unit, weight = units.popitem()
    return unit if weight >= 0.8 * numbers or re.fullmatch(CURRENCY, unit) else ""


def _mixes_notations(rule: Rule, cells: CellCounts) -> bool:
    """Whether a rule of decimal commas meets a cell such as 1.5, which speaks against it."""
    if rule.decimal == ".":
        return False
    dotted = (cell for cell in cells if isinstance(cell, str) and "." in cell)
    digits = (re.sub(r"^[^0-9.,]+|[^0-9]+$", "", cell[:400]) for cell in dotted)
    return any(text and not rule.notation.number.fullmatch(text) for text in digits)
