"""Tells totals and remarks from rows, in the last lines of a grid."""

import re
from math import isclose

import polars as pl

from service.tables.files.lines import TOTAL, is_word
from service.tables.numerals import PLAIN
from service.tables.rules import is_mark

_STATISTIC = re.compile(r"(?i)(average|avg|mean|median|count|min|max|overall|all|total .*)\W*")
_REMARK = re.compile(
    r"(?i)[#*©(]|.*: |\d+ (rows?|records?)\b|(source|notes?|generated|exported|created|printed"
    r"|page|end of|copyright|confidential|report)\b"
)


def is_total(cells: list[str], above: pl.DataFrame, typed: list[int]) -> bool:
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


def is_remark(cells: list[str], above: pl.DataFrame, typed: list[int]) -> bool:
    """A lone cell at the start of a line, unlike those above it."""
    if len(cells) < 2 or any(cells[1:]) or is_mark(cells[0]):
        return False
    if 0 in typed:
        return is_word(cells[0]) or bool(_REMARK.match(cells[0]))
    usual = above.to_series().head(max(1, min(above.height // 2, 1000))).cast(pl.String)
    longest = max(len(cell.split()) for cell in usual.fill_null(""))
    remarks = any(map(_REMARK.match, usual.drop_nulls()))
    spoken = len(cells[0].split())
    return (longest < 4 and spoken > longest + 2) or (bool(_REMARK.match(cells[0])) and not remarks)
