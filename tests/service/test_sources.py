"""Datasets are imported from a real Postgres, a SQLite file and a real S3 server."""

import gzip
import json
import sqlite3
from contextlib import closing
from urllib.parse import urlencode

import obstore
import psycopg
import pytest
from obstore.store import S3Store

from fitserve import Client
from tests.postgres import Postgres, fresh_database
from tests.s3 import s3_server
from tests.servers import Server, eventually, fitserve, free_port, unique
from tests.service.keys import ADMIN_KEY, bearer
from tests.service.lines import slope_of
from tests.service.scheduling import make_overdue, store_of

PASSWORD = "a-database-password"


@pytest.fixture(scope="module")
def warehouse():
    with closing(Postgres()) as started, psycopg.connect(started.url, autocommit=True) as session:
        session.execute("CREATE TABLE kept AS SELECT generate_series(1, 3) AS n; CREATE SEQUENCE s")
        yield started, session


def serving(folder, sources, **settings):
    with fresh_database() as url:
        place = {"home": folder / "home", "database_url": url, "sources": json.dumps(sources)}
        started = Server(place | {"api_key": ADMIN_KEY, "log_level": "debug"} | settings)
        yield started
        started.stop()


@pytest.fixture(scope="module")
def server(warehouse, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("sources"), warehouse[0].port
    with closing(sqlite3.connect(folder / "a #1.db")) as file:
        file.executescript(
            "CREATE TABLE kept (n, code TEXT, day TEXT);"
            "INSERT INTO kept VALUES (1, '12', '2024-01-31'), (2.5, '13', '2024-02-01')"
        )
    yield from serving(
        folder,
        {
            "warehouse": f"postgres://postgres:{PASSWORD}@127.0.0.1:{port}/postgres",
            "stranger": f"postgresql://a-stranger:{PASSWORD}@127.0.0.1:{port}/postgres",
            "down": f"postgresql://postgres:{PASSWORD}@127.0.0.1:{free_port()}/postgres",
            "driverless": f"nosuch://postgres:{PASSWORD}@127.0.0.1/postgres",
            "garbled": PASSWORD,
            "file": f"sqlite:///{folder}/a #1.db",
            "absent": f"sqlite:///{folder}/absent.db",
        },
    )


def attempt(server, query=None, source="warehouse", name=None, **fields):
    return server.job(
        "/datasets/import", name=name or unique(), source=source, query=query, **fields
    )


def imported(server, *arguments, **fields):
    """Import a table, and give its column types and its first rows."""
    job = attempt(server, *arguments, **fields)
    assert job["status"] == "succeeded", job["error"]
    path = f"/datasets/{job['result']['dataset']}"
    types = {column["name"]: column["type"] for column in server.get(path).json()["columns"]}
    return types, server.get(f"{path}/rows").json()["items"]


def test_columns_keep_the_databases_types_and_values(server):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    cases = {
        "'007'::text": ("category", "007"),
        "'1.50'::varchar": ("category", "1.50"),
        "'NA'::text": ("category", "NA"),
        "'yes'::text": ("category", "yes"),
        "'01/02/2024'::text": ("category", "01/02/2024"),
        "'100% :x'::text": ("category", "100% :x"),
        "9007199254740993": ("integer", 9007199254740993),
        "20240131": ("integer", 20240131),
        "12::numeric(20)": ("integer", 12),
        "123456789012345678901234567890": ("category", "123456789012345678901234567890"),
        "2::float8": ("number", 2.0),
        "2::numeric(8, 2)": ("number", 2.0),
        "1.234": ("number", 1.234),
        "'NaN'::numeric": ("number", None),
        "1234.5::numeric::money": ("number", 1234.5),
        "true": ("boolean", True),
        "null::int": ("integer", None),
        "null::date": ("datetime", None),
        "date '2024-01-31'": ("datetime", "2024-01-31"),
        "timestamp '2024-01-31 10:30'": ("datetime", "2024-01-31T10:30:00"),
        "timestamptz '2024-01-31 10:30+02'": ("datetime", "2024-01-31T08:30:00Z"),
        "time '10:30'": ("time", "10:30:00"),
        "interval '90 minutes'": ("number", 5400),
        f"'{uuid}'::uuid": ("category", uuid),
        "array[1, 2]": ("category", "[1,2]"),
        """'{"é": true}'::jsonb""": ("category", '{"é":true}'),
    }
    columns = ", ".join(f"{value} AS c{at}" for at, value in enumerate(cases))
    types, [row] = imported(server, f"SELECT {columns}; ")
    assert dict(zip(cases, zip(types.values(), row.values(), strict=True), strict=True)) == cases


def test_a_late_row_may_bring_a_columns_first_value_or_widen_it(server):
    name = unique()
    query = """SELECT n, n, CASE WHEN n = 5000 THEN 'x' END AS late,
                      CASE WHEN n = 5000 THEN 0.5 ELSE n END AS wider
               FROM generate_series(1, 5000) AS n -- A remark may end it."""
    types, _ = imported(server, query, name=name)
    assert types == {"n": "integer", "n_2": "integer", "late": "category", "wider": "number"}
    last = server.get(f"/datasets/{name}/rows", params={"cursor": 4999}).json()["items"]
    assert last == [{"n": 5000, "n_2": 5000, "late": "x", "wider": 0.5}]


def test_the_options_of_an_upload_apply_and_nothing_to_append_adds_no_version(server):
    name = unique()
    imported(server, "SELECT n, 1 AS v FROM kept", name=name, types="v:category")
    _, rows = imported(
        server, "SELECT n + 2 AS n, 2 AS v FROM kept", name=name, append=True, key="n"
    )
    assert {row["n"]: row["v"] for row in rows} == {1: "1", 2: "1", 3: "2", 4: "2", 5: "2"}
    nothing = "SELECT 1 AS n WHERE false"
    result = attempt(server, nothing, name=name, append=True)["result"]
    assert result == {"dataset": f"{name}:2", "rows": 5, "changed": False}
    assert "no rows" in attempt(server, nothing, name=name)["error"]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM kept RETURNING n",
        "WITH gone AS (DELETE FROM kept RETURNING n) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM kept",
        "SELECT * INTO copied FROM kept",
        "SELECT nextval('s')",
    ],
)
def test_a_query_that_would_change_postgres_fails(server, warehouse, query):
    assert "takes one SELECT" in attempt(server, query)["error"]
    state = "SELECT count(*), to_regclass('copied'), (SELECT is_called FROM s) FROM kept"
    assert warehouse[1].execute(state).fetchone() == (3, None, False)


