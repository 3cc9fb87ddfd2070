import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest

from algorithms.arrays import dense
from algorithms.features import Kind
from algorithms.stored import flatten, restore
from service.errors import InvalidError
from service.tables.cells import ColumnCells, RowCells
from service.tables.matrix.encoder import Encoder
from service.tables.tokens import tokens
from tests.tables import uploads

NAN = float("nan")
MIXED = """fee;day;colour;ok;remark
1.234,5 €;13/01/2024;red;true;the parcel came late, very late
2,5 €;02/03/2024;blue;false;the parcel was left in the rain
;;blue;;
"""
SIMPLE = "x,n,colour,ok\n1.5,1,red,true\n2.5,2,blue,false\n3.5,9,blue,true\n"
ROW = {"x": 1.5, "n": 2, "colour": "red", "ok": True}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return uploads.upload(tmp_path_factory.mktemp("mixed"), MIXED)


@pytest.fixture(scope="module")
def simple(tmp_path_factory):
    return uploads.upload(tmp_path_factory.mktemp("simple"), SIMPLE).encoder()


def test_each_type_gives_the_features_that_it_should(mixed):
    encoder = mixed.encoder()
    matrix = encoder.encode(mixed.cells())
    assert (matrix.format, matrix.indices.dtype) == ("csr", np.int32)
    first = encoder.features.by_name(dense(matrix)[0])
    assert {name: value for name, value in first.items() if value} == {
        "fee": 1234.5,
        "colour": 1,
        "ok": 1,
        "day (days)": (date(2024, 1, 13) - date(1970, 1, 1)).days,
        "day (month)": 1,
        **{f"remark: {word}": 1 for word in ("the", "parcel", "came", "very")},
        "remark: late": 2,
    }
    assert encoder.features.levels == {1: ["blue", "red"]}
    assert list(encoder.features.kinds[:3]) == [Kind.NUMBER, Kind.CATEGORY, Kind.INDICATOR]
    np.testing.assert_array_equal(dense(matrix)[2, :6], [NAN, 0, NAN, NAN, NAN, 0])


def test_calendar_parts_match_the_calendar(upload):
    table = upload("at,n\n1969-12-31 23:30,1\n2024-02-29 07:00,1\n")
    assert table.encoder().encode(table.cells())[:, 2:].tolist() == [[12, 3, 23], [2, 4, 7]]


@pytest.mark.parametrize("kept", [slice(None), slice(4), slice(2, 4), slice(1), slice(4, 5)])
def test_every_source_of_cells_gives_the_same_matrix(mixed, upload, kept):
    columns = mixed.info.columns[kept]
    encoder = Encoder.fit(pl.scan_parquet(mixed.path), columns)
    expected = dense(encoder.encode(mixed.cells()))
    encoder = restore(*flatten(pickle.loads(pickle.dumps(encoder))))
    names, *written = (line.split(";") for line in MIXED.splitlines())
    for cells in (
        RowCells(mixed.rows),
        RowCells([list(row.values())[::-1] for row in mixed.rows], names[::-1]),
        RowCells(written, [f" {name.upper()} " for name in names]),
        ColumnCells({name: mixed[name] for name in names}),
        upload(MIXED, types=",".join(f"{name}:category" for name in names)).cells(),
    ):
        np.testing.assert_array_equal(dense(encoder.encode(cells)), expected)
        assert cells.warnings == []
    np.testing.assert_array_equal(dense(encoder.encode(RowCells(mixed.rows[1:2]))), expected[1:2])
    assert encoder.encode(RowCells([])).shape == (0, expected.shape[1])


def test_a_numeric_tensor_is_taken_whole_or_by_name(upload):
    encoder = upload("a,b\n1,2\n").encoder()
    tensor = np.array([[1, 2], [3, NAN]], np.float32)
    np.testing.assert_array_equal(encoder.encode(ColumnCells.of_matrix(tensor, ["a", "b"])), tensor)
    swapped = encoder.encode(ColumnCells.of_matrix(tensor, ["b", "a"]))
    np.testing.assert_array_equal(swapped, tensor[:, ::-1])
    tensor[1, 0] = np.inf
    with pytest.raises(InvalidError, match="row 1, column 'a'"):
        encoder.encode(ColumnCells.of_matrix(tensor, ["a", "b"]))


def test_a_batch_file_that_was_guessed_otherwise_is_read_as_in_training(upload):
    model = upload("zip,size,t\n01234,1.50,5\n98765,big,-200\n98765,big,6\n", missing="-200")
    cells = upload("ZIP,size,t\n98765,1.50,-200\n").cells()
    np.testing.assert_array_equal(model.encoder().encode(cells), [[0, 1, NAN]])
    assert cells.warnings == []


def test_a_bad_cell_in_a_batch_file_is_named(simple, upload):
    with pytest.raises(InvalidError, match="row 1, column 'x', 'high'"):
        simple.encode(upload("x,n,colour,ok\n1,1,red,true\nhigh,1,red,true\n").cells())


