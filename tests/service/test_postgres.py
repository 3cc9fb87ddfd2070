"""Postgres as it is really run: behind PgBouncer, shared, replicated, and sometimes hanging."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import make_url, text

from service.errors import InvalidError, UnavailableError
from service.settings import Settings
from service.store.database import Database
from service.store.jobs import Submission
from service.store.postgres import parse_url
from service.store.store import Store
from tests.hosts import refusal
from tests.postgres import Postgres, fresh_database
from tests.servers import eventually, free_port, unique
from tests.service.lines import slope_of, train_line

CHORE = Submission("chore", {})


@pytest.fixture(scope="module")
def cluster():
    with closing(Postgres()) as started:
        yield started


@pytest.fixture
def url(cluster):
    with fresh_database(cluster.url) as created:
        yield created


def sql(url, *statements):
    """Run statements, and return the rows of the last one."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = [connection.execute(statement) for statement in statements][-1]
        return cursor.fetchall() if cursor.description else None


def opened(url, home, **settings):
    return closing(Store(Settings(home=home, database_url=url, **settings), migrate=True))


def assert_keeps_a_job_across_a_restart(url, home):
    with opened(url, home) as store:
        job = store.jobs.submit(CHORE)
    with opened(url, home) as store:
        assert store.leases.claim().job == job.id


def as_new_user(url):
    sql(url, f"CREATE USER {(user := unique('user').replace('-', '_'))}")
    return user, make_url(url).set(username=user).render_as_string()


def test_through_pgbouncer_many_threads_share_two_sessions_and_leave_them_clean(
    cluster, url, tmp_path
):
    with cluster.pgbouncer(url) as pooled, opened(pooled, tmp_path) as store:
        with ThreadPoolExecutor(6) as pool:
            submitted = set(pool.map(lambda _: store.jobs.submit(CHORE).id, range(60)))
            claimed = set(pool.map(lambda _: store.leases.claim().job, range(60)))
        assert claimed == submitted
        assert sql(pooled, "SHOW idle_in_transaction_session_timeout") == [("0",)]
        assert sql(pooled, "SELECT name FROM pg_prepared_statements") == []


@pytest.mark.slow
def test_a_server_trains_and_predicts_through_pgbouncer(cluster, url, start_server):
    with cluster.pgbouncer(url) as pooled:
        server = start_server(database_url=pooled, processes=2)
        assert [slope_of(server, train_line(server, n, "m")["ref"]) for n in (2, 3)] == [2, 3]
        assert server.stop() == 0
    assert '"level":"error"' not in server.log


def test_a_user_who_was_granted_the_database_gets_a_schema_of_their_own(url, tmp_path):
    user, theirs = as_new_user(url)
    sql(url, f"GRANT ALL ON DATABASE {make_url(url).database} TO {user}")
    sql(url, "REVOKE CREATE ON SCHEMA public FROM public", "CREATE TABLE jobs (title text)")
    assert_keeps_a_job_across_a_restart(theirs, tmp_path)
    assert sql(url, f"SELECT count(*) FROM {user}.jobs") == [(1,)]


def test_a_user_who_may_create_nothing_is_told_a_command_that_helps(url, tmp_path):
    _, theirs = as_new_user(url)
    sql(url, "REVOKE CREATE ON SCHEMA public FROM public")
    sql(url, refusal({"home": tmp_path, "database_url": theirs}).split("`")[1])
    assert_keeps_a_job_across_a_restart(theirs, tmp_path)


@pytest.mark.parametrize("revisions", [[], [("0001",)], [("3f2a9c1b7d44",)]])
def test_the_alembic_version_of_another_program_is_left_alone(url, tmp_path, revisions):
    rows = [f"INSERT INTO alembic_version VALUES ('{one}')" for (one,) in revisions]
    sql(url, "CREATE TABLE alembic_version (version_num text PRIMARY KEY)", *rows)
    assert_keeps_a_job_across_a_restart(url, tmp_path)
    assert sql(url, "SELECT * FROM alembic_version") == revisions


