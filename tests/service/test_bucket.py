"""Files in a real S3 server that is slow, failing, silent, or shared with another installation."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import update

from service.errors import ServiceError, UnavailableError
from service.settings import Settings
from service.store import bucket, schema, transfer
from service.store.blobs import DamagedBlobError
from service.store.store import Store
from tests.postgres import fresh_database
from tests.proxy import FaultyProxy
from tests.servers import FITSERVE, PATIENCE, Process, eventually, fitserve, unique
from tests.service.lines import line, slope_of, train_line
from tests.service.stored_tables import add_dataset, rows_of

pytestmark = pytest.mark.slow


@pytest.fixture
def proxy(s3, storage_url, monkeypatch):
    with closing(FaultyProxy(s3["AWS_ENDPOINT_URL"])) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        yield started


@pytest.fixture
def open_store(installation, storage_url):
    with ExitStack() as stack:

        def opened(**changes):
            settings = Settings(**installation | {"storage_url": storage_url} | changes)
            return stack.enter_context(closing(Store(settings, migrate=True)))

        yield opened


def put(store, content=b"content"):
    (path := store.settings.home / f"{unique()}.bin").write_bytes(content)
    return store.blobs.put(path, "models")


def fetched(store, blob):
    """The blob's content in the bucket itself."""
    shutil.rmtree(store.settings.home / "cache" / store.blobs.prefix, ignore_errors=True)
    return store.blobs.verified(blob).read_bytes()


def test_local_copies_are_bounded_and_fetched_again(open_store):
    store = open_store(file_cache_mb=2.5)
    contents, blobs = [bytes([number]) * 2**20 for number in range(4)], []
    for age, content in enumerate(contents):
        blobs.append(put(store, content))
        os.utime(store.blobs.path(blobs[-1]), (1e9 + age, 1e9 + age))
    copies = sorted(path.read_bytes() for path in store.settings.home.rglob("*.bin"))
    assert copies == contents[2:]

    store.blobs.path(blobs[3]).write_text("a damaged copy")
    assert [store.blobs.verified(blob).read_bytes() for blob in blobs] == contents
    store.blobs.discard([blobs[0].key])
    with pytest.raises(DamagedBlobError, match="missing"):
        store.blobs.path(blobs[0])


def test_a_table_of_many_parts_outlasts_the_cache_while_it_is_read(open_store):
    store = open_store()
    for x in range(12):
        dataset = add_dataset(store, "d", [x], append=x > 0)
    with store.scratch() as scratch:
        shutil.rmtree(store.settings.home / "cache" / store.blobs.prefix)
        table = store.datasets.open(dataset, scratch)
        shutil.rmtree(store.settings.home / "cache" / store.blobs.prefix)
        assert table.scan().collect()["x"].to_list() == list(range(12))


def test_a_copied_database_leaves_the_originals_files(open_store, postgres, tmp_path):
    with fresh_database(postgres.url) as url:
        original = open_store(database_url=url)
        add_dataset(original, "before", [1])
        being_written = put(original)
        original.close()
        with fresh_database(postgres.url, template=original.database.url.database) as copy_url:
            copy = open_store(database_url=copy_url, home=tmp_path / "copy")
            add_dataset(original, "after", [2])
            orphan = put(copy)
            copy.datasets.delete("before", everything=True)
            with copy.database.write() as connection:
                connection.execute(update(schema.written_files).values(created_at=0))
            open_store(database_url=copy_url, home=tmp_path / "copy", orphan_seconds=1e-3).sweep()

            assert fetched(original, being_written) == b"content"
            assert fetched(original, original.datasets.get("before").blob)
            assert (rows_of(original, "before"), rows_of(original, "after")) == ([1], [2])
            with pytest.raises(DamagedBlobError, match="missing"):
                fetched(copy, orphan)


def test_a_file_that_could_not_be_deleted_is_left_to_the_sweep(proxy, open_store):
    store = open_store(orphan_seconds=1e-3)
    dataset = add_dataset(store, "d", [1])
    proxy.answer = (503, "SlowDown")
    store.datasets.delete("d", everything=True)
    proxy.answer = None
    assert fetched(store, dataset.blob)
    store.sweep()
    with pytest.raises(DamagedBlobError, match="missing"):
        fetched(store, dataset.blob)


def test_a_large_file_is_stored_over_a_link_of_10_mbit(proxy, open_store):
    store, content = open_store(), os.urandom(45 * 2**20)
    proxy.bytes_per_second = 10e6 / 8
    assert fetched(store, put(store, content)) == content


def test_a_write_outlasts_a_run_of_503s(proxy, open_store):
    store = open_store()
    proxy.answer = (503, "SlowDown")
    with ThreadPoolExecutor(1) as pool:
        blob = pool.submit(put, store)
        eventually(lambda: proxy.refused >= 6 or blob.done())
        proxy.answer = None
    assert fetched(store, blob.result()) == b"content"


