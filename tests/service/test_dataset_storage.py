"""Versions share their files, stay exact, can be deleted in any order, and show damage."""

import io
import random

import polars as pl
import pytest

from service.errors import ConflictError
from service.store import blobs, datasets
from service.store.blobs import DamagedBlobError
from tests.servers import eventually, unique
from tests.service.lines import line
from tests.service.stored_tables import add_dataset, flip_a_bit, new_dataset, rows_of, stored_files


def files_of(server):
    return set(server.home.glob("blobs/*/datasets/*"))


@pytest.mark.parametrize("seed", range(3))
def test_versions_stay_exact_whichever_others_are_deleted(store, seed):
    rng, expected = random.Random(seed), {}
    for step in range(30):
        if expected and rng.random() < 0.35:
            del expected[ref := rng.choice(list(expected))]
            store.datasets.delete(ref, everything=False)
        else:
            append = bool(expected) and rng.random() < 0.85
            earlier = list(expected.values())[-1] if append else []
            expected[add_dataset(store, "d", [step], append).ref] = [*earlier, step]
        # Each value has a file of its own, which has to last exactly as long as a version has it.
        assert len(stored_files(store)) == len(set().union(*expected.values()))
    assert {ref: rows_of(store, ref) for ref in expected} == expected
    store.datasets.delete("d", everything=True)
    assert stored_files(store) == []


def test_rows_are_not_added_to_a_version_that_was_deleted_meanwhile(store):
    add_dataset(store)
    new = new_dataset(store, append=True)
    blob = store.blobs.put(new.path, "datasets")
    store.datasets.delete("d:1", everything=False)
    with pytest.raises(ConflictError, match="deleted"), store.database.exclusive() as connection:
        datasets.add(connection, new, blob)


def test_a_file_that_changes_after_it_was_checked_is_checked_again(store, monkeypatch):
    monkeypatch.setattr(blobs, "_SETTLED_SECONDS", 0)
    path = store.blobs.verified(blob := add_dataset(store).blob)
    checked = path.stat().st_ctime_ns
    flip_a_bit(path)
    eventually(lambda: path.touch() or path.stat().st_ctime_ns != checked)
    with pytest.raises(DamagedBlobError, match="damaged"):
        store.blobs.verified(blob)


def test_an_append_stores_only_its_rows_and_every_route_reads_them_all(server):
    name, before = unique(), files_of(server)
    first = server.upload(
        {"id": range(20_000), "x": [n * 7919 % 10_007 for n in range(20_000)]}, name
    )
    second = server.upload("id,x\n1,-5\n20000,-6\n", name, append=True, key="id")
    sizes = sorted(path.stat().st_size for path in files_of(server) - before)
    assert (first["bytes"], second["bytes"]) == (sizes[1], sum(sizes))
    assert sizes[0] < sizes[1] / 10

    assert server.delete(f"/datasets/{name}:1").status_code == 204
    csv = pl.read_csv(server.get(f"/datasets/{name}/download").content)
    parquet = server.get(f"/datasets/{name}/download?format=parquet").content
    assert pl.read_parquet(io.BytesIO(parquet)).equals(csv)
    assert csv["id"].to_list() == [0, *range(2, 20_000), 1, 20_000]
    page = server.get(f"/datasets/{name}/rows?cursor=19998").json()["items"]
    assert page == csv.tail(3).to_dicts()
    correlation = server.get(f"/datasets/{name}/correlation").json()["correlation"]
    assert correlation[0][1] == pytest.approx(csv.corr()["x"][0])
    eventually(lambda: not list(server.home.glob("scratch/*/*.export")))


def test_a_retraining_with_feedback_stores_only_the_logged_rows(server):
    name = unique()
    source = server.upload(line(2, rows=5000), name)
    server.train(name, algorithm="linear_regression", target="y")
    server.checked(
        server.post("/feedback", json={"model": name, "rows": [{"x": -7, "y": -14}]}), 200, 201, 202
    )
    before = files_of(server)
    model = server.train(name, algorithm="linear_regression", target="y")
    (added,) = files_of(server) - before
    assert model["bytes"] in {path.stat().st_size for path in server.home.glob("blobs/*/models/*")}
    assert added.stat().st_size < source["bytes"] / 5
    assert server.delete(f"/datasets/{name}?all=true").status_code == 204
    rows = pl.read_csv(server.get(f"/datasets/{model['dataset']}/download").content)
    assert (rows.height, rows.row(-1, named=True)["y"]) == (5001, -14)


def test_a_flipped_bit_stops_every_use_of_the_versions_that_have_it(server):
    name = unique()
    server.upload(line(2), name)
    before = files_of(server)
    server.upload(line(2), name, append=True)
    flip_a_bit(*files_of(server) - before)
    answers = [
        server.get(f"/datasets/{name}/{route}")
        for route in ("download", "download?format=parquet", "rows", "correlation")
    ]
    answers.append(server.post(f"/datasets?name={name}&append=true", content=line(2)))
    for answer in answers:
        assert (answer.status_code, "is damaged" in answer.json()["detail"]) == (500, True)
    job = server.job("/train", dataset=name, algorithm="linear_regression", target="y")
    assert (job["status"], "is damaged" in job["error"]) == ("failed", True)

    assert server.get(f"/datasets/{name}:1/download").status_code == 200
    assert server.upload(line(2), name)["version"] == 3
