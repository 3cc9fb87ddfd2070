"""Uploading, listing, downloading and deleting datasets."""

import gzip
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from tests.servers import unique

TABLE = "id,size,town\n007,1.5,Oslo\n008,2.5,=1+1\n009,4.5,Rome\n"
ROWS = [
    {"id": "007", "size": 1.5, "town": "Oslo"},
    {"id": "008", "size": 2.5, "town": "=1+1"},
    {"id": "009", "size": 4.5, "town": "Rome"},
]


def all_items(server, path, limit):
    items, cursor = [], ""
    while cursor is not None:
        page = server.get(path, params={"limit": limit, "cursor": cursor}).json()
        assert len(page["items"]) <= limit
        items, cursor = items + page["items"], page["next"]
    return items


def test_a_form_is_named_after_its_file_and_a_known_name_gets_its_next_version(server):
    stem = unique("Café sales")
    files = {"file": (f"{stem}.csv.gz", gzip.compress(TABLE.encode()))}
    first, second = (server.post("/datasets", files=files) for _ in range(2))
    name = stem.replace(" ", "-")
    assert (first.status_code, first.json()["ref"], second.json()["version"]) == (
        201,
        f"{name}:1",
        2,
    )
    assert server.get(first.headers["location"]).json() == first.json()
    assert server.get(f"/datasets/{name}").json() == second.json()
    assert all_items(server, f"/datasets/{name}/rows", limit=2) == ROWS
    assert [item["version"] for item in all_items(server, f"/datasets/{name}/versions", 1)] == [
        2,
        1,
    ]
    listed = all_items(server, "/datasets", limit=3)
    assert [item["ref"] for item in listed if item["name"] == name] == [f"{name}:2"]


def test_a_form_of_many_pieces_arrives_whole(server):
    values = np.random.default_rng(0).integers(10**17, 10**18, 150_000)
    content = pl.DataFrame({"n": values}).write_csv()
    made = server.post("/datasets", files={"file": (f"{unique()}.csv", content)}).json()
    download = server.get(f"/datasets/{made['ref']}/download?format=parquet")
    assert pl.read_parquet(io.BytesIO(download.content))["n"].cast(int).to_list() == values.tolist()


def test_a_download_and_the_correlation_hold_the_table(server):
    ref = server.upload(TABLE)["ref"]
    assert "'=1+1" in server.get(f"/datasets/{ref}/download").text
    correlation = server.get(f"/datasets/{ref}/correlation").json()
    assert correlation["columns"] == ["size"]
    assert correlation["covariance"] == [[pytest.approx(np.var([1.5, 2.5, 4.5], ddof=1))]]


@pytest.mark.parametrize(
    ("request_parts", "status", "words"),
    [
        ({"content": TABLE}, 422, "?name="),
        ({"content": TABLE, "params": {"name": "../up"}}, 422, "cannot be a name"),
        ({"content": TABLE, "params": {"name": "x", "delimeter": ";"}}, 422, "'delimiter'"),
        ({"content": TABLE, "params": {"name": "x", "encoding": "klingon"}}, 422, "`encoding`"),
        ({"content": "", "params": {"name": "x"}}, 422, "empty"),
        ({"files": {"data": ("x.csv", TABLE)}}, 422, "`file`"),
        ({"files": {"file": ("x.csv", TABLE)}, "data": {"name": "x"}}, 422, "in the query"),
        (
            {
                "content": '--b\r\nContent-Disposition: form-data; name="file"; filename="x.csv"'
                "\r\n\r\na,b\n1,2\n3,",
                "headers": {"content-type": "multipart/form-data; boundary=b"},
            },
            400,
            "cut short",
        ),
        ({"content": TABLE, "headers": {"content-type": "multipart/form-data"}}, 400, "damaged"),
    ],
)
def test_a_bad_upload_is_explained_and_changes_nothing(server, request_parts, status, words):
    answer = server.post("/datasets", **request_parts)
    assert answer.status_code == status
    assert words in answer.json()["detail"]
    assert server.get("/datasets/x").status_code == 404


def test_a_retried_append_adds_its_rows_once(server):
    name = server.upload(TABLE)["name"]
    request = {"params": {"name": name, "append": True}, "headers": {"idempotency-key": unique()}}
    answers = [server.post("/datasets", files={"file": ("a.csv", TABLE)}, **request) for _ in "ab"]
    assert answers[0].json() == answers[1].json() == server.get(f"/datasets/{name}").json()
    assert answers[1].json()["rows"] == 6
    assert server.post("/datasets", content=TABLE + "010,1,Bern\n", **request).status_code == 422


def test_appends_through_two_servers_at_once_lose_nothing(start_server):
    servers = [start_server(workers=0) for _ in range(2)]
    servers[0].upload("n,m\n0,0\n", "log")

    def append(number):
        servers[number % 2].upload(f"n,m\n{number},0\n", "log", append=True)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append, range(1, 13)))
    rows = servers[1].get("/datasets/log/rows").json()["items"]
    assert sorted(row["n"] for row in rows) == list(range(13))


def test_a_delete_needs_an_exact_version_or_all(server):
    name = server.upload(TABLE)["name"]
    server.upload(TABLE, name)
    assert server.delete(f"/datasets/{name}").status_code == 422
    assert server.delete(f"/datasets/{name}:1?all=true").status_code == 422
    assert server.delete(f"/datasets/{name}:2").status_code == 204
    assert server.get(f"/datasets/{name}").json()["version"] == 1
    assert f"did you mean '{name}'" in server.get(f"/datasets/{name}x").json()["detail"]
    assert server.delete(f"/datasets/{name}?all=true").status_code == 204
    assert server.get(f"/datasets/{name}").status_code == 404
    assert server.upload(TABLE, name)["version"] == 3
