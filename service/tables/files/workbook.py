"""Reads a sheet of an xlsx, xls or ods workbook as a grid of the texts that its cells show."""

import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import polars as pl

from algorithms.arrays import Ints
from algorithms.errors import suggestion
from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.files import sheet_appearance
from service.tables.files.layout import HEAD_ROWS, Layout
from service.tables.files.lines import Line, Lines
from service.tables.files.sheet_appearance import Appearance
from service.tables.files.source import SetAside, Source, check_size, check_width
from service.tables.inheritance import Inheritance
from service.tables.schema import match_name
from service.wording import listed

if TYPE_CHECKING:
    import fastexcel

WorkbookFormat: TypeAlias = Literal["xlsx", "xls", "ods"]

MAX_CELLS = 30_000_000
_MAX_COVER_ROWS = 30
_COVER_NAME = re.compile(
    r"(?i)cover.*|title.*|read ?me|notes?|(table of )?contents|toc|index|info(rmation)?|about"
    r"|intro(duction)?|instructions|meta ?data|legend|deckblatt|inhalt|hinweise"
)
# The reader fails on the errors that Excel has added since 2018, such as #SPILL!.
_NEW_ERROR = re.compile(rb"v>#(?!N/A<|DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)[A-Z_]+[!?]?<")


def read_workbook(
    path: Path, form: WorkbookFormat, inherited: Inheritance, limits: Limits
) -> Source:
    """Read the table on the chosen sheet, or else on the first that is more than a cover."""
    import fastexcel  # It takes 4 MB, which a process that gets no workbook is spared.

    with _damage_explained():
        content, appearance_of = _opened(path, form, limits)
        workbook = fastexcel.read_excel(content)
        sheets = workbook.sheet_names
        numbered = {str(number): name for number, name in enumerate(sheets, 1)}

        def find(wanted: str) -> str | None:
            return match_name(wanted, sheets) or numbered.get(wanted)

        wanted = inherited.option("sheet", find)
        if not (sheet := find(wanted) if wanted else _first_table(workbook)):
            raise InvalidError(f"The workbook has no sheet {wanted!r}{suggestion(wanted, sheets)}")
        grid, filled = _grid(workbook, sheet, appearance_of(sheet))
    head = grid.head(HEAD_ROWS + inherited.lines_above_header()).fill_null("").rows()
    lines = [Line(number, list(cells)) for number, cells in enumerate(head, 1)]
    layout = Layout.of(lines, inherited, limits)
    grid.columns = layout.names

    def read(floats: Collection[str], aside: SetAside) -> Iterator[Lines]:
        numbers = pl.int_range(layout.first_line, grid.height + 1, eager=True)
        yield Lines(grid.slice(layout.first_line - 1), numbers)

    source = layout.source(read)
    source.separator = ""
    if filled:
        source.notes.append("Cells that are merged downwards have their value in each row.")
    if not wanted and len(sheets) > 1:
        source.notes.insert(0, f"Read sheet {sheet!r} of {listed(sheets)}; sheet= chooses another.")
    return source


@contextmanager
def _damage_explained() -> Iterator[None]:
    """Refuse the workbook whatever its readers raise. A panic in Rust is not even an Exception."""
    try:
        yield
    except (InvalidError, TooLargeError, zipfile.BadZipFile, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:
        raise InvalidError(
            "The workbook is damaged or has a password: save it again as xlsx or CSV."
        ) from None


def _opened(
    path: Path, form: WorkbookFormat, limits: Limits
) -> tuple[bytes, Callable[[str], Appearance]]:
    """Check the workbook's size. Return its bytes, and what gives the appearance of a sheet."""
    check = partial(check_size, limit=limits.document_bytes, advice="save the sheet as CSV")
    if form == "xls":
        check(path.stat().st_size)
        return path.read_bytes(), sheet_appearance.xls_appearances(path).__getitem__
    with zipfile.ZipFile(path) as archive:
        check(sum(entry.file_size for entry in archive.infolist()))
        if form == "ods":
            _check_extents(sheet_appearance.ods_extents(path), limits)
            return path.read_bytes(), partial(sheet_appearance.ods_appearance, path)
        _check_extents(sheet_appearance.xlsx_extents(archive), limits)
        content = _without_new_errors(archive) or path.read_bytes()
        return content, partial(sheet_appearance.xlsx_appearance, path)


def _check_extents(extents: Iterable[tuple[int, int]], limits: Limits) -> None:
    """Refuse a huge span: the reader allocates the whole rectangle, however little is filled."""
    for rows, columns in extents:
        check_width(columns, limits)
        if rows * columns > MAX_CELLS:
            raise TooLargeError(
                f"A sheet spans more than the limit of {MAX_CELLS:,} cells: save it as CSV."
            )


def _without_new_errors(archive: zipfile.ZipFile) -> bytes | None:
    """Copy the workbook with #N/A for each error that the reader lacks, if it has any."""
    sheets = [name for name in archive.namelist() if "sheets/" in name]
    if not any(_NEW_ERROR.search(archive.read(name)) for name in sheets):
        return None
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, _NEW_ERROR.sub(b"v>#N/A<", archive.read(name)))
    return file.getvalue()


