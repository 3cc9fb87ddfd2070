"""The Python client, against a real server and through a proxy that misbehaves."""

import asyncio
import io
import json
import socket
import subprocess
import sys
import threading
import time
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fitserve import (
    AsyncClient,
    Client,
    HeldBackWarning,
    InvalidError,
    JobError,
    NotFoundError,
    UnavailableError,
    UnreachableError,
)
from tests.servers import ROOT, unique
from tests.service.lines import endless_training

CHURN = ROOT / "examples/churn.csv"


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as made:
        yield made


@pytest.fixture(scope="module")
def churn(client):
    dataset = client.upload(CHURN, unique())
    return client.train(dataset, target="churned", algorithm="logistic_regression")


@pytest.fixture(scope="module")
def european(client, tmp_path_factory):
    """Predicts `amount` + 1000 × the month, from a file with days first and decimal commas."""
    lines = ["day;amount;y"]
    for at, amount in enumerate(np.random.default_rng(0).integers(5000, size=120)):
        day = date.fromordinal(date(2024, 1, 1).toordinal() + 3 * at)
        written = f"{amount:,}".replace(",", ".")
        lines.append(f"{day:%d/%m/%Y};{written},5;{amount + 1000 * day.month}")
    file = tmp_path_factory.mktemp("european") / "sales.csv"
    file.write_text("\n".join(lines))
    return client.train(client.upload(file, unique()), target="y", algorithm="linear_regression")


@pytest.fixture
def proxy(server):
    """A client whose next requests meet `faults`: "lost" after they take effect, or a status."""
    faults = []

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers["content-length"] or 0))
            fault = faults.pop(0) if faults else None
            status, content = fault, b"<html>"
            if not isinstance(fault, int):
                headers = dict(self.headers)
                answer = server.request(self.command, self.path, content=body, headers=headers)
                status, content = answer.status_code, answer.content
            if fault != "lost":
                self.send_response_only(status)
                self.send_header("retry-after", "2" if fault == 429 else "0")
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_DELETE = relay

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,)).start()
        with Client(f"http://127.0.0.1:{relay.server_port}", retries=1) as made:
            yield made, faults
        relay.shutdown()


def scored(client, model, table, **options):
    client.predict_table(model, table, written := io.BytesIO(), **options)
    return pl.read_csv(written.getvalue())


def test_the_client_and_the_commands_help_import_nothing_heavy():
    program = (
        "import atexit, sys, fitserve.blocking, service.cli\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        "service.cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True)
    assert "predict" in done.stdout
    loaded = set(done.stderr.split())
    assert "fitserve.async_client" in loaded
    assert not loaded & {"numpy", "numba", "polars", "pandas", "pydantic", "sqlalchemy", "fastapi"}


@pytest.mark.parametrize("read", [pl.read_csv, pd.read_csv])
def test_a_frame_is_stored_as_its_file_is(client, churn, read):
    uploaded = client.upload(read(CHURN), unique())
    assert uploaded["columns"] == client.dataset(churn["dataset"])["columns"]


def test_rows_frames_and_tables_get_the_same_answers(server, client, churn):
    rows = [{"plan": "basic", "months": 3, "fee": 29.9}, {"plan": None, "months": None, "fee": 70}]
    expected = server.predict(churn, rows)
    frames = [pl.DataFrame(rows), pd.DataFrame(rows), pd.DataFrame(rows).convert_dtypes()]
    for given in [rows, [rows[0] | {"months": np.int64(3)}, rows[1]], *frames]:
        assert client.predict(churn, given) == expected
    batch = scored(client, churn, frames[1])
    assert batch[:, 1:].to_numpy() == pytest.approx(np.array(expected["probabilities"]))


def test_scoring_warns_of_lines_set_aside_but_not_of_cells_that_the_model_reads(client, tmp_path):
    rows = "".join(f"{'NA' if at == 3 else at / 4},{at / 2}\n" for at in range(40))
    (file := tmp_path / f"{unique()}.csv").write_text(f"A title\nx,y\n{rows}")
    model = client.train(client.upload(file), target="y", algorithm="linear_regression")
    (warning,) = client.predict_table(model, file, io.BytesIO())["warnings"]
    assert "line 1" in warning


def test_scoring_warns_of_a_guess_that_an_input_shares_with_an_ignored_column(client, tmp_path):
    frame = pl.DataFrame({"x": np.arange(40) / 4, "y": np.arange(40) / 2})
    model = client.train(client.upload(frame, unique()), target="y", algorithm="linear_regression")
    gap = pl.when(pl.int_range(40) == 3).then(-999.0).otherwise(pl.all()).name.keep()
    frame.select(gap).write_parquet(file := tmp_path / "gaps.parquet")
    result = client.predict_table(model, file, io.BytesIO())
    assert result["warnings"][0].startswith("-999 stands apart from the other values")
    assert result["warning_columns"] == [["x", "y"]]


def test_notes_and_warnings_list_all_of_their_columns(client, churn):
    empty = [f"it's {at}" for at in range(40)]
    frame = pl.read_csv(CHURN).with_columns(pl.lit(None, pl.String).alias(name) for name in empty)
    dataset = client.upload(frame, unique())
    notes = dict(zip(dataset["notes"], dataset["note_columns"], strict=True))
    assert [columns for note, columns in notes.items() if "20 more" in note] == [empty]
    model = client.train(dataset, target="churned", algorithm="logistic_regression")
    warnings = dict(zip(model["warnings"], model["warning_columns"], strict=True))
    assert [columns for warning, columns in warnings.items() if "10 more" in warning] == [empty]

    row = {"plan": "basic", "months": 3, "fee": 29.9}
    assert "warning_columns" not in client.predict(churn, row)
    assert client.predict(churn, row | {"plan": "gold"})["warning_columns"] == [["plan"]]
    unseen = pl.DataFrame([row | {"plan": "gold"}])
    assert client.predict_table(churn, unseen, io.BytesIO())["warning_columns"] == [["plan"]]