@pytest.mark.parametrize(
    ("fault", "cause", "passes"),
    [
        ({"hangs": True}, "did not answer in time", True),
        ({"answer": (503, "SlowDown")}, "answered 503 SlowDown", True),
        ({"answer": (404, "NoSuchBucket")}, "bucket in FITSERVE_STORAGE_URL does not exist", False),
        ({"answer": (403, "AccessDenied")}, r"refuses access \(403 AccessDenied\)", False),
    ],
)
def test_errors_name_their_cause(proxy, open_store, monkeypatch, fault, cause, passes):
    blob = put(open_store())
    for name in ("RETRY", "READ", "WRITE", "PROBE"):
        monkeypatch.setattr(bucket, f"{name}_SECONDS", 1)
    store = open_store()
    vars(proxy).update(fault)
    for action in (store.blobs.check, lambda: put(store), lambda: fetched(store, blob)):
        with pytest.raises(ServiceError, match=cause) as raised:
            action()
        assert (raised.value.status, isinstance(raised.value, UnavailableError)) == (503, passes)


def test_a_missing_bucket_is_refused_at_start_up(installation, storage_url):
    refused = fitserve("serve", "--port", 0, **installation, storage_url="s3://absent/x")
    assert refused.returncode == 1
    assert "does not exist" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_while_the_bucket_hangs_readiness_fails_and_models_predict(
    proxy, start_server, storage_url
):
    server = start_server(storage_url=storage_url)
    train_line(server, 2, "m")
    assert slope_of(server, "m") == 2
    proxy.hangs = True
    with ThreadPoolExecutor(50) as pool:
        probes = pool.map(server.get, ["/health/ready", "/v2/health/ready"] * 25)
        assert slope_of(server, "m") == 2
        assert server.put("/models/m/aliases/staging", json={"version": 1}).status_code == 200
        assert {probe.status_code for probe in probes} == {503}
    proxy.hangs = False
    eventually(lambda: server.get("/health/ready").is_success)


def test_a_job_waits_for_the_bucket_and_does_not_train_again(proxy, start_server, storage_url):
    server = start_server(storage_url=storage_url)
    train_line(server, 2, "m")
    server.upload(line(3), "m")
    proxy.answer = (503, "SlowDown")
    body = {"dataset": "m", "algorithm": "linear_regression", "target": "y", "promote": True}
    job = server.post("/train", json=body).json()
    eventually(lambda: "file storage failed" in server.log)  # The client's own retries are spent.
    proxy.answer = None
    assert server.get(f"/jobs/{job['id']}?wait={PATIENCE}").json()["model"] == "m:2"
    assert (
        sum("job started" in entry and job["id"] in entry for entry in server.log.split("\n")) == 1
    )
    assert slope_of(server, "m:2") == 3


def test_a_backup_holds_no_transaction_while_it_waits_for_a_file(
    proxy, open_store, postgres, tmp_path
):
    store = open_store(database_url=postgres.url)
    add_dataset(store, "d", [1, 2])
    elsewhere = store.settings.model_copy(update={"home": tmp_path / "elsewhere"})
    in_transaction = "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'"
    proxy.answer = (503, "SlowDown")
    with ThreadPoolExecutor(1) as pool:
        backup = pool.submit(transfer.backup, elsewhere, tmp_path / "backup.tar")
        eventually(lambda: proxy.refused or backup.done())
        with store.database.read() as connection:
            waiting = connection.exec_driver_sql(in_transaction).scalar()
        proxy.answer = None
    assert (waiting, backup.result()) == (0, transfer.TransferReport(1, []))

    restored = open_store(home=tmp_path / "restored", database_url=None)
    transfer.restore(tmp_path / "backup.tar", restored.settings)
    assert rows_of(restored, "d") == [1, 2]
    restored.datasets.delete("d", everything=True)
    assert fetched(store, store.datasets.get("d").blob)


@pytest.mark.parametrize(("signal", "left"), [("terminate", []), ("kill", ["backup.tar.partial"])])
def test_a_backup_that_is_killed_leaves_no_folder(proxy, open_store, tmp_path, signal, left):
    store = open_store()
    add_dataset(store, "d", [1])
    shutil.rmtree(store.settings.home / "cache")
    settings = store.settings.model_dump(include={"home", "database_url", "storage_url"})
    archive = tmp_path / "backups" / "backup.tar"
    proxy.answer = (503, "SlowDown")
    backup = Process([*FITSERVE, "backup", str(archive)], settings).process
    eventually(lambda: proxy.refused)
    getattr(backup, signal)()
    proxy.answer = None
    assert backup.wait(PATIENCE) != 0
    assert [path.name for path in archive.parent.iterdir()] == left
    assert not list(store.settings.home.glob("scratch/*"))

    transfer.backup(store.settings, archive)
    assert list(archive.parent.iterdir()) == [archive]
