"""A script or a Python program can tell whether a new version went live."""

import json

import pytest

from fitserve import Client, HeldBackWarning
from tests.servers import fitserve, unique
from tests.service.lines import line, slope_of, train_line

LINEAR = ["--target", "y", "--algorithm", "linear_regression"]
# The same rows as a healthy table, but with the target's sign lost in an export.
DAMAGED = line(-2, rows=200)


@pytest.fixture
def name(server):
    """A model whose live version is y = 2x."""
    server.train(
        server.upload(line(2, rows=200), name := unique()), target="y", algorithm=LINEAR[-1]
    )
    return name


def test_a_version_that_is_held_back_has_an_exit_status_of_its_own(server, name, tmp_path):
    (file := tmp_path / f"{name}.csv").write_text(DAMAGED)
    done = fitserve("train", file, *LINEAR, "--json", url=server.url)
    model = json.loads(done.stdout)
    assert (done.returncode, model["ref"], model["promoted"]) == (3, f"{name}:2", False)
    assert model["promotion"] in done.stderr
    assert slope_of(server, name) == 2

    done = fitserve("retrain", name, url=server.url)
    assert done.returncode == 3
    assert ["metric", f"{name}:1", f"{name}:3"] in map(str.split, done.stdout.splitlines())
    assert f"fitserve promote {name}:3" in done.stdout

    assert fitserve("retrain", name, "--promote", "true", url=server.url).returncode == 0
    assert slope_of(server, name) == -2


def test_a_version_that_was_asked_not_to_go_live_is_no_failure(server, tmp_path):
    (file := tmp_path / f"{unique()}.csv").write_text(line(2))
    done = fitserve("train", file, *LINEAR, "--promote", "false", "--json", url=server.url)
    assert (done.returncode, json.loads(done.stdout)["promoted"]) == (0, False)
    assert f"{file.stem}:1" in fitserve("models", url=server.url).stdout
    refused = fitserve("predict", file.stem, file, url=server.url)
    assert (refused.returncode, "live" in refused.stderr) == (1, True)


def test_the_client_warns_of_a_version_that_is_held_back_unless_that_was_asked(server, name):
    with Client(server.url) as client:
        assert client.retrain(name)["promoted"] is True
        server.upload(DAMAGED, name)
        assert client.retrain(name, promote=False)["promoted"] is False
        with pytest.warns(HeldBackWarning, match=f"{name}:4 is not live") as warned:
            held = client.train(name, target="y", algorithm="linear_regression")
    assert warned[0].filename == __file__
    assert held["comparison"]["live"] == f"{name}:2"


def test_several_versions_are_evaluated_side_by_side(server, name):
    other = train_line(server, 3)["ref"]
    arguments = ["evaluate", name, other, "--dataset", name, "--all-rows"]
    printed = fitserve(*arguments, url=server.url).stdout
    assert "Measured on 200 rows" in printed
    assert ["metric", f"{name}:1", other] in map(str.split, printed.splitlines())

    with Client(server.url) as client:
        exact, steeper = client.evaluate([name, other], name, rows="all")["models"]
        assert client.evaluate(name, name)["rows"] < 200
    mean_x = sum(n % 17 + n / 64 for n in range(200)) / 200
    assert exact["metrics"]["mae"] == pytest.approx(0, abs=0.01)
    assert steeper["metrics"]["mae"] == pytest.approx(mean_x, abs=0.01)
