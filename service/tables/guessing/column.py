"""Guesses the rule for one column from a count of its cells."""

import re
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from itertools import product
from typing import Any

from service.errors import InvalidError
from service.tables import names
from service.tables.dates import has_time
from service.tables.guessing.candidates import CellCounts, ColumnHints, best_rules, reads
from service.tables.rules import NO_VALUE, NUMERIC, WORDS, Rule, is_mark, is_whole
from service.tables.schema import ReadOptions
from service.tables.series import is_int64
from service.wording import listed

MAX_UNPARSED = 100
"""A column with more distinct cells than this that fit no rule is a column of words."""
LEADING_ZERO = r"^\s*0[0-9]+\s*$"
"""The pattern of a code that would lose its leading zeros as a number."""

_LEADING_ZERO = re.compile(LEADING_ZERO)
_PHONE = re.compile(r"\+[0-9 ]{9,}")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,30})?")
_OR_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_NO_DATE = re.compile(r"[-/.: 0]+|9{6,8}|-1")
_MONTH_AND_TWO_DIGITS = re.compile(r"[^\W\d]+\.?[-/ ](\d\d)")


@dataclass
class Guess:
    """The rule for a column, and what is still in doubt about it."""

    rule: Rule
    notes: list[str] = field(default_factory=list)
    rival: Rule | None = None
    """Another rule that reads all the same cells as other values."""
    ambiguous_cell: Any = None
    """A cell on which the two differ."""
    settled: bool = False
    """Whether the rest of the file, or the previous version, chose `rule` over its rival."""
    empty: bool = False
    """Whether no cell with a value has been seen."""
    could_be_numbers: bool = False
    """Whether it is taken for words on too small a sample to be sure."""


def guess_column(hints: ColumnHints, counts: CellCounts, options: ReadOptions) -> Guess:
    """Choose the plainest rule that reads all but a few cells, and its rival if there is one."""
    name, missing, earlier = hints.name, hints.missing, hints.earlier
    wanted = hints.forced or (earlier.type if earlier else None)
    if wanted == "image" or any(isinstance(cell, bytes) for cell in counts):
        return Guess(Rule(type="image"))
    if wanted and wanted in WORDS:
        kept = earlier if earlier and not hints.forced else Rule(type=wanted)
        missing = list(dict.fromkeys(missing + kept.missing))
        return Guess(Rule(type=wanted, missing=missing, digits=kept.digits))
    cells = {cell: n for cell, n in counts.items() if cell not in missing and not is_mark(cell)}
    words = Guess(Rule(type="category", missing=missing))
    if not cells:
        if earlier and not hints.forced:
            return Guess(replace(earlier, missing=missing + earlier.missing), empty=True)
        return Guess(Rule(type=wanted or "category", missing=missing), empty=True)
    if plain := _plain_numbers(hints, cells, options):
        return plain

    rules, unparsed = best_rules(_kinds(hints, cells), cells, hints, options, bool(wanted))
    readable = [cell for cell in cells if cell not in unparsed]
    share = sum(unparsed.values()) / sum(cells.values())
    if unparsed:
        _refuse_mixed_dates(name, rules[0], unparsed, sum(cells.values()), options)
    if unparsed and not _may_be_missing(rules[0], unparsed, readable, share, hints):
        if hints.forced or (wanted and options.append):
            raise InvalidError(
                f"Column {name!r} is to be of type {wanted}, but holds {listed(unparsed, 3)}:"
                f" list such cells in missing, or set types={name}:category."
            )
        if wanted:
            guess = guess_column(replace(hints, earlier=None), counts, options)
            guess.notes.append(f"Column {name!r} no longer fits its type in the previous version.")
            return guess
        words.could_be_numbers = len(unparsed) < MAX_UNPARSED / 2
        if share < 0.5:
            kind = "number" if rules[0].type in NUMERIC else rules[0].type
            words.notes.append(
                f"Column {name!r} is read as categories, because among its {kind}s are"
                f" {listed(unparsed, 3)}; missing or types={name}:{kind} changes that."
            )
        return words

    if not hints.forced and (reason := _why_codes(rules[0], readable, hints)):
        words.notes.append(f"Column {name!r} is kept as written, because {reason}.")
        return words
    return _chosen(rules, readable, unparsed, hints, options)


def _chosen(
    rules: list[Rule],
    readable: list[Any],
    unparsed: CellCounts,
    hints: ColumnHints,
    options: ReadOptions,
) -> Guess:
    """Take the first of equally good rules, with the `unparsed` cells as missing values.

    Another of them that reads some cell differently becomes its rival.
    """
    name, missing = hints.name, hints.missing + sorted(map(str, unparsed))
    fit = _fitted_to_dates if rules[0].type == "datetime" else _fitted_to_numbers
    rule, *others = (fit(replace(one, missing=missing), readable, hints, options) for one in rules)
    guess = Guess(rule)
    for other, cell in product(others, readable):
        if other.read(cell) != rule.read(cell):
            guess.rival, guess.ambiguous_cell = other, cell
            break
    if others and not guess.rival:
        rule.day_first = hints.earlier.day_first if hints.earlier else None
    if unparsed:
        guess.notes.append(
            f"In column {name!r}, read as missing among the {rule.type}s: {listed(unparsed)};"
            f" types={name}:category keeps them."
        )
    if rule.unit == "%" and (bare := [c for c in readable if "%" not in str(c) and rule.read(c)]):
        guess.notes.append(
            f"Column {name!r} is in %, so {listed(bare, 3)} without the sign count as percentages"
            f" too: {bare[0]} is {bare[0]}%."
        )
    return guess


