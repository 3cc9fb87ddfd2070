import polars as pl
import pytest

from service.errors import InvalidError
from service.tables.export import read_rows
from service.tables.ingest import store_frame
from service.tables.stored import StoredTable
from tests.tables.uploads import column


def test_a_new_version_keeps_types_options_and_the_order_of_dates(upload):
    first = upload("zip,x,day\n01234,1.5,13/01/2024\n", missing="-1")
    second = upload("zip,x,day\n98765,2,01/02/2024\n11111,-1,\n", first)
    assert second.types == first.types
    assert second.rows[0] == {"zip": "98765", "x": 2, "day": "2024-02-01"}
    assert second["x"][1] is None


def test_a_column_that_changed_its_nature_is_guessed_again_with_a_note(upload):
    second = upload("a,x\n1,red\n", upload("a,x\n1,2\n"))
    assert second["x"] == ["red"]
    assert "'x' no longer fits" in second.notes


def test_append_matches_columns_by_name_and_widens_their_types(upload):
    first = upload("id,x,late\n7,1,\n8,2,\n")
    second = upload("X,late,id\n2.5,3,007\n", first, append=True)
    assert second.rows == [
        {"id": "7", "x": 1, "late": None},
        {"id": "8", "x": 2, "late": None},
        {"id": "007", "x": 2.5, "late": 3},
    ]
    assert upload("id,x,late\n9,1,1\n", second).info.rows == 1


def test_with_a_key_the_last_row_of_each_value_stays(upload):
    first = upload("id,x\n1,10\n2,20\n,30\n")
    second = upload("id,x\n2,21\n3,31\n3,32\n,40\n", first, append=True, key="id")
    assert second["x"] == [10, 30, 21, 32, 40]


def test_a_row_counter_stays_an_identifier_when_its_rows_come_again(upload):
    content = "n,a,b\n" + "".join(f"{at},1,2\n" for at in range(20))
    assert upload(content, upload(content), append=True).info.column("n").identifier


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("id,y\n1,$2\n", {"append": True}, "lacks 'x' and adds 'y'"),
        ("id,x\n1,red\n", {"append": True}, "holds 'red'"),
        ("id,x\n1,€2\n", {"append": True}, "is in €"),
        ("id,x\n1,$2\n", {"append": True, "key": "idd"}, "did you mean 'id'"),
        ("id,x\n1,$2\n", {"key": "id"}, "needs append=true"),
    ],
)
def test_rows_that_do_not_belong_are_not_appended(upload, content, options, cause):
    with pytest.raises(InvalidError, match=cause):
        upload(content, upload("id,x\n1,$2\n"), **options)


def test_a_jobs_frame_is_stored_with_the_rules_of_its_origin(upload, tmp_path):
    origin = upload("fee,b\n$2,1\n").info.columns
    frame = pl.DataFrame({"fee": [2.5], "vector": [[1.0, 2.0]], "score": [float("inf")]})
    info = store_frame(frame.lazy(), tmp_path / "made", origin)
    assert read_rows(StoredTable.from_file(tmp_path / "made", info), 0, 9) == [
        {"fee": 2.5, "vector": "[1.0,2.0]", "score": None}
    ]
    assert (info.column("fee").type, info.column("fee").rule.unit) == ("number", "$")
    assert store_frame(frame.clear(), tmp_path / "none").rows == 0


CLEAN = "name,x\nAnn,1.125\nBob,2.250\nCy,3.375\n"


@pytest.mark.parametrize(
    ("first", "option"),
    [
        ("Report\nof May\nname,x\nDee,1.5\n", {"header_row": 3}),
        ("Dee,1.5\nEve,2.5\n", {"header_row": 0}),
        ("name;x\nDee;1,5\n", {"decimal": ","}),
        ("name;x\nDee;1.5\n", {"delimiter": ";"}),
    ],
)
def test_an_inherited_option_never_overrules_a_file_that_contradicts_it(upload, first, option):
    earlier, (name,) = upload(first, **option), option
    second = upload(CLEAN, earlier)
    assert second.rows == upload(CLEAN).rows
    assert f"as this file differs: {name}=" in second.notes
    assert getattr(second.info.options, name) is None
    again = upload(first, earlier)
    assert again.rows == earlier.rows
    assert f"Kept from the previous version: {name}=" in again.notes


