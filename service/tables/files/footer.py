"""Tells totals and remarks from rows in the last lines of a grid."""

import re
from math import isclose

import polars as pl

from service.tables.files.lines import TOTAL, is_value, is_word
from service.tables.numerals import PLAIN
from service.tables.rules import NO_VALUE, is_mark

_STATISTIC = re.compile(r"(?i)(average|avg|mean|median|count|min|max|overall|all|total .*)\W*")
_REMARK = re.compile(
    r"(?i)[#*©(]|.*: |\d+ (rows?|records?)\b|(source|notes?|generated|exported|created|printed"
    r"|page|end of|copyright|confidential|report)\b"
)


def is_total(cells: list[str], above: pl.DataFrame, typed: list[int]) -> bool:
    """Whether a line sums up the rows `above` it, by its label or by its numbers."""
    filled = [at for at, cell in enumerate(cells) if cell and not is_mark(cell)]
    words = [at for at in filled if is_word(cells[at])]
    if len(cells) < 2 or not filled:
        return False
    if not words:
        return not cells[0] and above.height > 2 and all(_is_sum(cells, above, at) for at in filled)
    label = cells[words[0]]
    if words != filled[:1] or (above.to_series(words[0]).cast(pl.String) == label).any():
        return False
    out_of_place = words[0] in typed or len(cells) - len(typed) > 1
    return bool(TOTAL.fullmatch(label) or (out_of_place and _STATISTIC.fullmatch(label)))


def _is_sum(cells: list[str], above: pl.DataFrame, at: int) -> bool:
    column = above.to_series(at).cast(pl.String).str.replace(",", ".", literal=True)
    total = PLAIN.read(cells[at].replace(",", "."))
    return bool(total) and isclose(
        total or 0, column.cast(pl.Float64, strict=False).sum(), rel_tol=1e-6
    )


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
