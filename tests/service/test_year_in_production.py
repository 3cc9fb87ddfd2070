"""A year of flights on two servers with Postgres and S3, through releases, outcomes and kills.

The test keeps its own record of every answer, and holds the monitor's figures to it.
"""

import polars as pl
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from tests.servers import eventually
from tests.service.scheduling import run_schedule
from tests.shared_data import public_file

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

FIRST_MONTHS = 3
ROWS_PER_REQUEST = 100
MODEL = "/models/flights"
SHADOW = "2"


@pytest.fixture(scope="module")
def months():
    flights = pl.read_csv(public_file("flights_2013.csv.gz"))
    return flights.with_columns(month=pl.col("departs").str.slice(5, 2)).partition_by(
        "month", include_key=False
    )


@pytest.fixture
def installation(installation, postgres, storage_url, receiver):
    shared = {"database_url": postgres.url, "storage_url": storage_url, "lease_seconds": 4}
    return (
        installation
        | shared
        | receiver.settings
        | {"log_level": "info", "monitor_flush_seconds": 0.2}
    )


def serve(servers, month, ref="flights"):
    """Ask both servers in turn about a month's flights, and give what they answered."""
    answers = []
    for turn, flights in enumerate(month.iter_slices(ROWS_PER_REQUEST)):
        rows, ids = (
            flights.drop("flight_id", "cancelled").to_dicts(),
            flights["flight_id"].to_list(),
        )
        answer = servers[turn % 2].predict(ref, rows, ids=ids)
        answers.append(
            flights.with_columns(
                version=pl.lit(answer["model"].partition(":")[2]),
                prediction=pl.Series(answer["predictions"]),
                probability=pl.Series([pair[1] for pair in answer["probabilities"]]),
            )
        )
    return pl.concat(answers)


def assert_same_performance(reported, answers):
    truth, probabilities = answers["cancelled"], answers["probability"]
    assert reported["rows"] == len(answers)
    assert reported["accuracy"] == pytest.approx(accuracy_score(truth, answers["prediction"]))
    assert reported["log_loss"] == pytest.approx(log_loss(truth, probabilities), rel=1e-4)
    # The monitor takes this one from a histogram of the probabilities.
    assert reported["roc_auc"] == pytest.approx(roc_auc_score(truth, probabilities), abs=0.005)


def wait_for_rows(server, rows, shadowed=0):
    """The monitor's report, once it counts at least these rows and these rows of the shadow."""

    def probe():
        if not (response := server.get(f"{MODEL}/monitor")).is_success:
            return None
        report = response.json()
        of_shadow = report["versions"].get(SHADOW, {}).get("shadow_rows", 0)
        return report if report["rows"] >= rows and of_shadow >= shadowed else None

    return eventually(probe)


def send_outcomes(server, flights):
    ids, rows = flights["flight_id"].to_list(), flights.select("cancelled").to_dicts()
    body = {"model": "flights", "ids": ids, "rows": rows}
    assert server.checked(server.post("/feedback", json=body), 200)["accepted"] == len(flights)


def assert_adds_up(server, answers):
    report = wait_for_rows(server, len(answers))
    assert report["rows"] == len(answers)
    assert report["predictions"]["shares"]["1"] == pytest.approx(answers["prediction"].mean())
    assert_same_performance(report["performance"], answers)
    for (version,), own in answers.group_by("version"):
        assert report["versions"][version]["rows"] == len(own)
        assert_same_performance(report["versions"][version]["performance"], own)
    return report


def test_a_year_of_releases_outcomes_and_kills_adds_up(
    start_server, postgres, receiver, months, tmp_path
):
    def start(number):
        """Start one of two machines. Only the first has a worker."""
        return start_server(workers=1 - number, home=tmp_path / f"machine-{number}")

    def restart(number):
        servers[number].kill()
        servers[number] = start(number)

    def point(**target):
        for server in servers:  # Each then follows at once.
            server.checked(server.put(f"{MODEL}/aliases/live", json=target), 200)

    servers = [start(0), start(1)]
    servers[0].upload(pl.concat(months[:FIRST_MONTHS]), "flights")
    training = {"target": "cancelled", "algorithm": "logistic_regression"}
    servers[0].train("flights", **training, threshold={"recall": 0.8})
    servers[0].train("flights", **training, ignore=["dest"], promote=False)
    servers[1].checked(servers[1].put(f"{MODEL}/schedule", json={"cron": "0 3 1 1 *"}), 200)
    point(version=1, shadow=int(SHADOW))

    answered, jobs, main = [], [], 1
    for number, month in enumerate(months[FIRST_MONTHS:], FIRST_MONTHS + 1):
        answered.append(serve(servers, month[:2000]))
        if number == 10:
            postgres.crash()
        answered.append(serve(servers, month[2000:]))
        if number == 10:
            postgres.start()
        answers = pl.concat(answered)
        wait_for_rows(servers[0], len(answers), shadowed=len(months[FIRST_MONTHS]))
        send_outcomes(servers[number % 2], month)
        if number == 6:
            restart(1)
        report = assert_adds_up(servers[1], answers)
        assert len(set(pl.concat(answered[-2:])["version"])) == 1 + number % 2

        jobs.append(run_schedule(servers[1], "flights")["job"])
        if number == 8:
            restart(0)
        job = servers[1].get(f"/jobs/{jobs[-1]}?wait=300").json()
        assert job["status"] == "succeeded", job["error"]
        assert job["result"]["feedback_rows"] == len(answers)
        newest = int(job["model"].partition(":")[2])
        if number % 2:
            point(version=(main := newest))
        else:
            point(version=main, canary={"version": newest, "share": 0.4})
    assert run_schedule(servers[0], "flights")["reason"].startswith("Nothing is new")

    # The shadow's figures are those of the answers that it gives when it is asked directly.
    asked = serve(servers, months[FIRST_MONTHS], f"flights:{SHADOW}")
    assert_same_performance(report["versions"][SHADOW]["performance"], asked)

    def alarms_about_distance():
        return [one for one in receiver.events("drift.detected") if "distance" in one["columns"]]

    assert "distance" not in report["drifted"]
    assert not alarms_about_distance()
    in_metres = months[-1].with_columns(pl.col("distance") * 1609).drop("cancelled")
    servers[0].predict("flights", in_metres.to_dicts())
    eventually(alarms_about_distance)

    eventually(lambda: servers[0].metric("fitserve_webhooks_waiting") == 0)
    told = [event["job"] for event in receiver.events("job.succeeded", kind="train")]
    assert (len(told), set(told) >= set(jobs)) == (2 + len(jobs), True)
    history = servers[0].get(f"{MODEL}/history").json()["items"]
    changes = {event["number"]: event["after"] for event in receiver.events("alias.changed")}
    assert changes == {change["number"]: change["after"] for change in history}

    pruned = servers[0].delete(f"{MODEL}/versions?keep=1").json()
    assert (len(pruned["deleted"]), pruned["needed"]) == (newest - 2, [f"flights:{main}"])
    after = wait_for_rows(servers[1], 0)["versions"]["1"]
    assert after["performance"] == report["versions"]["1"]["performance"]
    assert len(serve(servers, months[-1][:400])) == 400
