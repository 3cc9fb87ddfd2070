import io
from datetime import date

import openpyxl
import pytest

from service.errors import InvalidError
from service.tables.files.number_formats import formatter
from tests.tables.workbooks import old_workbook, open_workbook, workbook

every_format = pytest.mark.parametrize(
    "write", [workbook, old_workbook, open_workbook], ids=["xlsx", "xls", "ods"]
)
NAMES = ["share", "opens", "worked", "lap", "place", "day", "fee"]
FORMATTED = [
    [
        (0.12, "0%", "12%"),
        (0.75, "h:mm:ss", "18:00:00"),
        (42 / 24 + 5 / 1440, "[h]:mm", "42:05"),
        (83.4 / 86_400, "mm:ss.0", "01:23.4"),
        (537, "00000", "00537"),
        (date(2024, 1, 5), "yyyy-mm-dd", "2024-01-05"),
        (1234.5, "#,##0.00", "1234.5"),
    ],
    [
        (0.075, "0.0%", "7.5%"),
        (0.25, "h:mm AM/PM", "6:00 AM"),
        (0.5, "[h]:mm", "12:00"),
        (61 / 86_400, "mm:ss.0", "01:01.0"),
        (94110, "00000", "94110"),
        (date(2024, 2, 1), "yyyy-mm-dd", "2024-02-01"),
        (7, "#,##0.00", "7"),
    ],
]


@every_format
def test_what_a_cell_shows_is_read_like_the_same_text_in_csv(upload, write):
    shown = [NAMES, *([cell[2] for cell in row] for row in FORMATTED)]
    table = upload(write(data=[[], *([None, *row] for row in [NAMES, *FORMATTED])]))
    assert table.rows == upload("\n".join(map(",".join, shown))).rows
    first = [12, "18:00:00", 151_500, 83.4, "00537", "2024-01-05", 1234.5]
    assert list(table.rows[0].values()) == first


@pytest.mark.parametrize(
    ("code", "value", "text"),
    [
        ("0%", 0.1234, "12.34%"),
        ('0"%"', 12.0, "12%"),
        ("[$-F400]h:mm:ss\\ AM/PM", 0.5, "12:00:00"),
        ("[mm]:ss", 0.05, "72:00.0"),
        ("00000\\-0000", 5371234.0, "00537-1234"),
        ('"K-"000', 7.0, "K-007"),
        ("[<=99999]00000;00000-0000", 941101234.0, "94110-1234"),
        ("0.00", 1.5, None),
        ('0 "hours"', 3.0, None),
        ("0.00E+00", 3.0, None),
        ("m/d/yy h:mm", 3.0, None),
        ("General", 3.0, None),
    ],
)
def test_a_number_format_is_applied_only_where_it_changes_the_meaning(code, value, text):
    spell = formatter(code)
    assert (spell and spell(value)) == text


@every_format
def test_merged_cells_fill_their_rows_and_join_the_header(upload, write):
    rows = [["region", 2023, None, 2024, None], [None, "Q1", "Q2", "Q1", "Q2"]]
    rows += [["North", 1, 7, 3, 9], [None, 5, 2, 8, 4], [None, 6, 6, 2, 1], ["South", 3, 1, 4, 8]]
    table = upload(
        write(data=rows, merges=[(0, 1, 0, 0), (0, 0, 1, 2), (0, 0, 3, 4), (2, 4, 0, 0)])
    )
    assert list(table.types) == ["region", "2023 Q1", "2023 Q2", "2024 Q1", "2024 Q2"]
    assert table["region"] == ["North", "North", "North", "South"]
    assert "merged" in table.notes


@every_format
def test_minutes_and_seconds_are_a_duration_in_the_sheet_and_ever_after(upload, write):
    waits = {0: "00:00", 225: "03:45", 725: "12:05"}
    rows = [["a", (seconds / 86_400, "mm:ss", shown)] for seconds, shown in waits.items()]
    table = upload(write(data=[["k", "wait"], *rows]))
    assert table["wait"] == [0, 225, 725]
    assert list(map(table.info.columns[1].rule.read, ["03:45", "00:03:45"])) == [225, 225]
    assert upload("k,wait\nb,03:45\n", table, append=True)["wait"][-1] == 225


@every_format
def test_a_cover_sheet_is_passed_over_but_a_small_first_table_is_not(upload, write):
    cover = [["Sales report"], ["Author", "Ann"], ["Version", 3], ["Unit", "EUR"]]
    data = [["a", "b", "c"], *([at, 2 * at, "x"] for at in range(12))]
    assert upload(write(Sheet1=cover, Sheet2=data)).info.rows == 12
    assert upload(write(Contents=data[:4], Sheet2=data)).info.rows == 12
    assert upload(write(Sheet1=data[:4], Sheet2=data)).info.rows == 3
    assert upload(write(Sheet1=[row[:2] for row in data[:4]], Sheet2=data)).info.rows == 3


@pytest.mark.parametrize(
    "cover",
    [
        [["Sales report"], [], ["Year", 2024], ["Version", 3], ["Rows", 50]],
        [["Report"], ["No", "Sheet", "Holds"], [1, "Data", "Sales"], [2, "Notes", "Help"]],
        [["Variable", "Type", "Meaning"], ["a", "int", "The first"], ["b", "int", "The second"]],
    ],
)
def test_a_cover_that_looks_like_a_table_gives_way_only_to_a_far_larger_one(upload, cover):
    data = [["a", "b", "c"], *([at, 2 * at, "x"] for at in range(50))]
    assert upload(workbook(Sheet1=cover, Sheet2=data)).info.rows == 50
    assert "Read sheet 'Sheet1'" in upload(workbook(Sheet1=cover, Sheet2=data[:9])).notes


def test_an_error_that_the_reader_does_not_know_is_a_missing_value(upload):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [3, "#SPILL!"], [5, 6]):
        book.active.append(row)
    book.active["B3"].data_type = "e"
    book.save(file := io.BytesIO())
    assert upload(file.getvalue())["b"] == [2, None, 6]


def test_a_workbook_keeps_every_digit_and_its_dates_and_codes(upload):
    rows = [["Report"], [], ["x", "day", "zip", "ok"]]
    rows += [[0.1234567890123, date(2024, 1, 5), "007", True]]
    rows += [[1e-12, date(2024, 2, 1), "12", False], [1.234, None, "1.50", True]]
    table = upload(workbook(cover=[["Read me"]], data=rows))
    assert table["x"] == [0.1234567890123, 1e-12, 1.234]
    assert table.rows[0] == {"x": 0.1234567890123, "day": "2024-01-05", "zip": "007", "ok": True}
    assert table["zip"][2] == "1.50"
    assert "sheet 'data'" in table.notes


def test_any_sheet_can_be_chosen(upload):
    book = workbook(first=[["a", "b"], [1, 2]], second=[[], [], ["c", "d"], [3, 4]])
    assert upload(book, sheet="Second", header_row=3).rows == [{"c": 3, "d": 4}]
    assert upload(book, sheet="2").rows == [{"c": 3, "d": 4}]
    with pytest.raises(InvalidError, match="did you mean 'second'"):
        upload(book, sheet="secnd")


def test_an_inherited_sheet_is_read_only_where_it_exists(upload):
    book = workbook(first=[["a", "b"], [1, 2]], second=[["a", "b"], [3, 4]])
    earlier = upload(book, sheet="second")
    assert upload(book, earlier)["a"] == [3]
    assert upload(workbook(only=[["a", "b"], [5, 6]]), earlier)["a"] == [5]
