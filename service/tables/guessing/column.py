"""The rule for one column, from a tally of its cells."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, TypeAlias

from service.errors import InvalidError
from service.tables.dates import has_time, has_zone
from service.tables.names import named_as_id
from service.tables.rules import WORDS, ColumnType, Rule, is_mark, is_whole
from service.tables.schema import ReadOptions
from service.tables.series import is_int64
from service.wording import listed

Tally: TypeAlias = dict[Any, float]
"""Some of a column's cells, and about how many rows each stands for."""

MAX_STRAYS = 100
CODE = r"^\s*0[0-9]+\s*$"
"""A number would lose its leading zeros."""

_CODE = re.compile(CODE)
_PHONE = re.compile(r"\+[0-9 ]{9,}")
_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?|zł|元|円"
_MEASURE = r"[%‰]|°[CF]?|[kmµ]?g|[kcm]?m[²³23]?|m?l|lbs?|oz|ft|ms|s|h|min|km/h|mph|[kMG]B|kWh?|k?Hz"
_DIGITS = r"[0-9.,]([0-9.,'’\s]*[0-9])?"
_UNIT = re.compile(
    rf"\(?[-+−]?(?:(?P<before>{_CURRENCY})\s?-?{_DIGITS}"
    rf"|{_DIGITS}(?:\s?(?P<after>{_CURRENCY}|{_MEASURE})|\s(?P<word>[^\W\d_]{{1,12}})))\)?"
)
_EXCUSE = re.compile(
    r"(?i)unknown|unk|error|err|refused|pending|tbd|n\.?d\.?|no data|not .*|-?inf.*"
)


@dataclass
class Brief:
    """What is known about a column before its cells are seen."""

    name: str
    forced: ColumnType | None
    earlier: Rule | None
    """Its rule in the previous version."""
    missing: list[str]
    quoted: bool


@dataclass
class Guess:
    rule: Rule
    notes: list[str] = field(default_factory=list)
    rival: Rule | None = None
    """Another rule that reads all the same cells, as other values."""
    doubtful: Any = None
    """A cell on which the two differ."""
    empty: bool = False
    could_be_numbers: bool = False
    """It is taken for words, but the tally is too small a part to be sure."""


def guess_column(brief: Brief, tally: Tally, options: ReadOptions) -> Guess:
    """The plainest rule that reads all but stray cells, and its rival if there is one."""
    missing = brief.missing
    wanted = brief.forced or (brief.earlier.type if brief.earlier else None)
    if wanted == "image" or any(isinstance(cell, bytes) for cell in tally):
        return Guess(Rule(type="image"))
    if wanted and wanted in WORDS:
        kept = brief.earlier.missing if brief.earlier and not brief.forced else []
        return Guess(Rule(type=wanted, missing=list(dict.fromkeys(missing + kept))))
    cells = {cell: weight for cell, weight in tally.items() if cell not in missing}
    cells = {cell: weight for cell, weight in cells.items() if not is_mark(cell)}
    words = Guess(Rule(type="category", missing=missing))
    if not cells:
        rule = Rule(type=wanted or "category", missing=missing)
        return Guess(rule if brief.forced else brief.earlier or rule, empty=True)

    kinds = [wanted] if wanted else ["boolean", "number", "datetime"]
    rules, strays = _best_rules(kinds, cells, missing, options, bool(wanted))
    readable = [cell for cell in cells if cell not in strays]
    share = sum(strays.values()) / sum(cells.values())
    if strays:
        _refuse_mixed_dates(brief.name, rules[0], strays, sum(cells.values()), options)
    if strays and not _are_strays(strays, readable, share, brief, bool(wanted)):
        if brief.forced or (wanted and options.append):
            raise InvalidError(
                f"Column {brief.name!r} is to be of type {wanted}, but holds {listed(strays, 3)}:"
                f" list such cells in missing, or set types={brief.name}:category."
            )
        if wanted:
            return _changed(brief, tally, options)
        words.could_be_numbers = len(strays) < MAX_STRAYS / 2
        if share < 0.5:
            words.notes.append(
                f"Column {brief.name!r} is read as categories, because among its {rules[0].type}s"
                f" are {listed(strays, 3)}; missing or types={brief.name}:{rules[0].type} changes"
                " that."
            )
        return words

    if not brief.forced and (reason := _why_codes(rules[0], readable, brief)):
        words.notes.append(f"Column {brief.name!r} is kept as written, because {reason}.")
        return words
    rules = [_fitted(rule, readable, brief, list(map(str, strays))) for rule in rules]
    guess = Guess(rules[0])
    for rival in rules[1:]:
        for cell in readable:
            if not guess.rival and rival.read(cell) != rules[0].read(cell):
                guess.rival, guess.doubtful = rival, cell
    if len(rules) > 1 and not guess.rival:
        guess.rule.day_first = brief.earlier.day_first if brief.earlier else None
    if strays:
        guess.notes.append(
            f"In column {brief.name!r}, read as missing among the {rules[0].type}s:"
            f" {listed(strays)}; types={brief.name}:category keeps them."
        )
    return guess


