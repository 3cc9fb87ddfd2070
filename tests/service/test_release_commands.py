"""Releases, schedules and pruning through the Python client and the command line."""

import json

import pytest

from fitserve import Client, NotFoundError
from tests.servers import fitserve
from tests.service.lines import train_line


@pytest.fixture
def name(server):
    """A model with four versions, of which the first is live."""
    name = train_line(server, 1)["name"]
    for slope in (2, 3, 4):
        train_line(server, slope, name, promote=False)
    return name


def test_the_client_releases_schedules_and_prunes(server, name):
    with Client(server.url) as client:
        client.promote(name, 1, canary={"version": 2, "share": 1}, reason="Try it")
        assert client.predict(name, {"x": 1})["model"] == f"{name}:2"
        assert [alias["canary"]["version"] for alias in client.aliases(name)] == [2]
        assert next(client.history(name))["reason"] == "Try it"
        assert client.set_schedule(name, "0 3 1 1 *", "Asia/Tokyo") == client.schedule(name)
        client.delete_schedule(name)
        with pytest.raises(NotFoundError):
            client.schedule(name)
        assert client.prune_model(name, keep=1)["deleted"] == [f"{name}:3"]
        assert client.prune_dataset(name, keep=1)["deleted"] == [f"{name}:3"]


@pytest.mark.slow
def test_the_commands_release_schedule_and_prune(server, name):
    def run(*arguments):
        done = fitserve(*arguments, url=server.url)
        assert done.returncode == 0, done.stderr
        return done.stdout

    trial = "1, canary 2 at 10%, shadow 4"
    said = run("promote", f"{name}:1", "--canary", 2, "--shadow", 4, "--reason", "Try [b]it")
    assert said == f"{name}@live is now {name}:{trial}.\n"
    assert trial in run("aliases", name)
    newest = run("history", name).splitlines()[1]
    assert (trial in newest, "Try [b]it" in newest) == (True, True)
    assert "(Asia/Tokyo)" in run("schedule", name, "0 3 1 1 *", "--timezone", "Asia/Tokyo")
    assert json.loads(run("schedule", name, "--json"))["next_run_at"].endswith("-12-31T18:00:00Z")
    run("schedule", name, "--delete")
    assert "has no schedule" in fitserve("schedule", name, url=server.url).stderr
    assert run("prune", name, "--keep", 1).startswith(f"Deleted: {name}:3\nKept for")
    assert server.get(f"/datasets/{name}:3").status_code == 200
    run("prune", name, "--keep", 1, "--dataset")
    assert server.get(f"/datasets/{name}:3").status_code == 404
