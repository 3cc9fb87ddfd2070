"""Splits the lines of a table whose columns are set off by spaces or by several characters."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TypeAlias

from service.tables.files.header import typed_columns
from service.tables.files.lines import Line, is_date, is_value

Splitter: TypeAlias = Callable[[str], list[str]]

_BY_ANY_SPACE: Splitter = re.compile(r'"[^"\t]*"(?!\S)|\S+').findall
_BY_WIDE_GAPS: Splitter = re.compile(r"\S+(?: \S+)*").findall
_MAX_ALIGNED_WIDTH = 2_000


def split_at(delimiter: str) -> Splitter:
    """Make the splitter for a delimiter that is known."""
    if delimiter == " ":
        return _BY_ANY_SPACE
    return lambda text: text.rstrip("\r\n").replace("\t", " ").split(delimiter)


def find_splitter(head: list[str], min_typed: int) -> Splitter | None:
    """Find how spaces set the columns off, if they do.

    Words have single spaces between them too. Those count as gaps only if they give at least
    `min_typed` columns of values, or cells in quotes.
    """
    texts = [text.rstrip() for text in head if text.strip() and not text.startswith("#")]
    if len(texts) < 2 or is_date(texts[-1].strip()):
        return None
    found = []
    for order, split in enumerate((_BY_WIDE_GAPS, _BY_ANY_SPACE, _by_position(texts))):
        rows = list(map(split, texts))
        width, lines = Counter(map(len, rows)).most_common(1)[0]
        table = [cells for cells in rows if len(cells) == width]
        typed = len(typed_columns([Line(0, cells) for cells in table]))
        # A lone word above cells such as "12 Main Street" is their column's name, not a title.
        starts = len(rows[0]) == width or (len(rows[0]) == width - 1 and width > 2 and typed > 1)
        if width < 2 or not (starts or (typed and not any(map(is_value, table[0])))):
            continue
        # In "5 kg" under "net weight", the second word is a unit and not a column.
        by_words = split is _BY_ANY_SPACE
        is_measure = width == 2 and typed == 1 and is_value(texts[-1].strip())
        if by_words and is_measure and len({cells[1] for cells in table[1:]}) == 1:
            continue
        is_marked = min_typed == 1 and (not by_words or all(text[-1] == '"' for text in texts))
        if lines >= 0.6 * len(rows) and (typed >= min_typed or (is_marked and starts)):
            found.append(((lines, typed, -order), partial(_whole_rows, split, width, texts[0])))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _whole_rows(split: Splitter, width: int, first: str, text: str) -> list[str]:
    """Leave a line in one piece if it has a cell too few or too many: nothing shows which."""
    cells = split(text)
    if len(cells) == width or (len(cells) == width - 1 and text.rstrip() == first):
        return cells
    return [" ".join(text.split())]


def _by_position(texts: list[str]) -> Splitter:
    """Cut at the positions that are blank in every line, so that an empty cell keeps its place."""
    length = max(map(len, texts))
    if length > _MAX_ALIGNED_WIDTH or not any("  " in text for text in texts):
        return lambda text: [text]
    columns = zip(*(text.ljust(length) for text in texts), strict=True)
    outline = "".join(" " if set(column) == {" "} else "x" for column in columns)
    gaps = [gap.span() for gap in re.finditer(r"(?<=x) +(?=x)", outline)]
    # A stretch that has no name above it is the second word of the cells before it.
    ends = [start for start, _ in gaps[1:]] + [length]
    gaps = [gap for gap, end in zip(gaps, ends, strict=False) if texts[0][gap[1] : end].strip()]

    def split(text: str) -> list[str]:
        padded = text.rstrip().replace("\t", " ").ljust(length)
        cuts = [padded.find(" ", *gap) for gap in gaps]
        if -1 in cuts:
            return [text]
        return [padded[start:end].strip() for start, end in pairwise([0, *cuts, len(padded)])]

    return split
