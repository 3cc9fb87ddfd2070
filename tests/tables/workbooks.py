"""Workbooks written by other libraries. A cell is a value, or a value and its number format."""

import io

import openpyxl
import xlwt
from odf import opendocument, table, text


def workbook(merges=(), **sheets):
    """An xlsx file. A merge is its first and last row and column, counted from 0."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            if isinstance(row, dict):
                sheet.append(row)
                continue
            sheet.append([cell[0] if isinstance(cell, tuple) else cell for cell in row])
            for at, cell in enumerate(row, 1):
                if isinstance(cell, tuple):
                    sheet.cell(sheet.max_row, at).number_format = cell[1]
    for top, bottom, left, right in merges:
        sheet.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(file := io.BytesIO())
    return file.getvalue()


def old_workbook(merges=(), **sheets):
    """An xls file."""
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        for number, row in enumerate(rows):
            for at, cell in enumerate(row):
                value, code = cell[:2] if isinstance(cell, tuple) else (cell, "General")
                sheet.write(number, at, value, xlwt.easyxf(num_format_str=code))
    for merge in merges:
        sheet.merge(*merge)
    book.save(file := io.BytesIO())
    return file.getvalue()


def open_workbook(merges=(), **sheets):
    """An ods file, which stores a formatted cell's text: the third item of such a cell."""
    book = opendocument.OpenDocumentSpreadsheet()
    spans = {(top, left): bottom - top + 1 for top, bottom, left, _ in merges}
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := table.Table(name=name))
        for number, row in enumerate(rows):
            sheet.addElement(line := table.TableRow())
            for at, cell in enumerate(row):
                line.addElement(_open_cell(cell, spans.get((number, at), 1)))
    book.write(file := io.BytesIO())
    return file.getvalue()


def _open_cell(cell, span):
    value, code, shown = cell if isinstance(cell, tuple) else (cell, "", str(cell))
    if value is None:
        return table.TableCell()
    if isinstance(value, str):
        stored = {"valuetype": "string"}
    elif "y" in code:
        stored = {"valuetype": "date", "datevalue": value.isoformat()}
    elif ":" in code:
        stored = {"valuetype": "time", "timevalue": f"PT{round(value * 86_400)}S"}
    else:
        stored = {"valuetype": "percentage" if "%" in code else "float", "value": value}
    element = table.TableCell(numberrowsspanned=span, **stored)
    element.addElement(text.P(text=shown))
    return element
