"""A sheet of an xlsx workbook, as a grid of text."""

import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import fastexcel
import polars as pl

from algorithms.errors import suggestion
from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.files.layout import HEAD_ROWS, Layout
from service.tables.files.lines import Line, Lines
from service.tables.files.source import SetAside, Source, check_size, check_width
from service.tables.schema import ReadOptions, match_name
from service.wording import listed

MAX_CELLS = 30_000_000
_FILLED_CELL = re.compile(rb'\sr=["\']([A-Za-z]+)([0-9]{1,10})["\'][^>]{0,200}(?<!/)>')


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return "xl/workbook.xml" in archive.namelist()


def read_workbook(path: Path, options: ReadOptions, limits: Limits) -> Source:
    """The table on the chosen sheet, or else on the first that has one."""
    try:
        _check_extent(path, limits)
        workbook = fastexcel.read_excel(path.read_bytes())
        sheets = workbook.sheet_names
        if options.sheet is None:
            sheet = next((name for name in sheets if _has_table(workbook, name)), sheets[0])
        else:
            sheet = _chosen(options.sheet, sheets)
        grid = _grid(workbook, sheet)
    except (fastexcel.FastExcelError, IndexError, RuntimeError):
        raise InvalidError("The workbook is damaged: save it again as xlsx or CSV.") from None
    head = grid.head(HEAD_ROWS + (options.header_row or 0)).fill_null("").rows()
    lines = [Line(number, list(cells)) for number, cells in enumerate(head, 1)]
    layout = Layout.of(lines, options.header_row, limits)
    grid.columns = layout.names

    def read(floats: Collection[str], aside: SetAside) -> Iterator[Lines]:
        numbers = pl.int_range(layout.first_line, grid.height + 1, eager=True)
        yield Lines(grid.slice(layout.first_line - 1), numbers)

    source = layout.source(read)
    source.separator = ""
    if options.sheet is None and len(sheets) > 1:
        source.notes.insert(0, f"Read sheet {sheet!r} of {listed(sheets)}; sheet= chooses another.")
    return source


def _check_extent(path: Path, limits: Limits) -> None:
    """The reader allocates a sheet's whole rectangle, however few of its cells are filled."""
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        check_size(size, limits.document_bytes, "save the sheet as CSV")
        for name in archive.namelist():
            rows, letters = 0, {b""}
            for cell in _FILLED_CELL.finditer(archive.read(name)) if "sheets/" in name else ():
                letters.add(cell[1])
                rows = max(rows, int(cell[2]))
            last = max(letters, key=lambda letter: (len(letter), letter)).upper()
            columns = sum((letter - 64) * 26**at for at, letter in enumerate(last[:-6:-1]))
            check_width(columns, limits)
            if rows * columns > MAX_CELLS:
                raise TooLargeError(
                    f"A sheet spans more than the limit of {MAX_CELLS:,} cells: save it as CSV."
                )


def _has_table(workbook: fastexcel.ExcelReader, name: str) -> bool:
    sheet = workbook.load_sheet(name, header_row=None, dtypes="string")
    return sheet.visible == "visible" and sheet.height > 1 and sheet.width > 1


def _chosen(wanted: str, sheets: list[str]) -> str:
    numbered = {str(number): name for number, name in enumerate(sheets, 1)}
    if name := match_name(wanted, sheets) or numbered.get(wanted):
        return name
    raise InvalidError(f"The workbook has no sheet {wanted!r}{suggestion(wanted, sheets)}")


def _grid(workbook: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """As text, the reader rounds numbers to nine decimals, so they are read again as numbers.

    Read as booleans, only the cells that really are numbers (or booleans) have a value.
    """
    dtypes: tuple[fastexcel.DType, ...] = ("string", "float", "boolean")
    readings = (
        workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        for dtype in dtypes
    )
    columns = []
    for text, number, truth in zip(*readings, strict=True):
        is_number = truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
        # A fourth decimal keeps 1.234 from being taken for thousands.
        spelled = number.cast(pl.String).str.strip_suffix(".0")
        spelled = spelled.str.replace(r"\.[0-9]{3}$", "${0}0")
        cells = spelled.zip_with(is_number, text.str.strip_suffix(" 00:00:00"))
        columns.append(cells.alias(text.name))
    return pl.DataFrame(columns)