def test_cells_may_come_as_text_in_any_case_and_null_is_missing(simple):
    rows = [{"x": "1.5", "N": "2", "colour": " RED ", "ok": "False", "extra": []}]
    rows += [dict.fromkeys(ROW), ROW | {"x": NAN}]
    expected = [[1.5, 2, 1, 0], [NAN] * 4, [NAN, 2, 1, 1]]
    np.testing.assert_array_equal(simple.encode(RowCells(rows)), expected)
    np.testing.assert_array_equal(simple.encode(RowCells(rows[1:])), expected[1:])


def test_a_category_may_be_typed_in_full_width_letters(simple):
    cells = RowCells([ROW | {"colour": "ｒｅｄ"}, ROW | {"colour": "red"}])
    assert simple.encode(cells)[:, 2].tolist() == [1, 1]


def test_an_unseen_category_is_missing_and_warned_of(simple):
    cells = RowCells([ROW | {"colour": "green"}] * 2)
    assert np.isnan(simple.encode(cells)[:, 2]).all()
    (warning,) = cells.warnings
    assert "'colour'" in warning
    assert "'green'" in warning


def test_loose_spelling_does_not_match_when_it_is_ambiguous_or_an_id(upload):
    encoder = upload("Age,age,kind,user_id\n1,2,ab,Ab1\n3,4,AB,007\n").encoder()
    row = {"Age": 1, "age": 2, "kind": "Ab", "user_id": "ab1"}
    assert np.isnan(encoder.encode(RowCells([row, row | {"user_id": 7}]))[:, 2:]).all()
    del row["Age"]
    with pytest.raises(InvalidError, match="lacks the column 'Age'"):
        encoder.encode(RowCells([row]))


def test_all_absent_columns_are_named_at_once(upload):
    encoder = upload("age,fee,kind\n1,2,a\n3,4,b\n").encoder()
    with pytest.raises(InvalidError, match=r"lack the columns 'age'.* 'kind';"):
        encoder.encode(RowCells([{"Fee": 1}]))


@pytest.mark.parametrize(
    ("rows", "names", "cause"),
    [
        ([1, 2, 3], None, "Row 0 must be an object"),
        ([[1, 2, "red", True], [1]], list(ROW), "Row 1 must be an array of 4"),
        ([[1, 2]], ["x", "x"], "'x' twice"),
        ([[1, 2, "red"]], list(ROW)[:3], "column 'ok'"),
        (
            [ROW, {"x": 1, "n": 1, "color": "red", "ok": True}],
            None,
            "Row 1 lacks .*'colour'.*'color'",
        ),
        ([ROW, ROW | {"x": 1e999}], None, "row 1, column 'x'"),
        ([ROW | {"x": None, "n": -1e999}], None, "row 0, column 'n'"),
        ([ROW | {"x": 10**400}], None, "row 0, column 'x'"),
        ([ROW | {"x": "abc"}], None, "row 0, column 'x', 'abc'"),
        ([ROW | {"colour": ["red"]}], None, "column 'colour'"),
        ([ROW | {"ok": "maybe"}], None, "true or false"),
    ],
)
def test_a_bad_request_names_its_row_and_column(simple, rows, names, cause):
    with pytest.raises(InvalidError, match=cause):
        simple.encode(RowCells(rows, names))


def test_the_example_is_typical_and_nobodys_row(simple):
    assert simple.example() == {"x": 2.5, "n": 2, "colour": "blue", "ok": True}


def test_decoding_returns_to_the_users_terms(mixed):
    encoder = mixed.encoder()
    decoded = encoder.decode(encoder.encode(mixed.cells()))
    assert [row | {"remark": 0} for row in decoded] == [row | {"remark": 0} for row in mixed.rows]


def test_a_narrowed_encoder_asks_only_for_its_inputs(mixed):
    encoder = mixed.encoder()
    narrow, positions = encoder.narrowed(["ok", "day"])
    rows = [{"day": row["day"], "ok": row["ok"]} for row in mixed.rows]
    full = dense(encoder.encode(mixed.cells()))
    np.testing.assert_array_equal(narrow.encode(RowCells(rows)), full[:, positions])


def test_hashed_tokens_count_words_never_seen(mixed):
    cells = RowCells([{"remark": "zebra zebra quagga"}])
    frame, columns = pl.read_parquet(mixed.path), mixed.info.columns[-1:]
    assert Encoder.fit(frame, columns).encode(cells).nnz == 0
    assert sorted(Encoder.fit(frame, columns, hashed=True).encode(cells).data) == [1, 2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Win £5, NOW!", ["win", "£", "5", "now", "!"]),
        ("Привет, МИР", ["привет", "мир"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("ＯＫ很好吃", ["ok", "很", "好", "吃", "很好", "好吃"]),
    ],
)
def test_any_script_is_cut_into_tokens(text, expected):
    assert tokens(text) == expected
