"""Forecasts through HTTP, the clients and the command line, and with the other features."""

import asyncio
import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from fitserve import AsyncClient, Client
from tests.servers import eventually, unique
from tests.service.scheduling import run_schedule
from tests.service.test_command_line import succeeding
from tests.service.test_erasure import download

DAYS = 140
BODY = {"target": "units", "columns": {"time": "day", "series": "shop"}, "horizon": 7}
_NOISE = np.random.default_rng(0).normal(0, 3, (2, 400)).round(1)


def day(number):
    return str(date(2025, 1, 6) + timedelta(number))


def sales(first, stop, shops="ab", factor=1):
    """Each shop sells 30 more at weekends."""
    return [
        {"shop": shop, "day": day(at), "units": factor * (size + 30 * (at % 7 >= 5) + noise[at])}
        for shop, size, noise in zip(shops, (100, 50), _NOISE.tolist(), strict=False)
        for at in range(first, stop)
    ]


def trained(server, algorithm="seasonal_naive", **body):
    return server.train_on(pl.DataFrame(sales(0, DAYS)), algorithm=algorithm, **BODY | body)


def ask(server, model, status=200, **body):
    return server.checked(server.post("/forecast", json={"model": model, **body}), status)


def column(answer, name):
    return [one[name] for one in answer["forecasts"]]


def tell(server, model, rows, status=200, **body):
    response = server.post("/feedback", json={"model": model, "rows": rows, **body})
    return server.checked(response, status)


def monitor(server, name):
    return server.checked(server.get(f"/models/{name}/monitor"), 200)


@pytest.fixture(scope="module")
def default(server):
    return trained(server, "auto")


def test_the_default_model_finds_the_week_and_beats_seasonal_naive(server, default):
    assert (default["task"], default["algorithm"]) == ("forecast", "forecast_ensemble")
    assert default["metrics"]["test"].keys() == {"mase", "mae", "smape", "coverage"}
    assert default["metrics"]["test"]["mase"] < default["metrics"]["baseline"]["mase"]
    answer = ask(server, default["name"])
    assert column(answer, "series") == ["a"] * 7 + ["b"] * 7
    assert column(answer, "time") == [day(DAYS + at) for at in range(7)] * 2
    expected = [size + 30 * (at >= 5) for size in (100, 50) for at in range(7)]
    assert column(answer, "value") == pytest.approx(expected, abs=4)
    # The noise has a deviation of 3, so 80% of it lies within 3.8.
    widths = np.subtract(column(answer, "upper"), column(answer, "value"))
    assert widths.mean() == pytest.approx(3.8, rel=0.35)
    assert all(
        np.greater(
            column(ask(server, default["name"], interval=0.99), "upper"), column(answer, "upper")
        )
    )


def test_predict_and_a_batch_job_give_the_same_forecasts(server, default):
    answer = ask(server, default["ref"], series=["b", "a"], horizon=9, interval=0.9)
    assert "measured for 7 steps" in answer["warnings"][0]
    rows = [{"shop": one["series"], "day": one["time"]} for one in answer["forecasts"]]
    rows.append({"shop": "unknown", "day": day(DAYS)})
    predicted = server.predict(default, rows, interval=0.9)
    dataset = server.upload(pl.DataFrame(rows))["ref"]
    job = server.job("/predict/batch", model=default["ref"], dataset=dataset, interval=0.9)
    table = download(server, job["result"]["dataset"])
    for field, output, name in [("value", "predictions", "prediction"), ("upper",) * 3]:
        assert predicted[output] == table[name].to_list()
        assert predicted[output] == pytest.approx([*column(answer, field), None])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"series": ["c"]}, 422, "no values of the series 'c'"),
        ({"horizon": 10_001}, 422, "horizon"),
        ({"series": ["a"] * 101, "horizon": 10_000}, 413, "1,010,000 forecasts"),
        ({"history": sales(DAYS, DAYS + 1) * 2}, 422, "repeated in the series 'a'"),
        ({"history": [{"shop": "a", "day": "2026-05-26", "units": 1}]}, 422, "2026-05-26"),
        (
            {"history": [{"shop": "a", "day": f"{day(DAYS)} 03:00", "units": 1}]},
            422,
            "not on the regular step",
        ),
        ({"history": [{"shop": None, "day": day(DAYS), "units": 1}]}, 422, "a value for 'shop'"),
        ({"history": [{"shop": "a", "day": day(DAYS), "units": 1e200}]}, 422, "too large"),
        ({"rows": sales(DAYS, DAYS + 1)}, 422, "no columns that are known in advance"),
    ],
)
def test_a_request_that_cannot_be_answered_says_why(server, default, body, status, message):
    assert message in ask(server, default["name"], status, **body)["detail"]