def _plain_numbers(hints: ColumnHints, cells: CellCounts, options: ReadOptions) -> Guess | None:
    """Guess plainly written numbers without trying every rule, which wide tables cannot afford."""
    earlier, texts = hints.earlier, list(map(str, cells))
    if hints.forced or hints.quoted or hints.missing or options.decimal == ",":
        return None
    if earlier and (earlier.type not in NUMERIC or earlier.duration or earlier.negative):
        return None
    if earlier and earlier.unit and options.append:
        return None
    if not all(map(_PLAIN_NUMBER.fullmatch, texts)):
        return None
    whole = all(float(text).is_integer() for text in texts)
    if whole and (names.named_as_date(hints.name) or names.named_as_postcode(hints.name)):
        return None
    widened = earlier is not None and earlier.type == "number"
    guess = Guess(Rule(type="integer" if whole and not widened else "number"))
    dotted = [cell for cell in cells if isinstance(cell, str) and "." in cell]
    if dotted and not options.decimal and all(map(_OR_THOUSANDS.fullmatch, dotted)):
        guess.rival = Rule(type="number" if widened else "integer", decimal=",", grouped=True)
        guess.ambiguous_cell = dotted[0]
    return guess


def _kinds(hints: ColumnHints, cells: CellCounts) -> list[str]:
    """List the kinds of rule to try. Of two that read equally many cells, the first is taken."""
    if hints.forced:
        return ["number", "duration"] if hints.forced == "number" else [hints.forced]
    if earlier := hints.earlier:
        if earlier.type == "time":
            return ["time", "duration"]
        return ["duration" if earlier.duration else earlier.type]
    if not any(re.search(r"\d", str(cell)) for cell in cells):
        return ["boolean"]
    if names.named_as_date(hints.name):
        rule, others = Rule(type="datetime"), [str(cell) for cell in cells]
        others = [cell for cell in others if not _NO_DATE.fullmatch(cell)]
        if others and all(cell.isdigit() and _is_modern(rule, cell) for cell in others):
            return ["datetime"]
    clocks = ["duration"] if names.named_as_duration(hints.name) else ["time", "duration"]
    return ["boolean", "number", "datetime", *clocks]


def _is_modern(rule: Rule, cell: str) -> bool:
    """Whether a cell is a date between 1800 and 2200, or in 9999, which means "no end"."""
    moment = rule.stated_moment(cell)
    return moment is not None and (1800 < moment.year < 2200 or moment.year == 9999)


def _may_be_missing(
    rule: Rule, unparsed: CellCounts, readable: list[Any], share: float, hints: ColumnHints
) -> bool:
    """Whether the unparsed cells are few enough to be typos or missing-value markers."""
    if not readable or len(unparsed) > MAX_UNPARSED:
        return False
    texts = list(map(str, unparsed))
    if rule.type == "datetime" and all(map(_NO_DATE.fullmatch, texts)):
        return share < 0.9
    if hints.forced or all(map(NO_VALUE.fullmatch, texts)):
        return share < 0.9
    with_digits = [text for text in texts if re.search("[0-9]", text)]
    if hints.earlier:
        return share <= (0.05 if with_digits else 0.5)
    codes = sum(bool(re.match("[A-Z]+-?[0-9]", text)) for text in texts)
    if names.named_as_id(hints.name) or names.named_as_code(hints.name) or codes > 2:
        return False
    rows = sum(unparsed.values()) / share
    if len(readable) <= 12 and rows > 3 * len(readable):
        # Among a few values that repeat, a word that repeats too is one more: 1, 2, 3+.
        return share <= 0.05 and max(unparsed.values()) < max(3, rows / 200)
    few = len(unparsed) <= 3 and len(readable) >= 3 and not with_digits
    # Many different fractions are measurements, which would be of no use as categories.
    fractions = sum(isinstance(rule.read(cell), float) for cell in readable)
    few |= fractions > max(12, len(readable) / 2)
    return share <= (1 / 3 if few else 0.05) or (len(unparsed) == 1 and share <= 0.1)


