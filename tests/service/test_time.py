"""Tables whose rows happen one after another, and models that are asked about later ones."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.frames import normal

START = datetime(2024, 1, 1)
BOOSTING = {"algorithm": "gradient_boosting", "target": "y"}
LINEAR = {"algorithm": "linear_regression", "target": "y"}


def orders(count, first_day, days, seed=0):
    """Orders from 8 to 20 o'clock, in the order of time, with `day` counted from the start."""
    rng = np.random.default_rng([seed, first_day])
    day = np.sort(rng.integers(first_day, first_day + days, count))
    hours = (24 * day + rng.uniform(8, 20, count)).tolist()
    moments = [(START + timedelta(hours=hour)).replace(microsecond=0) for hour in hours]
    return pl.DataFrame({"ordered_at": moments, "day": day, "x": rng.normal(size=count)})


def rows_of(table):
    return table.with_columns(pl.selectors.temporal().cast(pl.String)).to_dicts()


def said(model):
    return " ".join(model["warnings"])


@pytest.mark.parametrize("order", ["in order", "shuffled"])
def test_a_table_with_an_event_time_is_measured_on_its_latest_rows(server, order):
    table = orders(1000, 0, 100).with_columns(y=pl.col("x") + 5 * (pl.col("day") >= 85)).drop("day")
    table = table.sample(fraction=1, shuffle=order == "shuffled", seed=0)
    model = server.train_on(table, **LINEAR)
    assert model["request"]["split"] == {"time": "ordered_at"}
    assert "latest rows by 'ordered_at'" in said(model)
    assert model["metrics"]["test"]["rmse"] > 4
    assert server.train_on(table, **LINEAR, split={})["metrics"]["test"]["rmse"] < 2


@pytest.mark.parametrize(
    "name", ["date_of_birth", "Geburtsdatum", "d", "last_login", "signup_date"]
)
def test_a_date_that_describes_a_person_is_no_event_time_and_keeps_its_trend(server, name):
    days = np.random.default_rng(0).integers(0, 20_000 if name == "d" else 3000, 400)
    table = pl.DataFrame({name: [date(1950, 1, 1) + timedelta(int(day)) for day in days]})
    model = server.train_on(table.with_columns(y=days / 365), **LINEAR)
    assert model["request"]["split"] == {}
    assert "at random" in said(model)
    assert model["metrics"]["test"]["r2"] > 0.99


def test_a_time_that_would_leave_one_class_for_the_test_is_not_split_by(server):
    table = orders(400, 0, 100).with_columns(y=pl.col("day") > 50).drop("day")
    model = server.train_on(table, algorithm="logistic_regression", target="y")
    assert model["request"]["split"] == {}
    assert "single class" in said(model)


@pytest.mark.parametrize("body", [LINEAR, {"target": "y"}], ids=["linear", "auto"])
def test_a_trend_that_goes_on_is_an_input(server, body):
    table = orders(900, 0, 200).with_columns(y=pl.col("day") / 10 + pl.col("x")).drop("day")
    model = server.train_on(table, **body)
    later = server.predict(model, [{"ordered_at": "2024-10-27 12:00:00", "x": 0}])
    assert model["request"]["preprocess"] == {"trend": True}
    assert later["predictions"] == pytest.approx([30], abs=0.5)


def test_a_passing_spell_is_not_taken_for_the_future_but_the_hour_counts(server):
    table = orders(3000, 0, 120)
    truth = pl.col("x") + 3 * (pl.col("ordered_at").dt.hour() >= 17)
    spells = 2 * (pl.col("day") % 20 >= 15) + normal(3000, 1)[:, 0] / 10
    model = server.train_on(table.with_columns(y=truth + spells).drop("day"), **BOOSTING)
    later = orders(1000, 200, 28)
    predicted = server.predict(model, rows_of(later))["predictions"]
    assert model["request"]["preprocess"] == {"trend": False}
    errors = predicted - later.select(truth).to_numpy()[:, 0]
    assert errors.mean() == pytest.approx(0.5, abs=0.15)
    assert errors.std() < 0.7


def test_the_baseline_under_a_split_by_time_is_the_recent_mean(server):
    table = orders(1000, 0, 100).with_columns(y=10.0 * (pl.col("day") > 30) + pl.col("x"))
    baseline = server.train_on(table.drop("day"), **LINEAR)["metrics"]["baseline"]
    assert baseline["rmse"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("algorithm", ["anomaly_ensemble", "isolation_forest", "gaussian_anomaly"])
@pytest.mark.parametrize("written", ["dates", "Unix seconds"])
def test_an_anomaly_model_flags_as_few_rows_years_later(server, algorithm, written):
    def as_written(table):
        seconds = pl.col("ordered_at").dt.epoch("s")
        return (table if written == "dates" else table.with_columns(seconds)).drop("day")

    model = server.train_on(as_written(orders(4000, 0, 91)), algorithm=algorithm)
    for first_day in (91, 180, 700):
        later = as_written(orders(2000, first_day, 28))
        assert np.mean(server.predict(model, rows_of(later))["predictions"]) < 0.025
    noon_and_night = orders(2, 400, 1).with_columns(
        ordered_at=pl.Series([datetime(2025, 3, 5, 13), datetime(2025, 3, 5, 3)]), x=0.0
    )
    noon, night = server.predict(model, rows_of(as_written(noon_and_night)))["scores"]
    assert night > noon


@pytest.mark.parametrize("algorithm", ["logistic_regression", "random_forest"])
def test_a_recall_goal_holds_on_later_rows_although_the_rate_has_fallen(server, algorithm):
    def labelled(table):
        odds = 2 * table["x"].to_numpy() - np.where(table["day"] < 50, 0.5, 3.5)
        noise = np.random.default_rng(len(table)).logistic(size=len(table))
        return table.with_columns(y=odds > noise).drop("day")

    body = {"algorithm": algorithm, "target": "y", "threshold": {"recall": 0.8}}
    model = server.train_on(labelled(orders(8000, 0, 120)), **body, preprocess={"trend": False})
    later = labelled(orders(6000, 120, 30))
    flagged = np.array(server.predict(model, rows_of(later))["predictions"])
    assert flagged[later["y"]].mean() == pytest.approx(model["metrics"]["test"]["recall"], abs=0.1)
    assert flagged.mean() < 0.5