def test_sqlite_is_read_and_no_file_is_changed_or_made(server):
    folder = server.home.parent
    for query in (
        "DELETE FROM kept",
        f"VACUUM INTO '{folder}/b.db'",
        f"ATTACH '{folder}/c.db' AS c",
    ):
        assert "takes one SELECT" in attempt(server, query, "file")["error"]
    assert "no such database" in attempt(server, "SELECT 1", "absent")["error"]
    assert [path.name for path in folder.glob("*.db")] == ["a #1.db"]
    types, rows = imported(server, "SELECT * FROM kept", "file")
    assert types == {"n": "number", "code": "category", "day": "datetime"}
    assert [row["n"] for row in rows] == [1, 2.5]


def test_failures_name_their_cause_and_never_the_credentials(server):
    causes = {
        "warehouse": 'relation "nowhere" does not exist',
        "stranger": "refuses the login",
        "down": "cannot be reached",
        "driverless": "driver",
        "garbled": "FITSERVE_SOURCES",
    }
    for source, cause in causes.items():
        assert cause in attempt(server, "SELECT * FROM nowhere", source)["error"]
    shown = server.log + server.get("/jobs").text + server.get("/sources").text
    assert PASSWORD not in shown
    assert "a-stranger" not in shown
    refused = fitserve("keys", "list", home=server.home, sources=f'{{"a": "{PASSWORD}"')
    assert "FITSERVE_SOURCES is not valid" in refused.stderr
    assert PASSWORD not in refused.stderr