def _changed(brief: Brief, tally: Tally, options: ReadOptions) -> Guess:
    guess = guess_column(replace(brief, earlier=None), tally, options)
    guess.notes.append(f"Column {brief.name!r} no longer fits its type in the previous version.")
    return guess


def _best_rules(
    kinds: list[Any], cells: Tally, missing: list[str], options: ReadOptions, wanted: bool
) -> tuple[list[Rule], Tally]:
    """The rules that read the most rows, plainest first, and the cells that they cannot read."""
    best: list[Rule] = []
    strays, least = cells, (float("inf"), False)
    for kind in kinds:
        for rule in _candidates(kind, cells, missing, options):
            unread = {cell: cells[cell] for cell in cells if not _reads(rule, cell, wanted)}
            if (fault := (sum(unread.values()), _mixes_notations(rule, cells))) < least:
                best, strays, least = [rule], unread, fault
            elif fault == least and unread.keys() == strays.keys() and rule.type == best[0].type:
                best.append(rule)
        if not strays:
            break
    return best, strays


def _candidates(kind: Any, cells: Tally, missing: list[str], options: ReadOptions) -> list[Rule]:
    if kind == "boolean":
        return [Rule(type=kind, missing=missing)]
    if kind == "datetime":
        orders = (True, False) if options.day_first is None else (options.day_first,)
        return [Rule(type=kind, missing=missing, day_first=order) for order in orders]
    texts = {cell: weight for cell, weight in cells.items() if isinstance(cell, str)}
    unit, symbols = _unit(texts), set("".join(texts))
    decimals = [options.decimal] if options.decimal else [".", ","]
    plain = symbols <= set("0123456789+-")
    return [
        Rule(type="integer", missing=missing, decimal=decimal, grouped=grouped, unit=unit)
        for grouped in (False, True)
        for decimal in decimals
    ][: 1 if plain else None]


def _unit(texts: Tally) -> str:
    """The currency or unit that nearly all the numbers bear."""
    units: Counter[str] = Counter()
    for cell, weight in texts.items():
        if found := _UNIT.fullmatch(cell[:60]):
            units[found["before"] or found["after"] or found["word"]] += weight  # type: ignore[assignment]
    numbers = sum(weight for cell, weight in texts.items() if re.search("[1-9]", cell))
    if len(units) != 1:
        return ""
    unit, weight = units.popitem()
    return unit if weight >= 0.8 * numbers or re.fullmatch(_CURRENCY, unit) else ""


def _mixes_notations(rule: Rule, cells: Tally) -> bool:
    """A rule of decimal commas can read 1.5, but that speaks against it."""
    if rule.decimal == ".":
        return False
    dotted = (cell for cell in cells if isinstance(cell, str) and "." in cell)
    digits = (re.sub(r"^[^0-9.,]+|[^0-9]+$", "", cell[:400]) for cell in dotted)
    return any(text and not rule.notation.number.fullmatch(text) for text in digits)


def _reads(rule: Rule, cell: Any, wanted: bool) -> bool:
    if rule.type == "boolean" and not wanted:
        return str(cell).lower() in ("true", "false")
    try:
        rule.read(cell)
    except ValueError:
        return False
    return True


