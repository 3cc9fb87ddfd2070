"""Databases on a real Postgres server."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
from sqlalchemy import make_url

from tests.servers import eventually, free_port, unavailable

SERVER = os.environ.get("FITSERVE_TEST_POSTGRES")


@contextmanager
def fresh_database(server=SERVER, template="template1"):
    """The URL of an empty database; None, which means SQLite, if there is no server."""
    if not server:
        yield None
        return
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Postgres:
    """A server of a test's own, which it may stop and start. With `primary`, it is a standby."""

    def __init__(self, primary=None):
        debian = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not (initdb := debian or shutil.which("initdb")):
            unavailable("Postgres is not installed")
        self._programs = Path(initdb).parent
        # Postgres refuses to run as root, and could not enter pytest's folders as another user.
        self._user = "nobody" if os.getuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp())
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        if primary:
            self._run("pg_basebackup", "-d", primary.url, "-R", "--no-sync", "--checkpoint=fast")
        else:
            self._run("initdb", "--auth=trust", "-U", "postgres", "--no-sync", "--encoding=UTF8")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    @contextmanager
    def hanging(self):
        """Pause every process of the server. Its connections stay open, and get no answer."""
        pid = int((self._folder / "data" / "postmaster.pid").read_text().split()[0])
        (postmaster := psutil.Process(pid)).suspend()
        processes = [postmaster, *postmaster.children()]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextmanager
    def pgbouncer(self, url):
        """Yield `url` as it is reached through PgBouncer in transaction mode, with two sessions."""
        if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
            unavailable("PgBouncer is not installed")
        port, config = free_port(), self._folder / "pgbouncer.ini"
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
        )
        with subprocess.Popen([program, "--quiet", config], user=self._user, cwd="/") as process:
            try:
                eventually(lambda: _is_listening(process))
                yield make_url(url).set(port=port).render_as_string()
            finally:
                process.kill()

    def close(self):
        with suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)


def _is_listening(process):
    assert process.poll() is None, "the process has stopped"
    return any(one.status == "LISTEN" for one in psutil.Process(process.pid).net_connections())
