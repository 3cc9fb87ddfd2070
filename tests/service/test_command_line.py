"""The client commands, as real processes."""

import csv
import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.servers import FITSERVE, PATIENCE, ROOT, environment, eventually, fitserve, unique

COLUMN = "[bold]it's $HOME[/red]"
LABELS = ["=1+1", "\x1b[31mred"]


def succeeding(server, *arguments):
    done = fitserve(*arguments, url=server.url)
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_a_terminal(server, *arguments):
    screen, terminal = pty.openpty()
    settings = environment({"url": server.url}) | {"TERM": "xterm", "COLUMNS": "200"}
    shown = b""
    command = [*FITSERVE, *map(str, arguments)]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=settings):
        os.close(terminal)
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    return shown.decode()


@pytest.fixture(scope="module")
def awkward(server, tmp_path_factory):
    """A file with markup, quotes, a formula and an escape, and what training on it printed."""
    file = tmp_path_factory.mktemp("files") / f"{unique()}.csv"
    with file.open("w") as out:
        rows = ([f"{at:04}", at % 10, LABELS[at % 10 > 4]] for at in range(100))
        csv.writer(out).writerows([["id", COLUMN, "label"], *rows])
    options = ["--target", "label", "--algorithm", "logistic_regression", "--param", "l2=0.01"]
    return file, succeeding(server, "train", file, *options)


def test_train_shows_the_metrics_beside_the_baseline(server, awkward):
    file, printed = awkward
    lines = [line.split() for line in printed.splitlines()]
    assert ["metric", "test", "baseline", "validation", "train"] in lines
    assert ["accuracy", "1.000", "0.5000", "1.000", "1.000"] in lines
    assert json.loads(succeeding(server, "models", file.stem, "--json"))["params"]["l2"] == 0.01


def test_the_request_that_train_suggests_works_in_a_shell(awkward):
    file, printed = awkward
    assert f"  fitserve predict {file.stem} {file}\n" in printed
    answer = subprocess.check_output(printed.splitlines()[-1], shell=True, timeout=PATIENCE)
    assert json.loads(answer)["model"] == f"{file.stem}:1"


def test_predict_writes_a_line_a_row_and_no_formula(server, awkward):
    file, _ = awkward
    printed = succeeding(server, "predict", file.stem, file, "--keep", "id")
    rows = [(row["id"], row["prediction"]) for row in csv.DictReader(printed.splitlines())]
    assert rows == [(f"{at:04}", LABELS[1] if at % 10 > 4 else "'=1+1") for at in range(100)]


def test_json_keeps_every_value_exact(server, awkward):
    file, _ = awkward
    rows = json.loads(succeeding(server, "predict", file.stem, file, "--json"))
    assert [row["prediction"] for row in rows] == [LABELS[at % 10 > 4] for at in range(100)]


def test_a_terminal_gets_a_progress_bar_and_the_users_text_as_text(server, awkward):
    file, _ = awkward
    shown = on_a_terminal(server, "predict", file.stem, file)
    assert "Predicting" in shown
    assert r"\u001b[31mred" in shown
    assert LABELS[1] not in shown
    assert COLUMN in on_a_terminal(server, "datasets", file.stem)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["train", "--target", "x"], "Give a file"),
        (["train", ROOT / "examples/churn.csv", "--param", "trees"], "NAME=VALUE"),
        (["predict", "m", ROOT / "examples/churn.csv", "--output", "a.xlsx"], "use .csv"),
        (["predict", "m", ROOT / "examples/churn.csv", "--output", "absent/a.csv"], "no folder"),
        (["recommend", "m", "1", "--where", "genre=jazz", "--where", "genre=folk"], "twice"),
        (["promote", "churn"], "such as churn:2"),
        (["jobs", "--status", "runing"], "did you mean 'running'"),
    ],
)
def test_a_mistake_gets_one_line_of_advice(server, arguments, advice):
    done = fitserve(*arguments, url=server.url)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert advice in done.stderr


@pytest.mark.slow
def test_keys_come_from_the_environment(start_server, installation):
    server = start_server(api_key="a-long-admin-key")
    assert "FITSERVE_API_KEY" in fitserve("models", url=server.url).stderr
    key = fitserve("keys", "create", "ci", "--scope", "write", **installation).stdout.strip()
    eventually(lambda: server.get("/models", headers={"authorization": f"Bearer {key}"}).is_success)
    houses = ROOT / "examples/houses.csv"
    server.train(server.upload(houses, "houses"), target="price", algorithm="linear_regression")
    done = fitserve("predict", "houses", houses, url=server.url, api_key=key)
    assert len(done.stdout.splitlines()) == 501
    assert "only an admin key may delete it" in done.stderr