def test_a_warning_names_a_series_of_rows_that_has_no_values(server):
    table = pl.DataFrame(sales(0, DAYS)).with_columns(offer=pl.int_range(pl.len()) % 2)
    body = BODY | {"algorithm": "boosted_forecaster", "params": {"iterations": 2}}
    name = server.train_on(table, features=["offer"], **body)["name"]
    rows = [{"shop": shop, "day": day(DAYS), "offer": 1} for shop in ("a", "b", "bb")]
    answer = ask(server, name, horizon=1, rows=rows)
    assert "`rows` of the series 'bb' were not used" in answer["warnings"][0]
    assert answer["warning_columns"] == [["shop"]]
    history = sales(DAYS - 3, DAYS, ["bb"])
    assert ask(server, name, horizon=1, rows=rows, history=history)["warnings"] == []


def test_history_and_feedback_move_the_origin_alike_but_a_pinned_version_stays(server):
    model, newer = trained(server, "exponential_smoothing"), sales(DAYS, DAYS + 10, "ac", factor=2)
    before, moved = ask(server, model["name"]), ask(server, model["name"], history=newer)
    assert column(moved, "series")[::7] == ["a", "b", "c"]
    assert column(moved, "time")[::7] == [day(DAYS + 10), day(DAYS), day(DAYS + 10)]
    assert ask(server, model["name"]) == before

    told = tell(server, model["name"], newer)
    assert told["applied"] == "now"
    assert ask(server, model["name"]) == moved | {"feedback": told["feedback"]}
    assert ask(server, model["ref"])["forecasts"] == before["forecasts"]
    asked = server.upload({"shop": ["c"], "day": [day(DAYS + 10)]})["ref"]
    batch = server.job("/predict/batch", model=model["name"], dataset=asked)["result"]
    assert download(server, batch["dataset"])["prediction"][0] == column(moved, "value")[14]

    server.checked(server.delete(f"/models/{model['name']}/feedback?all=true"), 200)
    assert ask(server, model["name"])["forecasts"] == before["forecasts"]
    assert monitor(server, model["name"])["performance"] is None