def test_an_inherited_encoding_gives_way_to_unicode(upload):
    content = "n,city\n1,Šiaulių\n"
    first = upload(content.encode("cp1257"), encoding="cp1257")
    assert upload(content, first)["city"] == upload(content.encode("cp1257"), first)["city"]


def test_an_empty_value_clears_an_inherited_option(upload):
    content = "kind,x\n0,0\nb,1\n"
    first = upload(content, missing="0", types="kind:category")
    kept = upload(content, first)
    assert kept.rows[0] == {"kind": None, "x": None}
    assert "Kept from the previous version: missing=0" in kept.notes
    cleared = upload(content, kept, missing="")
    assert cleared.rows[0] == upload(content, cleared).rows[0] == {"kind": "0", "x": 0}


def test_empty_types_guess_every_column_afresh(upload):
    content = "n,at\n1,08:15\n"
    assert upload(content, upload(content, types="at:category"), types="").types["at"] == "time"


def test_a_new_version_that_disagrees_about_thousands_is_refused(upload):
    with pytest.raises(InvalidError, match=r"'1\.125' could be"):
        upload(CLEAN, upload("name;x\nDee;1.234,5\n"))


@pytest.mark.parametrize(
    ("old", "new", "values"),
    [
        (["1.234,5"], ["1.200"], [1234.5, 1200]),
        (["1.1", "1.10"], ["A.1", "A.2"], None),
        (["00537", "10001"], ["537"], ["00537", "10001", "00537"]),
        (["1", "12"], ["02"], [1, 12, 2]),
        (["+7", "8"], ["007"], ["+7", "8", "007"]),
        (["08:15"], ["25:00"], [29_700, 90_000]),
        (["42:05", "1:02:05"], ["10:00"], [2525, 3725, 600]),
        (["5.00 CR", "7.00"], ["2.00 CR"], [-5, 7, -2]),
        (
            ["2024-01-05T10:00Z"],
            ["2024-01-05T10:00+02:00"],
            ["2024-01-05T10:00:00Z", "2024-01-05T08:00:00Z"],
        ),
    ],
)
def test_an_append_reads_cells_by_the_datasets_rule(upload, old, new, values):
    types = None if values else "x:category"
    table = upload(column(*new), upload(column(*old)), append=True, types=types)
    assert table["x"] == (values or old + new)


def test_zeros_that_an_append_filled_in_are_not_given_to_a_later_version(upload):
    appended = upload(column("537"), upload(column("00537", "10001")), append=True)
    assert upload(column("7", "12"), appended)["x"] == ["7", "12"]


def test_percentages_are_not_appended_to_fractions(upload):
    with pytest.raises(InvalidError, match="is in % here"):
        upload(column("12%"), upload(column("0.12")), append=True)


def test_an_append_may_continue_an_index_that_was_left_out(upload):
    first = upload(",a,b\n0,x,1\n1,y,2\n")
    assert upload(",a,b\n2,x,3\n3,y,4\n", first, append=True)["b"] == [1, 2, 3, 4]


def test_the_hour_that_comes_twice_in_autumn_is_two_keys(upload):
    first = upload("at,x\n2024-11-03T01:30-07:00,1\n2024-11-03T00:30-07:00,2\n")
    added = "at,x\n2024-11-03T01:30-08:00,3\n2024-11-03T07:30Z,4\n"
    assert upload(added, first, append=True, key="at")["x"] == [1, 3, 4]


@pytest.mark.parametrize("cells", [["12%", "0.12"], ["0.12", "0.05"]])
def test_an_append_to_percentages_reads_cells_as_a_request_does(upload, cells):
    first = upload(column("12.5%", "3.5%"))
    table = upload(column(*cells), first, append=True)
    assert table["x"][2:] == list(map(first.info.columns[1].rule.read, cells))
    assert "0.12 is 0.12%" in table.notes


def test_an_append_never_changes_the_order_of_day_and_month(upload):
    first, other = upload(column("13/01/2024")), column("02/13/2024", "02/03/2024")
    with pytest.raises(InvalidError, match="set day_first=false for this file"):
        upload(other, first, append=True)
    second = upload(other, first, append=True, day_first=False)
    third = upload(column("04/05/2024"), second, append=True)
    assert third["x"] == ["2024-01-13", "2024-02-13", "2024-02-03", "2024-05-04"]


def test_an_append_never_changes_the_decimal_mark(upload):
    second = upload(column("2,5"), upload(column("1.5")), append=True)
    assert upload(column("1,234"), second, append=True)["x"] == [1.5, 2.5, 1234]