def test_a_warning_from_planning_keeps_its_columns_through_the_queue(client):
    frame = pl.DataFrame({"x": np.arange(60) / 4, "stars": np.arange(60) % 5 + 1})
    model = client.train(client.upload(frame, unique()), target="stars", algorithm="decision_tree")
    warnings = dict(zip(model["warnings"], model["warning_columns"], strict=True))
    assert [columns for text, columns in warnings.items() if "whole numbers" in text] == [["stars"]]


def test_both_clients_have_every_call():
    calls = [{name for name in dir(one) if name[0] != "_"} for one in (Client, AsyncClient)]
    assert calls[0] == calls[1]
    assert all(getattr(Client, name).__name__ == name for name in calls[0])


def test_the_async_client_answers_as_the_other_does(server, client, churn, tmp_path):
    frame = pl.read_csv(CHURN).head(5)

    async def main():
        async with AsyncClient(server.url) as calls:
            answers = await asyncio.gather(*(calls.predict(churn, row) for row in frame.to_dicts()))
            assert answers == [client.predict(churn, row) for row in frame.to_dicts()]
            await calls.predict_table(churn, frame, tmp_path / "a.csv")
            assert pl.read_csv(tmp_path / "a.csv").equals(scored(client, churn, frame))
            await calls.download(churn["dataset"], tmp_path / "a.json")
            rows = [row async for row in calls.rows(churn["dataset"])]
            assert rows == json.loads((tmp_path / "a.json").read_text())
            assert len(rows) == 1000
            for kept in (tmp_path / "a.csv", tmp_path / "a.json"):
                with pytest.raises(NotFoundError, match="no dataset"):
                    await calls.download("absent", kept)
                assert kept.stat().st_size

    asyncio.run(main())


def test_cancelling_the_task_that_trains_cancels_its_job(server, client):
    seen = []

    def cancel(job):
        seen.append(job["id"])
        asyncio.current_task().cancel()

    async def main():
        async with AsyncClient(server.url) as calls:
            await calls.train(watch=cancel, **endless_training(server))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert client.job(seen[0])["status"] == "cancelled"


def test_a_warning_points_at_the_callers_line(client, churn):
    with pytest.warns(HeldBackWarning) as caught:
        client.retrain(churn["name"], split=None)
    assert caught[0].filename == __file__


def test_a_scored_table_is_read_as_in_training_and_leaves_no_dataset(client, european, tmp_path):
    plain = [{"day": date(2024, 2, 1), "amount": amount} for amount in (1234, 1.234)]
    expected = client.predict(european, plain)["predictions"]
    assert expected[0] - expected[1] == pytest.approx(1233, rel=0.05)
    (file := tmp_path / "new.csv").write_text("amount;day\n1.234;01/02/2024\n1,234;01/02/2024\n")
    assert scored(client, european, file)["prediction"].to_list() == pytest.approx(expected)
    typed = pl.DataFrame({"day": "01/02/2024", "amount": [1234.0, 1.234]})
    assert scored(client, european, typed)["prediction"].to_list() == pytest.approx(expected)

    file.write_text("amount;day\n1;01/02/2024\nplenty;01/02/2024\n")
    with pytest.raises(JobError, match=r"row 1, column 'amount'.*plenty"):
        scored(client, european, file)
    with pytest.raises(InvalidError, match="lacks 'day', an input of"):
        scored(client, european, CHURN)
    names = [dataset["name"] for dataset in client.datasets()]
    assert [name for name in names if name.startswith(european["name"])] == [european["name"]]


def test_a_request_whose_answer_was_lost_takes_effect_once(proxy, churn):
    client, faults = proxy
    faults.append("lost")
    dataset = client.upload(CHURN, unique())
    assert (dataset["version"], dataset["rows"]) == (1, 1000)
    faults.append("lost")
    row = {"plan": "plus", "months": 1, "fee": 9, "churned": "no"}
    assert client.feedback(churn, row)["feedback"] == 1
    faults.append("lost")
    client.delete_dataset(dataset["ref"])
    with pytest.raises(NotFoundError):
        client.delete_dataset(dataset["ref"])


def test_a_delete_that_was_only_rate_limited_still_reports_an_unknown_name(proxy):
    client, faults = proxy
    faults.append(429)
    with pytest.raises(NotFoundError):
        client.delete_dataset("absent:1")


def test_retries_wait_as_long_as_asked_and_then_give_up(proxy, churn):
    client, faults = proxy
    faults.append(429)
    started = time.monotonic()
    assert client.model(churn["ref"])["ref"] == churn["ref"]
    assert time.monotonic() - started >= 2
    faults += [503, 503, 503]
    with pytest.raises(UnavailableError, match="503"):
        client.model(churn["ref"])
    assert faults == [503]


def test_an_interrupt_cancels_the_job(client, churn):
    seen = []

    def interrupt(job):
        seen.append(job["id"])
        raise KeyboardInterrupt

    endless = {"iterations": 100_000, "patience": None}
    with pytest.raises(KeyboardInterrupt):
        client.train(
            churn["dataset"], target="churned", algorithm="mlp", params=endless, watch=interrupt
        )
    with pytest.raises(JobError, match="cancelled"):
        client.wait(seen[0])


def test_with_no_service_the_error_says_how_to_start_one():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with client, pytest.raises(UnreachableError, match="`fitserve serve`"):
            client.model("churn")