def test_the_monitor_scores_the_forecasts_that_feedback_replaces(server):
    name = trained(server)["name"]
    answer, actuals = ask(server, name), sales(DAYS, DAYS + 7)
    tell(server, name, sales(DAYS, DAYS + 7, factor=3))
    tell(server, name, actuals)  # A correction takes the place of the first values.
    truth = np.array([row["units"] for row in actuals])
    errors = np.abs(truth - column(answer, "value"))
    scales = np.abs(_NOISE[:, 7:DAYS] - _NOISE[:, : DAYS - 7]).mean(axis=1).repeat(7)
    expected = {
        "rows": 14,
        "mase": np.mean(errors / scales),
        "mae": errors.mean(),
        "smape": np.mean(2 * errors / (truth + column(answer, "value"))),
        "coverage": np.mean(
            (column(answer, "lower") <= truth) & (truth <= column(answer, "upper"))
        ),
    }
    assert monitor(server, name)["performance"] == pytest.approx(expected)
    assert not monitor(server, name)["versions"]["1"]["performance_dropped"]
    for week in (1, 2, 3):
        tell(server, name, sales(DAYS + 7 * week, DAYS + 7 * week + 7, factor=1 + week))
    assert monitor(server, name)["versions"]["1"]["performance_dropped"]
    assert "leave out `ids`" in tell(server, name, actuals[:1], 422, ids=[1])["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("trial", [{"shadow": 2}, {"canary": {"version": 2, "share": 0.5}}])
def test_a_trial_is_compared_with_the_live_version_on_the_same_values(server, trial):
    name = trained(server)["name"]
    server.train(name, algorithm="theta", promote=False, **BODY)
    for alias, target in ("live", {"version": 1} | trial), ("staging", {"version": 2}):
        server.checked(server.put(f"/models/{name}/aliases/{alias}", json=target), 200)
        for _ in range(10 if alias == "live" else 1):
            ask(server, f"{name}@{alias}")
    tell(server, name, sales(DAYS, DAYS + 140))
    report = monitor(server, name)
    assert report["performance"] == report["versions"]["1"]["performance"]
    [comparison] = report["comparisons"]
    assert (comparison["metric"], comparison["rows"], comparison["verdict"]) == (
        "mase",
        280,
        "better",
    )


@pytest.mark.slow
def test_retraining_takes_in_feedback_even_once_the_dataset_has_the_same_days(server):
    name = trained(server, "auto")["name"]
    tell(server, name, sales(DAYS, DAYS + 5, factor=1.01))
    tell(server, name, sales(DAYS + 3, DAYS + 9))
    server.checked(server.put(f"/models/{name}/schedule", json={"cron": "0 3 1 1 *"}), 200, 201)
    run_schedule(server, name)
    eventually(lambda: ask(server, name)["model"] == f"{name}:2")
    assert column(ask(server, f"{name}:2"), "time")[0] == day(DAYS + 9)

    server.upload(pl.DataFrame(sales(DAYS, DAYS + 7)), name, append=True)
    result = server.job(f"/models/{name}/retrain")["result"]
    assert (result["feedback_rows"], result["promoted"]) == (4, True)
    assert any("another value were left out: 6" in warning for warning in result["warnings"])
    assert column(ask(server, name), "time")[0] == day(DAYS + 9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", ["none", "another unit", "shuffled", "cut short", "one shop", "late zeros"]
)
def test_safe_promotion_holds_back_a_version_from_a_damaged_export(server, damage):
    name = trained(server, "auto")["name"]
    rows = pl.DataFrame(sales(0, DAYS + 30))
    damaged = {
        "none": rows,
        "another unit": rows.with_columns(pl.col("units") * 100),
        "shuffled": rows.with_columns(pl.col("units").shuffle(seed=0)),
        "cut short": rows.filter(pl.col("day") < day(100)),
        "late zeros": rows.with_columns(pl.col("units") * (pl.col("day") < day(DAYS + 23))),
        "one shop": rows.filter(shop="a"),
    }
    server.upload(damaged[damage], name)
    result = server.job(f"/models/{name}/retrain")["result"]
    assert result["promoted"] == (damage == "none"), result["promotion"]


def test_a_new_version_keeps_the_live_horizon_unless_it_gives_its_own(server):
    name = trained(server, horizon=14)["name"]
    body = BODY | {"algorithm": "seasonal_naive"}
    del body["horizon"]
    kept = server.train(name, **body)
    assert any(f"`horizon` is that of {name}:1" in warning for warning in kept["warnings"])
    answer = ask(server, name, series=["a"])
    assert (answer["model"], len(answer["forecasts"])) == (kept["ref"], 14)
    assert server.train(name, **body, horizon=3)["summary"]["horizon"] == 3


def test_gaps_stay_zeros_once_feedback_has_brought_some_zeros(server):
    counts = np.random.default_rng(0).poisson(0.7, (2, DAYS)).tolist()
    rows = [
        {"shop": shop, "day": day(at), "units": count}
        for shop, own in zip("ab", counts, strict=True)
        for at, count in enumerate(own)
        if count
    ]
    name = server.train_on(pl.DataFrame(rows), algorithm="theta", **BODY)["name"]
    tell(server, name, [{"shop": shop, "day": day(DAYS), "units": 0} for shop in "ab"])
    for params, gaps, mean in (None, "zero", 0.7), ({"gaps": "unknown"}, "unknown", 1.39):
        job = server.job(f"/models/{name}/retrain", **({"params": params} if params else {}))
        assert server.get(f"/models/{job['model']}").json()["summary"]["gaps"] == gaps
        assert np.mean(column(ask(server, job["model"]), "value")) == pytest.approx(mean, abs=0.25)


def test_a_value_that_leaps_into_the_future_is_refused_as_a_typo(server):
    def rows(days):
        return [{"day": str(date.today() + timedelta(at)), "units": at % 7} for at in days]

    body = {"algorithm": "seasonal_naive", "target": "units", "horizon": 7}
    name = server.train_on(pl.DataFrame(rows(range(-100, -30))), **body)["name"]
    assert "too long after" in tell(server, name, rows([60]), 422)["detail"]
    assert tell(server, name, rows([0, 5]))["accepted"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "horizon", "reason"),
    [
        (sales(0, DAYS + 7), 7, "It is live"),
        (sales(0, DAYS, shops="a"), 7, "lacks the series 'b'"),
        (sales(0, 100), 7, "end earlier"),
        (sales(0, DAYS), 3, "is only 3"),
    ],
    ids=["newer", "one shop", "cut short", "short horizon"],
)
def test_a_safe_import_keeps_what_callers_count_on(server, rows, horizon, reason):
    name = trained(server)["name"]
    other = server.train_on(pl.DataFrame(rows), algorithm="theta", **BODY | {"horizon": horizon})
    file = server.get(f"/models/{other['ref']}/export", params={"with_rows": True}).content
    job = server.post("/models/import", params={"name": name, "wait": 120}, content=file).json()
    assert reason in job["result"]["promotion"]