def _first_table(workbook: "fastexcel.ExcelReader") -> str:
    """Choose the first visible sheet, but pass over a cover in front of a larger table."""
    tables: list[tuple[str, int, float]] = []
    for name in workbook.sheet_names:
        sheet = workbook.load_sheet(name, header_row=None, dtypes="string")
        if sheet.visible != "visible" or sheet.height < 2:
            continue
        grid = sheet.to_polars()
        filled = grid.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
        rows, cells = int((filled > 1).sum()), int(filled.sum())
        numbers = max(column.cast(pl.Float64, strict=False).count() for column in grid)
        # A cover has a few lines of prose or of labels beside their values, and few numbers.
        is_sparse = (filled > 2).sum() < 2 or (filled == 1).sum() > 1
        is_slight = rows <= _MAX_COVER_ROWS and is_sparse and numbers < max(2, 0.6 * rows)
        is_named = _COVER_NAME.fullmatch(name.strip()) is not None
        # A short table with a title or without numbers may be a list of contents, or the data.
        is_doubtful = rows <= _MAX_COVER_ROWS and (not numbers or (filled == 1).any())
        # Another sheet is preferred if it has more than this many times the cells.
        margin = 1 if is_slight or is_named else 10 if is_doubtful else inf
        tables.append((name, 0 if is_named else cells if rows > 1 else 1, margin))
        if margin == inf:
            break
    largest = max((cells for _, cells, _ in tables), default=0)
    chosen = (name for name, cells, margin in tables if cells * margin >= largest)
    return next(chosen, workbook.sheet_names[0])


def _grid(
    workbook: "fastexcel.ExcelReader", name: str, appearance: Appearance
) -> tuple[pl.DataFrame, bool]:
    """Return a sheet's cells as text, and whether any were filled from a merged cell above.

    As text, the reader rounds numbers to nine decimals, so they are read again as numbers. Read as
    booleans, only the cells that really are numbers (or booleans) have a value.
    """
    dtypes: tuple[fastexcel.DType, ...] = ("string", "float", "boolean")
    sheets = [workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=one) for one in dtypes]
    places = (column.absolute_index for column in sheets[0].selected_columns)
    columns = {}
    for at, text, number, truth in zip(places, *(one.to_polars() for one in sheets), strict=True):
        is_number = truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
        # A fourth decimal keeps 1.234 from being taken for thousands.
        spelled = number.cast(pl.String).str.strip_suffix(".0")
        spelled = spelled.str.replace(r"\.[0-9]{3}$", "${0}0")
        cells = spelled.zip_with(is_number, text.str.replace("[ T]00:00:00$", ""))
        if shown := appearance.texts.get(at):
            cells = cells.scatter(list(shown), list(shown.values()))
        columns[at] = cells.alias(text.name)
    origins: dict[int, Ints] = {}
    for at, top, bottom in appearance.merges:
        if at in columns and 0 <= top < bottom:
            if at not in origins:
                origins[at] = np.arange(len(columns[at]))
            origins[at][top : bottom + 1] = top
    columns |= {at: columns[at].gather(rows) for at, rows in origins.items()}
    return pl.DataFrame(list(columns.values())), bool(origins)
