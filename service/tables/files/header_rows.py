"""Finds a header that takes several lines, and joins them into one name for each column."""

import re
from collections import Counter

from service.tables.files.header import cells_at, is_marked_as_units, is_sequence, is_units
from service.tables.files.lines import Line, is_value, is_word
from service.tables.rules import NO_VALUE

_MAX_LINES = 4
# Survey tools write these under each question, and they add nothing to its name.
_FILLER = re.compile(r'(?i)(open-ended )?response|\{"ImportId".*')


def header_span(lines: list[Line], start: int, typed: list[int]) -> slice:
    """Extend the header at `start` over the lines above and below it that belong to it."""
    first, end = start, start + 1
    while end - first < _MAX_LINES and end < len(lines) - 1:
        above = [line.cells for line in lines[first:end]]
        if not continues_header(above, [line.cells for line in lines[end:]], typed):
            break
        end += 1
    while first and end - first < _MAX_LINES and lines[first - 1].number == lines[first].number - 1:
        if not _groups_names(lines[first - 1].cells, [line.cells for line in lines[first:end]]):
            break
        first -= 1
    return slice(first, end)


def continues_header(header: list[list[str]], rest: list[list[str]], typed: list[int]) -> bool:
    """Whether the first of the lines in `rest` is unlike the rows below it, as a header is."""
    cells, *body = rest
    names = joined_names(header) + [""] * len(cells)
    # Dashes under the numbers say that they have no unit.
    if is_units(cells, typed) or (len(cells) > 2 and set(cells) == {"", "-"}):
        return True
    if any(map(is_value, found := cells_at(cells, typed))):
        has_gaps = not all(cells_at(names, typed))
        are_periods = all(len(cell) >= 4 for cell in found if cell)
        return has_gaps and are_periods and is_sequence(found, body, typed)
    words, numeric = [at for at, cell in enumerate(cells) if is_word(cell)], set(typed)
    foreign = []  # These are the columns in which the line's word is out of place.
    for at in words:
        column = Counter(row[at] for row in body if at < len(row) and row[at])
        if cells[at] in column:
            # In a survey, each choice of a question has a column, and names it.
            if all(names[at : min(at + 2, len(cells))]) or len(column) > 1:
                return False
            continue
        is_category = column.total() >= max(10, 5 * len(column)) and 1 not in column.values()
        is_foreign = not NO_VALUE.fullmatch(cells[at]) if at in numeric else is_category
        if is_foreign:
            foreign.append(at)
    if any(_FILLER.fullmatch(cells[at]) for at in words):
        return True
    if len(header) > 1 and words == [0] and not names[0]:
        return True  # pandas names the index on a line of its own.
    is_needed = _repeats(names) or any(at and not names[at] for at in words)
    if is_needed or (not cells[0] and all(row[0] for row in body)):
        return len(foreign) >= (1 if is_needed else 2)
    return len({cells[at] for at in foreign}) > 1


def joined_names(header: list[list[str]]) -> list[str]:
    """Join each column's cells from the top down. A label covers the blank cells to its right.

    If the first line already gives every column a name of its own, the others add nothing.
    """
    width = max(map(len, header))
    rows = [row + [""] * (width - len(row)) for row in header]
    used = [at for at in range(width) if any(row[at] for row in rows)]
    if all(rows[0][at] for at in used) and not _repeats(rows[0]):
        return rows[0]
    rows = [rows[0], *(row for row in rows[1:] if not is_marked_as_units(row))]
    counts, labels, names = Counter(rows[-1]), [""] * len(rows), []
    last_label = max(at for at in used if any(row[at] for row in rows[:-1] or rows))
    for at, column in enumerate(zip(*rows, strict=True)):
        filled = [level for level, cell in enumerate(column) if cell]
        # After the last group of repeating names, a name of its own is outside that group.
        after_groups = at > last_label and counts[column[-1]] == 1 < counts[rows[-1][at - 1]]
        kept = filled[0] if filled and not after_groups else 0
        labels[kept:] = column[kept:]
        parts = [label for label in dict.fromkeys(labels) if label]
        names.append(" ".join(parts[:1] + [p for p in parts[1:] if not _FILLER.fullmatch(p)]))
    return names


def _repeats(names: list[str]) -> int:
    """Count the names that repeat an earlier one."""
    given = [name for name in names if name]
    return len(given) - len(set(given))


def _groups_names(cells: list[str], header: list[list[str]]) -> bool:
    """Whether a line labels groups of the columns below it, and is not a title."""
    names = joined_names(header)
    labels = [at for at, cell in enumerate(cells) if at and cell]
    if not labels or labels[-1] >= len(names) or any(cell.endswith(":") for cell in cells):
        return False
    if _repeats(joined_names([cells, *header])) < _repeats(names):
        return True
    is_spread = labels[-1] - labels[0] >= len(labels)
    return is_spread or bool(cells[0] and not names[0] and is_word(cells[labels[0]]))
