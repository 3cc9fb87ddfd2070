"""A table of many parts reads as the one table that it stands for, in pieces of bounded size."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from algorithms import memory, parallel
from service.tables import append, append_statistics, parquet
from service.tables.append import append_rows
from service.tables.export import csv_chunks, parquet_file
from service.tables.ingest import append_frame, store_frame
from service.tables.rows.opening import open_table, stream_table
from service.tables.rows.streamed_table import StreamedTable
from service.tables.rules import Rule
from service.tables.stored import StoredTable
from service.tables.written import written_name
from tests.tables.uploads import Upload


def stored(frame, path):
    return StoredTable.from_file(path, store_frame(frame, path))


def texts(count, length):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {"x": range(count), "t": [rng.bytes(length // 2).hex() for _ in range(count)]}
    )


@pytest.mark.parametrize("seed", range(4))
def test_any_run_of_appends_reads_as_a_list_that_was_edited_likewise(upload, monkeypatch, seed):
    monkeypatch.setattr(append, "MAX_PARTS", 5)
    monkeypatch.setattr(append, "_MERGE_RATIO", 1)
    rng = np.random.default_rng(seed)
    expected = [(key, f"first{key}") for key in range(30)]
    version, history = upload("k,v\n" + "".join(f"{k},{v}\n" for k, v in expected)), []
    for step in range(20):
        new = [
            (int(k), f"s{step}n{n}")
            for n, k in enumerate(rng.integers(40, size=rng.integers(1, 9)))
        ]
        options = {"key": "k"} if rng.random() < 0.7 else {}
        content = "k,v\n" + "".join(f"{k},{v}\n" for k, v in new)
        version = upload(content, version, append=True, **options)
        for row in new:
            expected = [old for old in expected if not options or old[0] != row[0]] + [row]
        history.append((version.table, expected))

    for table, rows in history:
        assert len(table.parts) <= 5
        assert table.starts[-1] <= 2 * len(rows)
        assert (table.info.rows, table.scan().collect().rows()) == (len(rows), rows)
        assert table.info.column("k").mean == pytest.approx(np.mean([k for k, _ in rows]))
        assert pl.concat(table.pieces(max_bytes=150)).rows() == rows
        assert stream_table(table).whole().frame.rows() == rows
        assert table.every(3).rows() == rows[::3]
        start, count = map(int, rng.integers(len(rows) + 2, size=2))
        assert table.read(start, count).rows() == rows[start : start + count]


def test_the_uploaded_text_follows_its_rows_and_stays_hidden(upload, tmp_path):
    first = upload("k,x\n1,1.5\n2,2.5\n").table
    added = pl.DataFrame({"K": [3, 4], "X": [1.1, 2.2], written_name("X"): ["1.10", "2.20"]})
    added.write_parquet(tmp_path / "added")
    rules = {column.name.upper(): column.rule for column in first.info.columns}
    second, _ = append.append_file(first, tmp_path / "added", rules, None, tmp_path / "second")
    table = upload("k,x\n3,7.5\n", Upload(second), append=True, key="k").table
    assert b"".join(csv_chunks(table)) == b"k,x\n1,1.5\n2,2.5\n4,2.2\n3,7.5\n"
    assert open_table(table).frame.columns == ["k", "x"]
    for opened in (open_table, stream_table):
        frame = opened(table, ["x"], as_written=True).whole().frame
        assert frame.to_series(1).to_list() == [None, None, "2.20", None]


def test_downloads_of_one_version_share_one_parquet_file(upload, tmp_path):
    table = upload("k,x\n2,b\n", upload("k,x\n1,a\n"), append=True).table
    for name in "ab":
        (tmp_path / name).mkdir()
    one, other = (parquet_file(table, tmp_path / name) for name in "ab")
    assert one.samefile(other)
    one.unlink()
    assert pl.read_parquet(other).rows() == [(1, "a"), (2, "b")]


def test_a_frame_may_lack_columns_and_widen_others(tmp_path):
    first = stored(pl.DataFrame({"user": [1, 2], "n": [3, 4], "w": ["a", "b"]}), tmp_path / "1")
    shared = append_frame(first, pl.DataFrame({"n": [5], "w": [None]}), tmp_path / "2")
    assert shared.parts[0] is first.parts[0]
    widened = append_frame(shared, pl.DataFrame({"n": [0.5], "user": ["x"]}), tmp_path / "3")
    assert widened.scan().collect().rows() == [
        ("1", 3, "a"),
        ("2", 4, "b"),
        (None, 5, None),
        ("x", 0.5, None),
    ]
    assert [column.type for column in widened.info.columns] == ["category", "number", "category"]


def test_an_append_to_a_large_table_can_change_a_text_into_a_category(tmp_path, monkeypatch):
    monkeypatch.setattr(append_statistics, "_SMALL_ROWS", 100)
    frame = pl.DataFrame({"note": [f"call {n} was about the bill" for n in range(2040)]})
    first = stored(frame[:2000], tmp_path / "1")
    column = first.info.columns[0]
    column.type = column.rule.type = "text"
    rules = {"note": Rule(type="category")}
    updated = append_rows(first, frame[2000:].lazy(), rules, tmp_path / "2")
    assert updated.info.columns[0].type == "category"


def test_the_statistics_of_a_large_table_are_updated_to_what_a_full_pass_gives(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(append_statistics, "_SMALL_ROWS", 100)
    rng, rows = np.random.default_rng(0), 2040
    frame = pl.DataFrame(
        {
            "id": np.arange(rows) + 1000,
            "x": rng.normal(np.arange(rows), 5),
            "few": ["a", "b"] * 1019 + ["c", None],
            "many": [f"v{n}" for n in rng.integers(30, size=rows)],
            "hour": np.arange(rows) % 24,
            "rooms": [*np.arange(rows - 1) % 15 * 2, 7],
            "reading": [*rng.random(rows - 1), -9999],
            "late": [None] * (rows - 1) + [2.5],
        }
    ).with_columns(day=pl.date(2020, 1, 1) + pl.duration(days="id"))
    first = stored(frame[:2000], tmp_path / "1")
    assert append_statistics.can_update(first, rows)
    updated = append_frame(first, frame[2000:], tmp_path / "2")
    for found, exact in zip(
        updated.info.columns, store_frame(frame, tmp_path / "3").columns, strict=True
    ):
        assert (found.mean, found.std) == pytest.approx((exact.mean, exact.std))
        assert found.model_dump(exclude={"mean", "std"}) == exact.model_dump(
            exclude={"mean", "std"}
        )


def test_an_append_reads_no_old_rows_whose_statistics_it_can_combine(tmp_path):
    rows = np.arange(30_100)
    frame = pl.DataFrame({"id": rows, "x": np.sqrt(rows), "hour": rows % 24, "paid": rows % 3 == 0})
    first = stored(frame[:30_000], tmp_path / "1")
    added = frame[30_000:].lazy()
    updated = append_statistics.updated_columns(first.info, added, whole=None)
    assert [column.distinct for column in updated] == [30_100, 30_100, 24, 2]
    assert append_statistics.can_update(first, len(frame))


def test_row_groups_and_pieces_stay_small_when_long_texts_start_late(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_TEXT_BYTES", 100_000)
    batches = [texts(3000, 2), texts(3000, 2), texts(1000, 2000), texts(3000, 2)]
    parquet.write_batches(iter(batches), path := tmp_path / "rows.parquet")
    footer = pq.read_metadata(path)
    assert max(footer.row_group(n).total_byte_size for n in range(footer.num_row_groups)) < 200_000
    assert pl.read_parquet(path).equals(pl.concat(batches))
    assert parquet.read_layout(path).text_bytes == {"t": 9000 * 2 + 1000 * 2000}


@pytest.mark.parametrize("has_layout", [True, False], ids=["new", "released"])
def test_long_texts_are_read_in_small_pieces_and_only_when_needed(tmp_path, has_layout):
    frame, path = texts(2000, 4000), tmp_path / "rows.parquet"
    info = store_frame(frame, path)
    if not has_layout:
        frame.write_parquet(path, row_group_size=100_000)
    table = StoredTable.from_file(path, info)
    chunks = list(csv_chunks(table))
    assert max(map(len, chunks)) < 2.1 * 2**20
    assert b"".join(chunks).decode() == frame.write_csv()
    budget = memory.budget()
    memory.set_budget(4e6)
    try:
        assert open_table(table, ["X"]).frame.equals(frame.select("x"))
        with parallel.using(threads=2):
            streamed = open_table(table)
            assert isinstance(streamed, StreamedTable)
            assert max(streamed.map(lambda part: part.frame.estimated_size())) < 4e6 / 8
    finally:
        memory.set_budget(budget)
