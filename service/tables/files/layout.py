"""Where the table is in a grid of text: below titles, under its names, above totals and footers."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import isclose
from typing import NamedTuple

import polars as pl

from service.errors import InvalidError
from service.limits import Limits
from service.tables.dates import read_date
from service.tables.files.source import SetAside, Source, column_names
from service.tables.numerals import PLAIN
from service.tables.rules import is_mark

HEAD_ROWS = 200
_LOOK_AHEAD = 30
_TAIL_ROWS = 30

_FILLER = " \t\u00a0,;|"
_NUMBER = re.compile(
    r"[-+−(]?[$€£¥₹]? ?-?[.,]?\d[\d.,:'’\s]*([eE][-+]?\d+)?(\s?[%€$£]| \w{1,6})?\)?"
)
_RULER = re.compile(r"[-=_+:]{3,}")
_TOTAL = re.compile(
    r"(?i)\W*((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt(summe)?|somme|合计|总计|合計"
    r"|итого)\W*(\(.*\))?"
)
_STATISTIC = re.compile(r"(?i)(average|avg|mean|median|count|min|max|overall|all|total .*)\W*")
_REMARK = re.compile(
    r"(?i)[#*©(]|.*: |\d+ (rows?|records?)\b|(source|notes?|generated|exported|created|printed"
    r"|page|end of|copyright|confidential|report)\b"
)


class Line(NamedTuple):
    number: int
    cells: list[str]


class Lines(NamedTuple):
    """A batch of rows, and the line on which each starts."""

    rows: pl.DataFrame
    numbers: pl.Series

    def without(self, mask: pl.Series, reason: str, aside: SetAside) -> "Lines":
        if not mask.any():
            return self
        aside.add(reason, self.numbers.filter(mask).to_list())
        return Lines(self.rows.filter(~mask), self.numbers.filter(~mask))


@dataclass
class Layout:
    names: list[str]
    header: list[str] | None
    """As written, so that its repeats are known."""
    first_line: int
    typed: list[int]
    """The positions of the columns that hold numbers or dates."""
    notes: list[str]

    @classmethod
    def of(cls, head: list[Line], header_row: int | None, limits: Limits) -> "Layout":
        """Judge by the first lines of the grid."""
        head = [Line(number, [cell.strip(_FILLER) for cell in cells]) for number, cells in head]
        lines = [line for line in head if any(line.cells)]
        if not lines:
            raise InvalidError("The file is empty.")
        typed = _typed_columns(lines)
        if header_row is None:
            start = _first_of_table(lines, typed)
            has_header = _is_header(lines[start:], typed)
        else:
            start = next((at for at, line in enumerate(lines) if line.number >= header_row), -1)
            if header_row and (start < 0 or lines[start].number != header_row):
                raise InvalidError(f"header_row is {header_row}, but that line holds no names.")
            has_header = header_row > 0
        aside, first, body = SetAside(), lines[start], lines[start + has_header :]
        aside.add("Set aside as a title", [line.number for line in lines[:start]])
        first_line = body[0].number if body else first.number + 1
        if has_header and len(body) > 1 and _is_units(body[0].cells, typed):
            aside.add("Set aside as units", [body[0].number])
            first_line, body = body[1].number, body[1:]

        width = max(len(first.cells), _usual(len(line.cells) for line in body or lines))
        given = first.cells if has_header else []
        if len(given) == width - 1 and all(line.cells[-1] for line in body) and _counts_rows(body):
            given = ["", *given]  # R names every column but the row numbers.
        if has_header and any(any(line.cells[len(given) :]) for line in body):
            width = len(given)  # Cells past the names are a separator astray, not a column.
        given = given + [""] * (width - len(given))
        names, notes = column_names(given, limits)
        if not has_header:
            notes.append(
                f"Line {first.number} holds values, so the columns are named column_1, column_2,"
                f" …; header_row={first.number} takes it for the names."
            )
        return cls(names, given if has_header else None, first_line, typed, aside.notes() + notes)

    def source(self, read: Callable[[Collection[str], SetAside], Iterator[Lines]]) -> Source:
        """The table in the lines that `read` gives, from `first_line` on."""

        def batches(floats: Collection[str], aside: SetAside) -> Iterator[pl.DataFrame]:
            held = None
            for lines in read(floats, aside):
                lines = self._without_filler(lines, aside)
                if held and lines.rows.height <= _TAIL_ROWS < held.rows.height:
                    # What may be a footer has to be judged beside some rows.
                    rows = pl.concat(
                        [held.rows.tail(_TAIL_ROWS), lines.rows], how="vertical_relaxed"
                    )
                    lines = Lines(rows, held.numbers.tail(_TAIL_ROWS).append(lines.numbers))
                    yield held.rows.head(-_TAIL_ROWS)
                elif held and lines.rows.height:
                    yield held.rows
                held = lines if lines.rows.height else held
            if held:
                yield self._without_footer(held, aside)

        return Source(self.names, batches, self.notes, self._unnamed())

    def _unnamed(self) -> set[str]:
        if self.header is None:
            return set()
        return {name for name, given in zip(self.names, self.header, strict=True) if not given}

    def _without_filler(self, lines: Lines, aside: SetAside) -> Lines:
        rows = lines.rows
        for name in self._unnamed():
            if rows[name].dtype == pl.String:
                blank = rows[name].str.strip_chars(_FILLER) == ""
                rows = rows.with_columns(rows[name].set(blank.fill_null(False), None))
        lines = Lines(rows, lines.numbers)
        empty = _rows_like(rows, [""] * rows.width)
        lines = lines.without(empty, "Set aside as empty", aside)
        if self.header and (self.typed or rows.width > 1):
            repeats = _rows_like(lines.rows, self.header)
            lines = lines.without(repeats, "Set aside as a repeat of the header", aside)
        return lines

    def _without_footer(self, lines: Lines, aside: SetAside) -> pl.DataFrame:
        rows, numbers = lines
        for _ in range(min(_TAIL_ROWS, rows.height - 1)):
            cells = ["" if cell is None else str(cell).strip() for cell in rows.row(-1)]
            above = rows.head(-1)
            if _is_total(cells, above, self.typed):
                aside.add("Set aside as totals", [numbers[above.height]])
            elif _is_remark(cells, above, self.typed):
                aside.add("Set aside as a footer", [numbers[above.height]])
            else:
                break
            rows = above
        return rows


def _rows_like(rows: pl.DataFrame, wanted: list[str]) -> pl.Series:
    """A mask. A column that came as floats settles it at once for nearly every batch."""
    mask = pl.repeat(True, rows.height, eager=True)
    pairs = sorted(zip(rows, wanted, strict=True), key=lambda pair: pair[0].dtype == pl.String)
    for cells, text in pairs:
        if cells.dtype == pl.String:
            mask &= (
                cells.str.strip_chars(_FILLER * bool(text) + " \t\u00a0\ufeff").fill_null("")
                == text
            )
        else:
            mask &= cells.is_null() & (not text)
        if not mask.any():
            break
    return mask


def _is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, in any notation."""
    if _NUMBER.fullmatch(cell[:100]) or cell.lower() in ("true", "false"):
        return True
    return bool(read_date(cell, True) or read_date(cell, False))


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_mark(cell) and not _is_value(cell)


