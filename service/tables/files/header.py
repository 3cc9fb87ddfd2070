"""Tells titles, names and units from rows in the first lines of a grid.

A *value* is a number, a date or a boolean, and a *word* is any other text. `typed` lists the
positions of the columns that mostly hold values. A line with words there is unlikely to be a row.
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from statistics import mode

from service.tables.dates import read_date
from service.tables.files.lines import TOTAL, Line, is_value, is_word
from service.tables.rules import is_mark

_LOOK_AHEAD = 30
_RULER = re.compile(r"[-=_+:]{3,}")


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def cells_at(cells: list[str], positions: Iterable[int]) -> list[str]:
    return [cells[at] for at in positions if at < len(cells)]


def _untyped(cells: list[str], typed: list[int]) -> list[int]:
    return sorted(set(range(len(cells))).difference(typed))


def without_prose(lines: list[Line]) -> list[Line]:
    """Leave out the sentences under a short table, which would outnumber its rows."""
    end = len(lines)
    while end and (_filled(cells := lines[end - 1].cells) == 1 or len(cells[0].split()) > 2):
        end -= 1
        if any(map(is_value, cells)) and len(cells[0].split()) < 4:
            end += 1
            break
    has_values = end > 2 and all(any(map(is_value, line.cells)) for line in lines[end - 2 : end])
    return lines[:end] if has_values else lines


def typed_columns(lines: list[Line]) -> list[int]:
    """Return the positions of the columns that mostly hold numbers, dates or booleans."""
    body = lines[max(1, len(lines) // 3) :] or lines
    body = body[:: len(body) // 12 + 1]
    typed = []
    for at in range(mode(len(line.cells) for line in body)):
        cells = [cell for line in body for cell in cells_at(line.cells, [at]) if cell]
        cells = [cell for cell in cells if not is_mark(cell)]
        if 2 * sum(map(is_value, cells)) >= max(len(cells), 1):
            typed.append(at)
    return typed


def has_words_for_values(cells: list[str], typed: list[int]) -> bool:
    """Whether a line has words, and no values, where the table has values."""
    found = cells_at(cells, typed)
    return any(map(is_word, found)) and not any(map(is_value, found))


def first_of_table(lines: list[Line], typed: list[int]) -> int:
    """Return the position of the first line that is not a title."""
    usual = mode(_filled(line.cells) for line in lines[len(lines) // 2 :])
    width = mode(len(line.cells) for line in lines[len(lines) // 2 :])

    def is_title(cells: list[str]) -> bool:
        if not cells[0] and _filled(cells) == usual - 1:
            return False
        if len(cells) == width and any(map(is_value, cells_at(cells, typed))):
            return 2 * _filled(cells) <= usual and cells[0].endswith(":")
        return 2 * _filled(cells) <= usual or (cells[0].startswith("#") and len(cells) != width)

    start = next((at for at, line in enumerate(lines) if not is_title(line.cells)), 0)
    for at in range(start + 1, min(start + _LOOK_AHEAD, len(lines) - 1)):
        chosen, cells = lines[start].cells, lines[at].cells
        after_gap = lines[at].number > lines[at - 1].number + 1
        if not typed:
            better = _filled(cells) > _filled(chosen) and len(chosen) < len(cells) and after_gap
        elif not has_words_for_values(cells, typed) or cells == chosen or is_marked_as_units(cells):
            better = False
        elif _filled(cells) == _filled(chosen):
            better = after_gap and (width < 3 or not has_words_for_values(chosen, typed))
        else:
            better = _filled(cells) > _filled(chosen) and _filled(cells) >= usual
        if better and not TOTAL.fullmatch(cells[0]):
            start = at
        elif _filled(cells) >= max(usual, 3) and not has_words_for_values(cells, typed) and typed:
            break
    return start


def is_header(lines: list[Line], typed: list[int]) -> bool:
    """Whether the first of these lines names the columns, and is not a row."""
    first, *body = (line.cells for line in lines)
    body = [cells for cells in body if cells != first]
    found = cells_at(first, typed)
    if not body or any(map(is_word, found)) or is_sequence(found, body, typed):
        return True
    words = [at for at in _untyped(first, typed) if is_word(first[at])]
    columns = [[cell for cells in body for cell in cells_at(cells, [at])] for at in words]
    recurring = sum(first[at] in column for at, column in zip(words, columns, strict=True))
    if any(map(is_value, found)):
        # A word that a column of a few categories never repeats is its name.
        few = [column for column in columns if len(column) >= max(20, 10 * len(set(column)))]
        return bool(few) and not recurring
    return 2 * recurring <= len(words) or len(words) < 2


def is_sequence(names: list[str], body: list[list[str]], typed: list[int]) -> bool:
    """Whether `names` run in order, as 0, 1, 2 or years or days do, and the next line does not."""

    def is_ordered(cells: list[str]) -> bool:
        cells = [cell for cell in cells if cell]
        days = [day.date() for cell in cells if (day := read_date(cell, None))]
        if len(days) == len(cells) > 1:
            return days == sorted(days)
        if not cells or not all(re.fullmatch("[0-9]{1,4}", cell) for cell in cells):
            return False
        numbers = list(map(int, cells))
        if all(1800 < number < 2200 for number in numbers):
            years = list(dict.fromkeys(numbers))  # They may come again for each group.
            return len(years) > 1 and years in (sorted(years), sorted(years, reverse=True))
        from_zero = numbers == list(range(len(numbers))) and len(numbers) > 1
        return from_zero or (len(numbers) > 4 and all(b == a + 1 for a, b in pairwise(numbers)))

    return is_ordered(names) and not is_ordered(cells_at(body[0], typed))


def is_marked_as_units(cells: list[str]) -> bool:
    """Whether every filled cell is a unit in brackets, or a ruler such as `-----`."""
    filled = [cell for cell in cells if cell]
    return all(map(_is_bracketed_or_ruler, filled)) and not any(map(is_value, filled))


def _is_bracketed_or_ruler(cell: str) -> bool:
    return bool(_RULER.fullmatch(cell)) or cell[0] + cell[-1] in ("()", "[]")


def is_units(cells: list[str], typed: list[int]) -> bool:
    """Whether a line under the names gives their units, or just underlines them."""
    if all(_is_bracketed_or_ruler(cell) for cell in cells if cell):
        return not any(map(is_value, cells))
    if len(cells) < 2 or not has_words_for_values(cells, typed):
        return False
    others = cells_at(cells, _untyped(cells, typed))
    words = [cell for cell in cells_at(cells, typed) if is_word(cell)]
    return not any(map(is_word, others)) or (len(words) > 1 and max(map(len, words)) < 7)


def counts_rows(body: list[Line]) -> bool:
    """Whether the first cells count 1, 2, 3, as the row numbers that R writes do."""
    return len(body) > 2 and [line.cells[0] for line in body[:3]] == ["1", "2", "3"]
