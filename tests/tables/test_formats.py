import base64
import gzip
import io
import json
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from PIL import Image

from service.errors import InvalidError, TooLargeError
from service.tables.cells import RowCells
from service.tables.matrix.encoder import Encoder


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8", ["±§¶", "😀"]),
        ("utf-16", ["Zürich", "東京"]),
        ("utf-16-le", ["a", "b"]),
        ("cp1252", ["São Paulo", "Genève"]),
        ("cp1252", ["£ sign", "Århus"]),
        ("cp1252", ["£5 a day", "España"]),
        ("cp1250", ["Łódź", "Kraków"]),
        ("cp1250", ["Příliš žluťoučký kůň", "Dvořák"]),
        ("cp1251", ["Москва", "Санкт-Петербург"]),
        ("gbk", ["北京", "上海"]),
    ],
)
def test_the_encoding_is_found(upload, encoding, words):
    content = "n,city\n" + "".join(f"1,{word}\n" for word in words)
    assert upload(content.encode(encoding))["city"] == words


def test_a_pound_sign_among_numbers_is_not_taken_for_a_polish_letter(upload):
    assert upload("n,price\n1,£5\n2,£6.5\n".encode("cp1252"))["price"] == [5, 6.5]


def test_a_first_accent_far_into_the_file_is_read(upload):
    content = "n,city\n" + "1,Ouagadougou and Bobo-Dioulasso\n" * 40_000 + "2,Genève\n"
    assert upload(content.encode("cp1252")).info.column("city").commonest_values[1] == "Genève"


def test_encoding_overrides_the_guess_and_a_wrong_one_is_refused(upload):
    content = "n,city\n1,Šiaulių\n".encode("cp1257")
    assert upload(content, encoding="windows-1257")["city"] == ["Šiaulių"]
    with pytest.raises(InvalidError, match="not all utf-8"):
        upload(content, encoding="utf8")


def test_a_workbook_keeps_every_digit_and_its_dates_and_codes(upload):
    rows = [
        ["Report"],
        [],
        ["x", "day", "zip", "ok"],
        [0.1234567890123, date(2024, 1, 5), "007", True],
    ]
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


def test_parquet_keeps_its_values(upload):
    moment = datetime(2024, 1, 5, 8, tzinfo=UTC)
    frame = pl.DataFrame(
        {
            "id": [2**62 + 1, 2],
            "code": ["1", "2"],
            "x": [0.1, float("nan")],
            "price": [Decimal("1.25"), None],
            "at": pl.Series([moment, None]).dt.convert_time_zone("Asia/Tokyo"),
            "kind": pl.Series(["a", None], dtype=pl.Categorical),
            "place": [{"city": "Oslo"}, None],
            "tags": [[1, 2], None],
            "nothing": [None, None],
        }
    )
    table = upload(parquet(frame))
    first = [2**62 + 1, "1", 0.1, 1.25, "2024-01-05T08:00:00Z", "a", "Oslo", "[1,2]", None]
    assert [list(row.values()) for row in table.rows] == [first, [2, "2", *[None] * 7]]
    assert pl.read_parquet(upload(table.path).path).equals(pl.read_parquet(table.path))


RECORDS = [{"id": 2**62 + 1, "x": 1, "at": {"city": "Oslo"}}, {"x": 2.5, "id": 2, "late": "007"}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS, indent=1),
        json.dumps({"count": 2, "data": RECORDS}),
        "\n".join(map(json.dumps, RECORDS)),
        gzip.compress(json.dumps(RECORDS).encode("utf-8-sig"), mtime=0),
    ],
    ids=["array", "wrapped", "lines", "gzipped"],
)
def test_json_records_may_differ_in_their_keys(upload, content):
    assert upload(content).rows == [
        {"id": 2**62 + 1, "x": 1, "at.city": "Oslo", "late": None},
        {"id": 2, "x": 2.5, "at.city": None, "late": "007"},
    ]


def test_a_broken_json_line_is_named(upload):
    table = upload('{"a": 1}\n{"a": 2}\n{"a": \n{"a": 4}\n')
    assert table["a"] == [1, 2, 4]
    assert "line 3" in table.notes


def test_a_zip_of_one_table_is_that_table(upload):
    assert upload(zipped({"t.csv": "a,b\n1,2\n", "__MACOSX/._t.csv": "x"})).rows == [
        {"a": 1, "b": 2}
    ]


def test_images_go_from_a_zip_to_pixels_and_back_out_as_base64(upload):
    files = {}
    for name, grey in (("dark/1.png", 0), ("light/1.png", 255)):
        Image.new("L", (3, 2), grey).save(file := io.BytesIO(), "PNG")
        files[name] = file.getvalue()
    table = upload(zipped(files))
    assert table.types == {"image": "image", "label": "category"}
    assert list(map(base64.b64decode, table["image"])) == list(files.values())
    encoder = Encoder.fit(pl.read_parquet(table.path), table.info.columns[:1])
    assert encoder.features.image_shape == (2, 3, 1)
    for cells in (table.cells(), RowCells(table.rows)):
        assert encoder.encode(cells).tolist() == [[0] * 6, [1] * 6]


REFUSED = {
    "cut gzip": (gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "cut short"),
    "cut parquet": (parquet(pl.DataFrame({"a": [1]}))[:-20], "cut short"),
    "cut workbook": (workbook(a=[[1]])[:-50], "cut short"),
    "hollow workbook": (zipped({"xl/workbook.xml": "<"}), "damaged"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(99), "Excel"),
    "web page": ("<!DOCTYPE html><p>Sign in, please", "web page"),
    "binary": (bytes(range(256)) * 9, "not text"),
    "cut json": ('[{"a": 1}, {"a"', "not valid JSON"),
    "json of columns": ('{"a": [1, 2], "b": [3, 4]}', "one object for each row"),
    "json in a fence": ('```json\n[{"a": 1}]\n```', "code fence"),
    "json without rows": ("[]", "no rows"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_is_no_table_is_refused_with_its_cause(upload, content, cause):
    with pytest.raises(InvalidError, match=cause):
        upload(content)


TOO_LARGE = {
    "gzip": (gzip.compress(b"1,2\n" * 9999), {"unpacked_bytes": 9999}),
    "parquet": (parquet(pl.DataFrame({"a": ["x" * 99] * 999})), {"unpacked_bytes": 9999}),
    "workbook": (workbook(a=[[1]]), {"document_bytes": 99}),
    "far corner": (workbook(a=[[1], *[[]] * 9999, {"XFD": 1}]), {}),
    "json array": ('[{"a": 1}]', {"json_bytes": 9}),
    "columns": ("a,b,c\n1,2,3\n", {"columns": 2}),
    "json keys": ('{"a": 1}\n{"b": 1}\n{"c": 1}', {"columns": 2}),
    "cell": ("a,b\n1," + "x" * 100, {"cell_length": 99}),
    "nesting": ('[{"a": [[[1]]]}]', {"json_depth": 3}),
    "endless nesting": ("[" * 99_999, {}),
}


@pytest.mark.parametrize(("content", "limits"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_past_a_limit_the_upload_is_refused_and_nothing_is_left(upload, tmp_path, content, limits):
    with pytest.raises(TooLargeError, match="limit"):
        upload(content, limits=limits)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.usefixtures("small_blocks")
def test_a_refusal_far_into_a_file_is_the_same_refusal(upload):
    with pytest.raises(TooLargeError, match="column 'b'"):
        upload("a,b\n" + "1,x\n" * 5000 + "1," + "x" * 100, limits={"cell_length": 99})
