"""Finds the subtotals that stand between the groups of a table."""

import re
from collections import Counter
from math import isclose

import polars as pl

from service.tables.files.lines import TOTAL, TOTAL_WORDS, rough_numbers, row_text

_LABEL_COLUMNS = 3
_SUMMED_COLUMNS = 10
_MAX_MISSES = 20
_WORD = f"(?:{TOTAL_WORDS}|ergebnis)"
_LABEL = rf"(?i)^\W*{_WORD}\b|\b{_WORD}\W*$"


def subtotal_rows(rows: pl.DataFrame, typed: list[int]) -> list[int]:
    """Return the positions of the rows that sum up the rows before them.

    A label such as `Total North` is not enough, since firms and films have such names too. The row
    needs two signs of a subtotal, or sums that are right in every column.
    """
    if not typed:
        return []
    labels: dict[int, tuple[int, str]] = {}
    for at in reversed(range(min(_LABEL_COLUMNS, rows.width))):
        if (cells := rows.to_series(at)).dtype == pl.String:
            places = cells.str.contains(_LABEL).arg_true()
            found_labels = zip(places, cells.gather(places), strict=True)
            labels |= {row: (at, cell.strip()) for row, cell in found_labels if len(cell) < 200}
    if not labels:
        return []
    sums = {
        at: [numbers.fill_null(0).cum_sum() for numbers in rough_numbers(rows.to_series(at))]
        for at in typed[:_SUMMED_COLUMNS]
        if at < rows.width
    }
    texts = sorted(set(range(rows.width)) - set(typed))
    seen, misses = Counter(label for _, label in labels.values()), Counter[str]()
    found, start = {}, 0
    for row, (column, label) in sorted(labels.items()):
        if misses[label] > _MAX_MISSES:
            continue  # It is a category, which a large table may have in millions of rows.
        cells_of_row, above = row_text(rows, row), row_text(rows, max(row - 1, 0))
        checks = [
            any(_adds_up(numbers, start, row) for numbers in readings)
            for at, readings in sums.items()
            if cells_of_row[at] and at != column
        ]
        others = [at for at in texts if at != column and above[at]]
        group = re.sub(_LABEL, "", label).strip(" :-()").removeprefix("for ").casefold()
        signs = (
            any(checks),
            column in typed or (seen[label] == 1 and group == above[column].casefold() != ""),
            bool(TOTAL.fullmatch(label)) or group in {cell.casefold() for cell in above if cell},
            bool(others) and not any(cells_of_row[at] for at in others),
        )
        if sum(signs) >= 2 or (checks and all(checks) and row - start > 1):
            found[row], start = label, row + 1
        misses[label] += -1 if row in found else 1
    # A label that mostly marks ordinary rows is a category, and matched here by chance.
    matched = Counter(found.values())
    return [row for row, label in found.items() if 2 * matched[label] > seen[label]]


def _adds_up(running: pl.Series, start: int, row: int) -> bool:
    """Whether the number in `row` is the sum of those from `start` up to it."""
    if row <= start:
        return False
    total = running[row] - running[row - 1]
    parts = running[row - 1] - (running[start - 1] if start else 0)
    return bool(total) and isclose(total, parts, rel_tol=1e-4)