def test_evaluation_backtests_on_the_new_rows_alone(server):
    model, dataset = trained(server), server.upload(pl.DataFrame(sales(0, DAYS + 7)))
    result = server.job("/evaluate", model=model["ref"], dataset=dataset["ref"])["result"]
    assert (result["rows"], result["trained_rows"]) == (14, 2 * DAYS)
    errors = np.abs(_NOISE[:, DAYS : DAYS + 7] - _NOISE[:, DAYS - 7 : DAYS])
    assert result["metrics"]["mae"] == pytest.approx(errors.mean())


@pytest.mark.slow
def test_an_older_version_is_evaluated_from_the_rows_that_only_the_newer_was_trained_on(server):
    name = trained(server)["name"]
    server.upload(pl.DataFrame(sales(0, DAYS + 14)), name)
    server.job(f"/models/{name}/retrain")
    dataset = server.upload(pl.DataFrame(sales(0, DAYS + 21)))["ref"]
    job = server.job("/evaluate", models=[f"{name}:1", f"{name}:2"], dataset=dataset)
    older, newer = (one["metrics"]["mae"] for one in job["result"]["models"])
    assert older == pytest.approx(newer)


def test_the_report_plots_history_forecast_and_band(server, default):
    page = server.get(f"/models/{default['ref']}/report").text
    assert page.count("Forecast of “") == page.count('<span class="band">80% band') == 2


@pytest.mark.slow
def test_an_export_needs_with_rows_and_keeps_the_origin_of_its_alias(server, tmp_path):
    name, copy = trained(server, "auto")["name"], unique()
    tell(server, name, sales(DAYS, DAYS + 3))
    refusal = server.checked(server.get(f"/models/{name}/export"), 422)
    assert "latest values of each series" in refusal["detail"]
    with Client(server.url) as client:
        client.export_model(name, tmp_path / "model", with_rows=True)
        client.import_model(tmp_path / "model", copy)
    assert ask(server, copy)["forecasts"] == ask(server, name)["forecasts"]
    tell(server, copy, sales(DAYS + 3, DAYS + 4))
    assert column(ask(server, copy), "time")[0] == day(DAYS + 4)


@pytest.mark.slow
def test_the_origin_survives_a_restart(start_server):
    server = start_server()
    name = trained(server)["name"]
    tell(server, name, sales(DAYS, DAYS + 3))
    before = ask(server, name)
    server.stop()
    assert ask(start_server(workers=0), name) == before


@pytest.mark.slow
def test_a_limited_key_forecasts_only_its_own_model_and_sees_no_history(keyed, key_with):
    own, other = trained(keyed), trained(keyed)
    renamed = keyed.train(own["dataset"], name=unique(), algorithm="theta", **BODY)
    headers = key_with("predict", models=[renamed["name"]])
    for model, status in (renamed, 200), (other, 403):
        keyed.checked(
            keyed.post("/forecast", json={"model": model["name"]}, headers=headers), status
        )
    card = keyed.checked(keyed.get(f"/models/{renamed['name']}", headers=headers), 200)
    assert "preview" in renamed["summary"]
    assert "preview" not in card["summary"]


def test_both_clients_take_frames(server, default):
    history = pl.DataFrame(sales(DAYS, DAYS + 2)).with_columns(pl.col("day").str.to_date())
    expected = ask(server, default["ref"], series=["b"], history=sales(DAYS, DAYS + 2))

    async def forecast():
        async with AsyncClient(server.url) as client:
            return await client.forecast(default, series=["b"], history=history)

    with Client(server.url) as client:
        assert client.forecast(default, series=["b"], history=history) == expected
    assert asyncio.run(forecast()) == expected


@pytest.mark.slow
def test_the_command_line_trains_and_forecasts(server, tmp_path):
    pl.DataFrame(sales(0, DAYS)).write_csv(file := tmp_path / f"{unique()}.csv")
    printed = succeeding(server, "train", file, "--target", "units", "--horizon", "3")
    assert "mase" in printed
    assert f"fitserve forecast {file.stem}" in printed
    lines = succeeding(server, "forecast", file.stem, "b").splitlines()[-3:]
    assert [line.split()[:2] for line in lines] == [["b", day(DAYS + at)] for at in range(3)]
    row = json.dumps(sales(DAYS, DAYS + 1)[0])
    answer = json.loads(succeeding(server, "forecast", file.stem, "a", "--history", row, "--json"))
    assert column(answer, "time")[0] == day(DAYS + 1)