def _refuse_mixed_dates(
    name: str, rule: Rule, unparsed: CellCounts, rows: float, options: ReadOptions
) -> None:
    """Refuse dates in both orders, since they put every ambiguous date in doubt."""
    order = rule.day_first if rule.type == "datetime" else options.day_first
    swapped = Rule(type="datetime", day_first=not order)
    others = [cell for cell in unparsed if order is not None and reads(swapped, cell, True)]
    if others and sum(unparsed.values()) - sum(unparsed[cell] for cell in others) < rows / 2:
        raise InvalidError(
            f"In column {name!r}, {others[0]!r} has the {'month' if order else 'day'} first, unlike"
            f" {'other dates' if options.day_first is None else 'what day_first says'}: write them"
            f" one way, or set day_first or types={name}:category."
        )


def _why_codes(rule: Rule, readable: list[Any], hints: ColumnHints) -> str | None:
    """Say why cells that read as numbers or dates should stay as written, or return None."""
    texts = [cell for cell in readable if isinstance(cell, str)]
    if rule.type == "datetime":
        ends = {int(found[1]) for found in map(_MONTH_AND_TWO_DIGITS.fullmatch, texts) if found}
        if not hints.earlier and ends and min(ends) <= 5 and 28 <= max(ends) <= 31:
            return f"{texts[0]!r} seems to be a day without a year"
        is_short = bool(texts) and all(re.fullmatch(r"\d\d/\d\d", text) for text in texts)
        if is_short and not hints.earlier and not names.named_as_month(hints.name):
            return f"{texts[0]!r} could be a month, a day or a score"
    if rule.type not in NUMERIC or rule.duration:
        return None
    code = next(filter(_LEADING_ZERO.match, texts), None)
    # Months, days and hours are often filled with zeros, and are numbers all the same.
    digits = 4 if names.named_as_calendar_part(hints.name) else 2 if hints.earlier else 0
    if code and max(map(len, texts)) > digits:
        return f"{code!r} has a leading zero"
    values = list(map(rule.read, readable))
    if not all(isinstance(value, int | None) for value in values):
        return None
    for cell, value in zip(readable, values, strict=True):
        if value and not is_int64(value):
            return f"{cell!r} is too long for an integer"
    if texts and all(map(_PHONE.fullmatch, texts)):
        return "it holds telephone numbers"
    if not hints.earlier and names.named_as_postcode(hints.name):
        return "it holds postcodes"
    if hints.quoted and not hints.earlier and texts and all(map(str.isdigit, texts)):
        return "the file gives it as text"
    return None


def _fitted_to_numbers(
    rule: Rule, readable: list[Any], hints: ColumnHints, options: ReadOptions
) -> Rule:
    """Widen an integer rule to numbers if the cells or the previous version need that."""
    if rule.type != "integer":
        return rule
    earlier = hints.earlier if not hints.forced else None
    if options.append and earlier and rule.unit == "%" and not earlier.unit:
        raise InvalidError(
            f"Column {hints.name!r} is in % here, but in plain numbers in the dataset: write them"
            f" one way, or set types={hints.name}:number if 12% is 12 there."
        )
    broken = [cell for cell in readable if not _is_integer(rule.read(cell))]
    if broken and hints.forced == "integer":
        raise InvalidError(
            f"Column {hints.name!r} is to be of type integer, but holds {listed(broken, 3)}:"
            f" set types={hints.name}:number."
        )
    widened = broken or "number" in (hints.forced, earlier and earlier.type)
    return replace(rule, type="number") if widened else rule


def _is_integer(value: Any) -> bool:
    return value is None or is_int64(value) or (isinstance(value, float) and is_whole(value))


def _fitted_to_dates(
    rule: Rule, readable: list[Any], hints: ColumnHints, options: ReadOptions
) -> Rule:
    """Complete a date rule with the century of short years and the handling of time zones."""
    earlier = hints.earlier if hints.earlier and hints.earlier.type == "datetime" else None
    timed = any(isinstance(cell, datetime) or has_time(str(cell)) for cell in readable)
    rule = replace(rule, timed=timed or bool(earlier and earlier.timed))
    rule.last_year = _last_year(rule, readable, hints.name)
    moments = filter(None, map(rule.stated_moment, readable))
    stated = (moment.utcoffset() for moment in moments)
    offsets = {offset // timedelta(minutes=1) for offset in stated if offset is not None}
    if earlier and earlier.timed and (options.append or not offsets):
        return replace(
            rule, zoned=earlier.zoned, local=not earlier.zoned, utc_offset=earlier.utc_offset
        )
    rule.zoned = offsets == {0}
    rule.local = not rule.zoned
    # Offsets within an hour of each other are one place, with and without summer time.
    if offsets and 0 not in offsets and max(offsets) - min(offsets) <= 60:
        rule.utc_offset = min(offsets)
    return rule


def _last_year(rule: Rule, readable: list[Any], name: str) -> int:
    """Place two-digit years so that they lie closest together, and no birth in the future."""
    now = date.today().year
    if names.named_as_birth(name):
        return now

    def span(last_year: int) -> int:
        moments = map(replace(rule, last_year=last_year).stated_moment, readable[:200])
        years = [moment.year for moment in moments if moment]
        return max(years, default=0) - min(years, default=0)

    return min(now + 20, now, now + 50, key=span)
