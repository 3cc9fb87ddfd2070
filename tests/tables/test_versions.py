import polars as pl
import pytest

from service.errors import InvalidError
from service.tables.export import read_rows
from service.tables.ingest import store_frame
from service.tables.stored import StoredTable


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