def _are_strays(
    strays: Tally, readable: list[Any], share: float, brief: Brief, wanted: bool
) -> bool:
    """Whether the cells that fit no rule are slips and excuses, and not values of their own."""
    if not readable or len(strays) > MAX_STRAYS:
        return False
    texts = list(map(str, strays))
    if brief.forced or all(map(_EXCUSE.fullmatch, texts)):
        return share < 0.9
    with_digits = [text for text in texts if re.search("[0-9]", text)]
    if wanted:
        return share <= (0.05 if with_digits else 0.5)
    if named_as_id(brief.name) or sum(bool(re.match("[A-Z]+-?[0-9]", t)) for t in texts) > 2:
        return False
    rows = sum(strays.values()) / share
    if len(readable) <= 12 and rows > 3 * len(readable):
        # Among a few values that repeat, a word that repeats too is one more: 1, 2, 3+.
        return share <= 0.05 and max(strays.values()) < max(3, rows / 200)
    few = len(strays) <= 3 and len(readable) >= 3 and not with_digits
    return share <= (1 / 3 if few else 0.05) or (len(strays) == 1 and share <= 0.1)


def _refuse_mixed_dates(
    name: str, rule: Rule, strays: Tally, rows: float, options: ReadOptions
) -> None:
    """Dates in the other order are no strays: they put the ambiguous ones in doubt."""
    order = rule.day_first if rule.type == "datetime" else options.day_first
    swapped = Rule(type="datetime", day_first=not order)
    others = [cell for cell in strays if order is not None and _reads(swapped, cell, True)]
    if others and sum(strays.values()) - sum(strays[cell] for cell in others) < rows / 2:
        raise InvalidError(
            f"In column {name!r}, {others[0]!r} has the {'month' if order else 'day'} first, unlike"
            f" {'other dates' if options.day_first is None else 'what day_first says'}: write them"
            f" one way, or set day_first or types={name}:category."
        )


def _why_codes(rule: Rule, readable: list[Any], brief: Brief) -> str | None:
    """Why cells that could be read as values are not."""
    texts = [cell for cell in readable if isinstance(cell, str)]
    if rule.type == "datetime":
        return None
    if code := next(filter(_CODE.match, texts), None):
        return f"{code!r} has a leading zero"
    values = list(map(rule.read, readable))
    if all(isinstance(value, int | None) for value in values):
        large = (
            cell
            for cell, value in zip(readable, values, strict=True)
            if value and not is_int64(value)
        )
        if code := next(large, None):
            return f"{code!r} is too long for an integer"
        if texts and all(map(_PHONE.fullmatch, texts)):
            return "it holds telephone numbers"
        if (
            brief.quoted
            and not brief.earlier
            and rule.type != "boolean"
            and all(map(str.isdigit, texts))
        ):
            return "the file gives it as text" if texts else None
    return None


def _fitted(rule: Rule, readable: list[Any], brief: Brief, strays: list[str]) -> Rule:
    """The rule with the narrowest type that holds the cells."""
    earlier = brief.earlier if not brief.forced else None
    rule = replace(rule, missing=rule.missing + sorted(strays))
    if rule.type == "datetime":
        rule.timed = any(map(_is_timed, readable)) or bool(earlier and earlier.timed)
        rule.zoned = any(map(_is_zoned, readable)) or bool(earlier and earlier.zoned)
    elif rule.type == "integer":
        broken = [cell for cell in readable if not _is_integer(rule.read(cell))]
        if broken and brief.forced == "integer":
            raise InvalidError(
                f"Column {brief.name!r} is to be of type integer, but holds {listed(broken, 3)}:"
                f" set types={brief.name}:number."
            )
        if broken or "number" in (brief.forced, earlier and earlier.type):
            rule = replace(rule, type="number")
    return rule


def _is_integer(value: Any) -> bool:
    return value is None or is_int64(value) or (isinstance(value, float) and is_whole(value))


def _is_timed(cell: Any) -> bool:
    return has_time(cell) if isinstance(cell, str) else type(cell) is not date


def _is_zoned(cell: Any) -> bool:
    return has_zone(cell) if isinstance(cell, str) else bool(getattr(cell, "tzinfo", None))
