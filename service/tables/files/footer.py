"""Recognises lines at the end of a file or sheet that are totals or remarks, and not data."""

import re
from math import isclose, nan

import polars as pl

from service.tables.files.lines import TOTAL, is_value, is_word, rough_numbers
from service.tables.rules import NO_VALUE, is_mark

_STATISTIC = re.compile(r"(?i)(average|avg|mean|median|count|min|max|overall|all|total .*)\W*")
_REMARK = re.compile(
    r"(?i)[#*©(]|.*: |\d+ (rows?|records?)\b|(source|notes?|generated|exported|created|printed"
    r"|page|end of|copyright|confidential|report)\b"
)


def is_total(cells: list[str], above: pl.DataFrame, typed: list[int], trust_label: bool) -> bool:
    """Whether a line sums up the rows `above` it, by its label or by its numbers.

    Total is also a firm's name, so a line that is filled like a row needs numbers that confirm
    its label, unless `trust_label` is set.
    """
    filled = [at for at, cell in enumerate(cells) if cell and not is_mark(cell)]
    words = [at for at in filled if is_word(cells[at])]
    if len(cells) < 2 or not filled:
        return False
    if not words:
        sums = (_sums_up(cells[at], above.to_series(at), labelled=False) for at in filled)
        return not cells[0] and above.height > 2 and all(sums)
    label = cells[words[0]]
    if words != filled[:1] or (above.to_series(words[0]).cast(pl.String) == label).any():
        return False
    out_of_place = words[0] in typed or len(cells) - len(typed) > 1
    if not TOTAL.fullmatch(label):
        return out_of_place and bool(_STATISTIC.fullmatch(label))
    if trust_label or words[0] in typed or len(filled) < len(cells) or not label.isalpha():
        return True
    return any(_sums_up(cells[at], above.to_series(at), labelled=True) for at in filled[1:])


def _sums_up(cell: str, column: pl.Series, labelled: bool) -> bool:
    """Whether a cell is the column's sum. Beside a label, a rounded sum, mean or count will do."""
    if labelled and ":" in cell:
        return True  # Durations cannot be added up before their rule is known.
    for (total,), numbers in zip(*map(rough_numbers, (pl.Series([cell]), column)), strict=True):
        if total is None or not numbers.count():
            continue
        whole = numbers.sum()
        figures = (whole, whole / numbers.count(), len(numbers)) if labelled else (whole or nan,)
        if any(isclose(total, one, rel_tol=0.01 if labelled else 1e-6) for one in figures):
            return True
    return False


def is_remark(cells: list[str], above: pl.DataFrame, typed: list[int], detached: bool) -> bool:
    """Whether a line is prose and not a row. `detached` says that an empty line precedes it.

    Prose starts in the first column, and commas may have cut it into several cells.
    """
    if len(cells) < 2 or is_mark(cells[0]):
        return False
    usual = above.to_series().head(max(1, min(above.height // 2, 1000))).cast(pl.String)
    longest = max(len(cell.split()) for cell in usual.fill_null(""))
    has_remarks = any(map(_REMARK.match, usual.drop_nulls()))
    is_marked = (bool(_REMARK.match(cells[0])) or cells[0].endswith(":")) and not has_remarks
    words = len(cells[0].split())
    is_wordy = longest < 4 and words > longest + 2
    if not any(cells[1:]):
        is_misplaced = (0 in typed and is_word(cells[0])) or (detached and words > longest)
        return is_misplaced or is_wordy or is_marked
    found = [cells[at] for at in typed if at < len(cells)]
    misplaced = [cell for cell in found if is_word(cell) and not NO_VALUE.fullmatch(cell)]
    if any(map(is_value, found)):
        return (detached and is_marked) or (bool(misplaced) and (is_wordy or is_marked))
    is_sentence = any(len(cell.split()) > 2 for cell in misplaced) and words > longest
    return is_sentence or sum((detached, is_marked, is_wordy, bool(misplaced))) > 1