def test_a_request_that_cannot_work_is_refused_at_once(server):
    good = {"name": "a", "source": "warehouse", "query": "SELECT 1"}
    for change, hint in [
        ({"source": "warehous"}, "'warehouse'"),
        ({"query": " "}, "give `query`"),
        ({"path": "a.csv"}, "no `path`"),
        ({"url": "sqlite://"}, "url"),
        ({"types": "n:colour"}, "not a column type"),
        ({"name": "a b"}, "name"),
    ]:
        answer = server.post("/datasets/import", json=good | change)
        assert hint in server.checked(answer, 422)["detail"]


def test_cancelling_ends_the_query_in_postgres(server, warehouse):
    def sleepers():
        query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        return warehouse[1].execute(query).fetchone()[0]

    body = {"name": unique(), "source": "warehouse", "query": "SELECT pg_sleep(3600)"}
    job = server.checked(server.post("/datasets/import", json=body), 202)
    eventually(sleepers)
    server.checked(server.post(f"/jobs/{job['id']}/cancel"), 200)
    eventually(lambda: not sleepers())
    assert server.get(f"/datasets/{body['name']}").status_code == 404


def test_an_append_builds_on_a_version_that_arrives_while_it_runs(server, warehouse):
    name, session = server.upload("n\n10\n")["name"], warehouse[1]
    session.execute("SELECT pg_advisory_lock(1)")
    query = "SELECT n FROM kept, pg_advisory_lock_shared(1)"
    body = {"name": name, "source": "warehouse", "query": query, "append": True}
    job = server.checked(server.post("/datasets/import", json=body), 202)
    eventually(lambda: session.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
    server.upload("n\n20\n", name, append=True)
    session.execute("SELECT pg_advisory_unlock(1)")
    assert server.get(f"/jobs/{job['id']}?wait=60").json()["result"]["rows"] == 5


def key_for(server, scope, models=(), sources=()):
    with store_of(server) as store:
        key = store.keys.create(name := unique(), [scope], list(models), None, sources)
    eventually(lambda: server.get("/models", headers=bearer(key)).is_success)
    return name, key


def test_a_key_imports_only_from_its_sources_and_under_its_own_names(server):
    def status(key, name):
        body = {"name": name, "source": "warehouse", "query": "SELECT 1 AS n"}
        return server.post("/datasets/import?wait=60", json=body, headers=bearer(key)).status_code

    name, key = key_for(server, "write")
    assert status(key, unique()) == 403
    assert status(key_for(server, "admin", ["m"])[1], "m") == 403
    with store_of(server) as store:
        store.keys.set_sources(name, ["warehouse"])
    eventually(lambda: status(key, unique()) == 200)

    _, limited = key_for(server, "write", [unique(), model := unique()], ["warehouse"])
    assert status(limited, unique()) == 403
    with Client(server.url, limited) as client:
        assert list(client.sources()) == [{"name": "warehouse", "kind": "sql"}]
        made = client.import_dataset(f"{model}-rows", "warehouse", query="SELECT * FROM kept")
        assert made["rows"] == 3
        # An admin's import leaves the dataset with its owner.
        imported(server, "SELECT 1 AS n", name=made["name"])
        assert client.dataset(made["name"])["version"] == 2


@pytest.mark.slow
def test_a_schedule_imports_and_then_trains_on_what_is_new(server, warehouse):
    def run():
        """Give the run's `last_run` once its import and any training have ended."""
        with store_of(server) as store:
            make_overdue(store, name)
            eventually(lambda: (now := store.schedules.get(name)).last_run and not now.import_job)
            last = store.schedules.get(name).last_run
        return server.get(f"/jobs/{last['job']}?wait=60").json() if last["job"] else last

    name, session = unique(), warehouse[1]
    session.execute("CREATE TABLE line AS SELECT x, 2.0 * x AS y FROM generate_series(1, 40) x")
    query = "SELECT x / 2.0 AS x, y / 2 AS y FROM line ORDER BY random()"
    body = {"name": name, "source": "warehouse", "query": query}
    settings = {"url": server.url, "api_key": ADMIN_KEY}
    assert (
        "40 rows"
        in fitserve("fetch", name, "--source=warehouse", "--query", query, **settings).stdout
    )
    server.train(name, target="y", algorithm="linear_regression")
    key_name, key = key_for(server, "write", [name], ["warehouse"])
    path, stranger = f"/models/{name}/schedule", bearer(key_for(server, "write")[1])
    refused = server.put(path, json={"cron": "0 3 1 1 *", "import": body}, headers=stranger)
    assert refused.status_code == 403
    with Client(server.url, key) as client:
        assert client.set_schedule(name, "0 3 1 1 *", imports=body)["import"] == body
    assert server.get(path, headers=stranger).json()["import"] == {"source": "warehouse"}

    assert "Nothing is new" in run()["reason"]
    assert server.get(f"/datasets/{name}").json()["version"] == 1
    session.execute("UPDATE line SET y = 3 * x")
    assert slope_of(server, run()["model"]) == 3
    session.execute("DROP TABLE line")
    assert "ended as failed" in run()["reason"]
    with store_of(server) as store:
        store.keys.set_sources(key_name, [])
    assert "may not import" in run()["reason"]


@pytest.mark.slow
def test_a_result_far_larger_than_the_jobs_memory_is_imported(warehouse, tmp_path):
    query = "SELECT n, repeat(md5(n::text), 300) AS words FROM generate_series(1, 100000) AS n"
    for server in serving(tmp_path, {"warehouse": warehouse[0].url}, job_memory_mb=500):
        job = attempt(server, query)
    assert (job["error"], job["result"]["rows"]) == (None, 100_000)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3"), "bucket") as variables:
        config = {name.lower(): value for name, value in variables.items()} | {
            "region": "us-east-1"
        }
        bucket = S3Store("bucket", config=config, client_options={"allow_http": True})
        obstore.put(bucket, "open/2025/a b+é.csv.gz", gzip.compress(b"day;n\n01/02/2024;1,5\n"))
        obstore.put(bucket, "open/large.csv", b"n\n" + b"1\n" * 2**20)
        obstore.put(bucket, "closed.csv", b"n\n1\n")
        wrong = config | {"aws_secret_access_key": PASSWORD}
        sources = {
            "lake": f"s3://bucket/open?{urlencode(config)}",
            "wrong": f"s3://bucket/open?{urlencode(wrong)}",
            "misspelt": f"s3://bucket/open?{urlencode(config)}&sekret={PASSWORD}",
        }
        yield from serving(tmp_path_factory.mktemp("lake"), sources, max_upload_mb=1)


@pytest.mark.slow
def test_a_file_in_a_bucket_is_read_as_an_upload_and_only_below_the_prefix(lake):
    _, rows = imported(lake, source="lake", path="2025/a b+é.csv.gz", day_first=True)
    assert rows == [{"day": "2024-02-01", "n": 1.5}]
    for path in ("../closed.csv", "/closed.csv", "2025/", "s3://bucket/closed.csv"):
        body = {"name": "a", "source": "lake", "path": path}
        assert "below" in lake.checked(lake.post("/datasets/import", json=body), 422)["detail"]
    for source, path, cause in [
        ("lake", "closed.csv", "no file 'closed.csv'"),
        ("lake", "%2e%2e/closed.csv", "no file"),
        ("lake", "large.csv", "limit of 1 MB"),
        ("wrong", "large.csv", "403"),
        ("misspelt", "large.csv", "FITSERVE_SOURCES"),
    ]:
        assert cause in attempt(lake, source=source, path=path)["error"]
    shown = lake.log + lake.get("/jobs").text
    assert not [secret for secret in (PASSWORD, "a-secret-for-tests", "tester") if secret in shown]