def test_another_programs_tables_under_our_names_need_a_schema_of_our_own(url, tmp_path):
    sql(url, "CREATE TABLE counters (page text)", "CREATE TABLE jobs (title text)")
    said = refusal({"home": tmp_path, "database_url": url})
    assert "another program" in said
    assert "'counters', 'jobs'" in said
    sql(url, "CREATE SCHEMA ml")
    assert_keeps_a_job_across_a_restart(f"{url}?options=-csearch_path%3Dml", tmp_path)


@pytest.mark.parametrize(
    ("written", "password", "hosts", "ports"),
    [
        ("u:secret@one:1,two:2/db", "secret", "one,two", "1,2"),
        ("u:secret@one,two:2/db?sslmode=require", "secret", "one,two", ",2"),
        ("u:a,b/c@[::1]:1,[::2]:2/db", "a,b/c", "::1,::2", "1,2"),
        ("u:a,b/c@one:1/db", "a,b/c", None, None),
        ("u:a%40b@/db?host=one,two&port=1,2", "a@b", "one,two", "1,2"),
    ],
)
def test_a_url_may_list_several_hosts(written, password, hosts, ports):
    parsed = parse_url(f"postgresql://{written}")
    assert (parsed.password, parsed.database) == (password, "db")
    assert (parsed.query.get("host"), parsed.query.get("port")) == (hosts, ports)


def test_a_url_that_cannot_be_read_is_refused_without_its_password():
    with pytest.raises(InvalidError, match="FITSERVE_DATABASE_URL is not valid") as refused:
        Database("postgresql://me:hunter2@127.0.0.1:port/db")
    assert "hunter2" not in str(refused.value)


@pytest.mark.slow
def test_of_several_hosts_the_primary_is_used_also_after_a_failover(postgres, tmp_path):
    with closing(Postgres(primary=postgres)) as standby:
        hosts = ",".join(f"127.0.0.1:{port}" for port in (free_port(), standby.port, postgres.port))
        with opened(f"postgresql://postgres@{hosts}/postgres", tmp_path) as store:
            job = store.jobs.submit(CHORE)
            eventually(lambda: sql(standby.url, "SELECT to_regclass('jobs')") != [(None,)])
            eventually(lambda: sql(standby.url, "SELECT id FROM jobs"))
            with opened(standby.url, tmp_path) as replica:
                for use in (replica.database.check, lambda: replica.jobs.submit(CHORE)):
                    with pytest.raises(UnavailableError):
                        use()
            postgres.crash()
            standby.promote()
            assert store.leases.claim().job == job.id


def test_a_statement_that_gets_no_answer_is_given_up_and_the_next_one_works(cluster, url):
    with closing(Database(url, timeout=1)) as database:
        with database.read() as connection:
            connection.execute(text("SELECT 1"))
            with cluster.hanging(), pytest.raises(Exception, match="no answer in 1 s"):
                connection.execute(text("SELECT 2"))
        with database.read() as connection:
            assert connection.scalar(text("SELECT 3")) == 3


def test_a_lock_is_waited_for_only_so_long_unless_the_wait_is_unlimited(url):
    with closing(Database(url, timeout=0.3)) as database:
        with database.exclusive(), pytest.raises(UnavailableError), database.exclusive():
            pass
        with database.exclusive(unlimited=True) as connection:
            assert connection.scalar(text("SELECT 1 FROM pg_sleep(0.6)")) == 1


@pytest.mark.slow
def test_while_the_database_hangs_models_predict_and_other_routes_answer_503(
    start_server, postgres
):
    server = start_server(database_url=postgres.url, database_seconds=5)
    train_line(server, 2, "m")
    with postgres.hanging(), ThreadPoolExecutor(60) as pool:
        answers = pool.map(server.get, ["/health/ready", "/jobs", "/datasets"] * 20)
        assert slope_of(server, "m") == 2
        assert {answer.status_code for answer in answers} == {503}
        assert "fitserve_database_up 0" in server.get("/metrics").text
    assert '"message":"database failed"' in server.log
    eventually(lambda: server.get("/health/ready").is_success)
    assert slope_of(server, train_line(server, 3, "m")["ref"]) == 3
