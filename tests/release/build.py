"""Makes the release fixture: `python -m tests.release.build CHECKOUT`.

CHECKOUT is a checkout of release 0.1.0, whose code does all the work. The archive holds:

| Path | Content |
|---|---|
| `home/` | The home folder of a stopped service, with one job still queued. |
| `backup.tar` | That release's backup of it. |
| `recorded.json` | The keys, the queued job's id, and requests with the answers that they got. |
| `manual/` | The code blocks of that release's docs, and the tables that they read. |

Run it again only to make the fixture cover more, never to make a failing test pass.
"""

import json
import os
import re
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

ARCHIVE = Path(__file__).resolve().with_name("0.1.0.tar.xz")


def build(checkout, folder):
    # From here on, `service` and `tests.servers` are the release's own.
    os.chdir(checkout)
    sys.path[:] = [str(checkout), str(ARCHIVE.parents[2]), *sys.path]
    from tests.release.history import KEYS, QUEUED, History
    from tests.servers import ROOT, Server, fitserve

    assert checkout == ROOT
    home, packed = folder / "home", folder / "packed"

    def run(*arguments):
        done = fitserve(*arguments, home=home)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @contextmanager
    def serving(workers):
        server = Server({"home": home}, workers)
        server.headers["authorization"] = f"Bearer {keys['admin']}"
        try:
            yield server
        finally:
            server.stop()

    keys = {name: run("keys", "create", name, *options) for name, options in KEYS.items()}
    run("keys", "revoke", "revoked")
    with serving(workers=1) as server:
        history = History(server, keys)
        history.fill()
    with serving(workers=0) as server:
        queued = server.checked(server.post("/train", json=QUEUED), 202)["id"]
    # The home folder is copied first, because recording runs jobs, the queued one among them.
    _copy_home(home, packed / "home")
    run("backup", packed / "backup.tar")
    with serving(workers=1) as history.server:
        history.record(queued)
    recorded = {"keys": keys, "queued": queued, "exchanges": history.exchanges}
    (packed / "recorded.json").write_text(json.dumps(recorded))
    _copy_manual(checkout, packed / "manual")
    _pack(packed, private=[str(folder), str(checkout), sys.prefix])


def _copy_home(home, target):
    """Copy the files and the database, less the name of this machine."""
    shutil.copytree(home / "blobs", target / "blobs")
    shutil.copy(home / "fitserve.db", target)
    assert not list(home.glob("*-wal")), "The database was not closed."
    with closing(sqlite3.connect(target / "fitserve.db")) as database:
        database.executescript("UPDATE workers SET host = 'a-host'; VACUUM")


def _copy_manual(checkout, target):
    shutil.copytree(checkout / "examples", target / "examples")
    for page in [checkout / "README.md", *checkout.glob("docs/**/*.md")]:
        if blocks := re.findall(r"^```(?:sh|python)\n.*?^```\n", page.read_text(), re.S | re.M):
            copy = target / page.relative_to(checkout)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text("\n".join(blocks))


def _pack(folder, private):
    """Write the archive, after checking that no file holds one of the `private` texts."""
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            content = path.read_bytes()
            assert not [text for text in private if text.encode() in content], path
            entry = tarfile.TarInfo(str(path.relative_to(folder)))
            entry.size = len(content)
            with path.open("rb") as file:
                archive.addfile(entry, file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(sys.argv[1]).resolve(), Path(scratch))
