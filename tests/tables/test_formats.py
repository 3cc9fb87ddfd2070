import base64
import bz2
import gzip
import io
import json
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
from PIL import Image

from service.errors import InvalidError, TooLargeError
from service.limits import Limits
from service.tables.cells import RowCells
from service.tables.files import records
from service.tables.files.formats import read_file
from service.tables.files.source import SetAside
from service.tables.inheritance import Inheritance
from service.tables.matrix.encoder import Encoder
from service.tables.schema import ReadOptions
from tests.tables.workbooks import workbook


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
        ("cp1252", ["Müller", "Köln"]),
        ("cp874", ["กรุงเทพมหานคร", "เชียงใหม่"]),
        ("cp1257", ["Šiaulių", "Panevėžys"]),
        ("cp1250", ["Łódź", "Kraków"]),
        ("cp1250", ["Příliš žluťoučký kůň", "Dvořák"]),
        ("cp1251", ["Москва", "Санкт-Петербург"]),
        ("gbk", ["北京", "上海"]),
    ],
)
def test_the_encoding_is_found(upload, encoding, words):
    content = "n,city\n" + "".join(f"1,{word}\n" for word in words)
    assert upload(content.encode(encoding))["city"] == words


def test_vietnamese_accents_are_composed(upload):
    content = "n,city\n1,Hà Nô\u0323i\n2,Thành phô\u0301 Hô\u0300 Chí Minh\n"
    assert upload(content.encode("cp1258"))["city"] == ["Hà Nội", "Thành phố Hồ Chí Minh"]


def test_a_first_accent_far_into_the_file_is_read(upload):
    content = "n,city\n" + "1,Ouagadougou and Bobo-Dioulasso\n" * 40_000 + "2,Genève\n"
    assert upload(content).info.column("city").commonest_values[1] == "Genève"
    assert "if letters look wrong, set encoding" in upload(content.encode("cp1252")).notes


def test_encoding_overrides_the_guess_and_a_wrong_one_is_refused(upload):
    content = "n,city\n1,Šiaulių\n".encode("cp1257")
    assert upload(content, encoding="windows-1257")["city"] == ["Šiaulių"]
    with pytest.raises(InvalidError, match="not all utf-8"):
        upload(content, encoding="utf8")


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
    first = [2**62 + 1, "1", 0.1, 1.25, "2024-01-05T17:00:00+09:00", "a", "Oslo", "[1,2]", None]
    assert [list(row.values()) for row in table.rows] == [first, [2, "2", *[None] * 7]]
    assert (
        upload(parquet(stored := table.table.scan().collect()))
        .table.scan()
        .collect()
        .equals(stored)
    )


RECORDS = [{"id": 2**62 + 1, "x": 1, "at": {"city": "Oslo"}}, {"x": 2.5, "id": 2, "late": "007"}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS, indent=1),
        json.dumps({"count": 2, "data": RECORDS}),
        json.dumps({"ok": True, "result": {"records": RECORDS}}),
        "\n".join(map(json.dumps, RECORDS)),
        gzip.compress(json.dumps(RECORDS).encode("utf-8-sig"), mtime=0),
    ],
    ids=["array", "wrapped", "wrapped twice", "lines", "gzipped"],
)
def test_json_records_may_differ_in_their_keys(upload, content):
    assert upload(content).rows == [
        {"id": 2**62 + 1, "x": 1, "at.city": "Oslo", "late": None},
        {"id": 2, "x": 2.5, "at.city": None, "late": "007"},
    ]


@pytest.mark.parametrize("form", ["write_csv", "write_ndjson", "write_parquet"])
def test_long_texts_are_read_in_batches_bounded_by_bytes(tmp_path, form):
    texts = [f"{at:04} " * 8000 for at in range(1000)]
    getattr(pl.DataFrame({"n": range(1000), "text": texts}), form)(path := tmp_path / "texts")
    source = read_file(path, tmp_path, Inheritance(ReadOptions()), Limits())
    sizes = [batch["text"].str.len_bytes().sum() for batch in source.batches((), SetAside())]
    assert sum(sizes) == 40_000_000
    assert max(sizes) < 20 * 2**20


def test_a_broken_json_line_is_named(upload):
    table = upload('{"a": 1}\n{"a": 2}\n{"a": \n{"a": 4}\n')
    assert table["a"] == [1, 2, 4]
    assert "line 3" in table.notes


def test_a_json_line_past_the_limit_is_refused(upload, monkeypatch):
    monkeypatch.setattr(records, "LONGEST_LINE", 100)
    with pytest.raises(TooLargeError, match="Line 3 is past the limit"):
        upload("\n".join(json.dumps({"a": "x" * length}) for length in (1, 2, 150, 3)))


def test_a_nested_field_and_a_key_with_a_dot_are_both_kept(upload):
    rows = [{"a.b": 5, "a": {"b": 7}}]
    for content in (json.dumps(rows), parquet(pl.DataFrame(rows))):
        assert upload(content).rows == [{"a.b": 5, "a.b_2": 7}]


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


def test_an_image_with_truncated_exif_is_read(upload):
    Image.new("L", (3, 2)).save(file := io.BytesIO(), "PNG", exif=b"Exif\0\0II*\0\x08")
    assert upload(zipped({"dark/1.png": file.getvalue()}))["label"] == ["dark"]


REFUSED = {
    "cut gzip": (gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "cut short"),
    "cut parquet": (parquet(pl.DataFrame({"a": [1]}))[:-20], "cut short"),
    "cut workbook": (workbook(a=[[1]])[:-50], "cut short"),
    "hollow workbook": (zipped({"xl/workbook.xml": "<"}), "damaged"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(99), "damaged or has a password"),
    "arff": ("% Iris\n@RELATION iris\n@ATTRIBUTE a REAL\n@DATA\n1\n", "ARFF"),
    "libsvm": ("1 1:0.5 3:2\n-1 2:1 3:4\n", "LIBSVM"),
    "sql": ("-- dump\nCREATE TABLE t (a int);\n", "SQL"),
    "xml": ("<rows>\n<row><a>1</a></row>\n</rows>", "XML"),
    "bzip2": (bz2.compress(b"a,b\n1,2\n"), "bzip2"),
    "feather": (pl.DataFrame({"a": [1]}).write_ipc(None).getvalue(), "Feather"),
    "word": (zipped({"word/document.xml": "<a/>", "word/media/1.png": "x"}), "Word"),
    "two tables": (zipped({"a.csv": "a\n1", "b.csv": "b\n2"}), "several files"),
    "table and readme": (zipped({"a.csv": "a\n1", "README.md": "Hi"}), "only file in its zip"),
    "web page": ("<!DOCTYPE html><p>Sign in, please", "web page"),
    "binary": (bytes(range(256)) * 9, "not text"),
    "cut json": ('[{"a": 1}, {"a"', "not valid JSON"),
    "json of columns": ('{"a": [1, 2], "b": [3, 4]}', "one object for each row"),
    "json of two tables": ('{"n": 1, "a": [{"x": 1}], "b": [{"y": 2}]}', "objects, 'a', 'b'"),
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