def _usual(counts: Iterable[int]) -> int:
    return Counter(counts).most_common(1)[0][0]


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _at(cells: list[str], positions: Iterable[int]) -> list[str]:
    return [cells[at] for at in positions if at < len(cells)]


def _typed_columns(lines: list[Line]) -> list[int]:
    body = lines[max(1, len(lines) // 3) :] or lines
    body = body[:: len(body) // 12 + 1]
    typed = []
    for at in range(_usual(len(line.cells) for line in body)):
        cells = [cell for line in body for cell in _at(line.cells, [at]) if cell]
        cells = [cell for cell in cells if not is_mark(cell)]
        if 2 * sum(map(_is_value, cells)) >= max(len(cells), 1):
            typed.append(at)
    return typed


def _names_values(cells: list[str], typed: list[int]) -> bool:
    """Whether a line has words, and no values, where the table has values."""
    found = _at(cells, typed)
    return any(map(_is_word, found)) and not any(map(_is_value, found))


def _first_of_table(lines: list[Line], typed: list[int]) -> int:
    """The position of the first line that is no title."""
    usual = _usual(_filled(line.cells) for line in lines[len(lines) // 2 :])
    width = _usual(len(line.cells) for line in lines[len(lines) // 2 :])

    def is_title(cells: list[str]) -> bool:
        if not cells[0] and _filled(cells) == usual - 1:
            return False
        if len(cells) == width and any(map(_is_value, _at(cells, typed))):
            return 2 * _filled(cells) <= usual and cells[0].endswith(":")
        return 2 * _filled(cells) <= usual or (cells[0].startswith("#") and len(cells) != width)

    start = next((at for at, line in enumerate(lines) if not is_title(line.cells)), 0)
    for at in range(start + 1, min(start + _LOOK_AHEAD, len(lines) - 1)):
        chosen, cells = lines[start].cells, lines[at].cells
        after_gap = lines[at].number > lines[at - 1].number + 1
        if not typed:
            better = _filled(cells) > _filled(chosen) and len(chosen) < len(cells) and after_gap
        elif not _names_values(cells, typed) or cells == chosen or _is_units(cells, typed, True):
            better = False
        elif _filled(cells) == _filled(chosen):
            better = after_gap and (width < 3 or not _names_values(chosen, typed))
        else:
            better = _filled(cells) > _filled(chosen) and _filled(cells) >= usual
        if better and not _TOTAL.fullmatch(cells[0]):
            start = at
        elif _filled(cells) >= max(usual, 3) and not _names_values(cells, typed) and typed:
            break
    return start


def _is_header(lines: list[Line], typed: list[int]) -> bool:
    first, *body = (line.cells for line in lines)
    body = [cells for cells in body if cells != first]
    found = _at(first, typed)
    if not body or any(map(_is_word, found)) or _is_series(found, body, typed):
        return True
    words = [at for at, cell in enumerate(first) if at not in typed and _is_word(cell)]
    columns = [[cell for cells in body for cell in _at(cells, [at])] for at in words]
    recurring = sum(first[at] in column for at, column in zip(words, columns, strict=True))
    if any(map(_is_value, found)):
        # A word that a column of a few categories never repeats is its name.
        few = [column for column in columns if len(column) >= max(20, 10 * len(set(column)))]
        return bool(few) and not recurring
    return 2 * recurring <= len(words) or len(words) < 2


def _is_series(names: list[str], body: list[list[str]], typed: list[int]) -> bool:
    """Whether values count across the line, as 0, 1, 2 or years or days do, and not below it."""

    def counts(cells: list[str]) -> bool:
        cells = [cell for cell in cells if cell]
        days = [read_date(cell, None) for cell in cells]
        if len(cells) > 1 and all(days):
            return days == sorted(filter(None, days))
        if not cells or not all(cell.isdecimal() and len(cell) < 5 for cell in cells):
            return False
        numbers = list(map(int, cells))
        if all(1800 < number < 2200 for number in numbers):
            return len(numbers) > 1 and numbers == sorted(set(numbers))
        from_zero = numbers == list(range(len(numbers))) and len(numbers) > 1
        return from_zero or (len(numbers) > 4 and all(b == a + 1 for a, b in pairwise(numbers)))

    return counts(names) and not counts(_at(body[0], typed))


def _is_units(cells: list[str], typed: list[int], surely: bool = False) -> bool:
    """Whether a line under the names gives their units, or just underlines them."""
    filled = [cell for cell in cells if cell]
    if all(_RULER.fullmatch(cell) or cell[0] + cell[-1] in ("()", "[]") for cell in filled):
        return not any(_is_value(cell) for cell in filled)
    if surely or len(cells) < 2 or not _names_values(cells, typed):
        return False
    others = [cell for at, cell in enumerate(cells) if at not in typed]
    words = [cell for cell in _at(cells, typed) if _is_word(cell)]
    return not any(map(_is_word, others)) or (len(words) > 1 and max(map(len, words)) < 7)


def _counts_rows(body: list[Line]) -> bool:
    return len(body) > 2 and [line.cells[0] for line in body[:3]] == ["1", "2", "3"]


def _is_total(cells: list[str], above: pl.DataFrame, typed: list[int]) -> bool:
    filled = [at for at, cell in enumerate(cells) if cell and not is_mark(cell)]
    words = [at for at in filled if _is_word(cells[at])]
    if len(cells) < 2 or not filled:
        return False
    if not words:
        return not cells[0] and above.height > 2 and all(_is_sum(cells, above, at) for at in filled)
    label = cells[words[0]]
    if words != filled[:1] or (above.to_series(words[0]).cast(pl.String) == label).any():
        return False
    out_of_place = words[0] in typed or len(cells) - len(typed) > 1
    return bool(_TOTAL.fullmatch(label) or (out_of_place and _STATISTIC.fullmatch(label)))


def _is_sum(cells: list[str], above: pl.DataFrame, at: int) -> bool:
    column = above.to_series(at).cast(pl.String).str.replace(",", ".", literal=True)
    total = PLAIN.read(cells[at].replace(",", "."))
    return bool(total) and isclose(
        total or 0, column.cast(pl.Float64, strict=False).sum(), rel_tol=1e-6
    )


def _is_remark(cells: list[str], above: pl.DataFrame, typed: list[int]) -> bool:
    """A lone cell at the start of a line, unlike those above it."""
    if len(cells) < 2 or any(cells[1:]) or is_mark(cells[0]):
        return False
    if 0 in typed:
        return _is_word(cells[0]) or bool(_REMARK.match(cells[0]))
    usual = above.to_series().head(max(1, min(above.height // 2, 1000))).cast(pl.String)
    longest = max(len(cell.split()) for cell in usual.fill_null(""))
    remarks = any(map(_REMARK.match, usual.drop_nulls()))
    spoken = len(cells[0].split())
    return (longest < 4 and spoken > longest + 2) or (bool(_REMARK.match(cells[0])) and not remarks)
