"""Tables of series as people write them: their steps, their gaps and their known columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from algorithms.base import silent
from service.errors import InvalidError
from service.tables.cells import RowCells
from service.tables.rows.table import Table
from service.tasks import registry
from service.tasks.base import TrainingContext
from service.tasks.model import finish
from service.tasks.request import TrainRequest
from service.training import loop
from tests.tables.uploads import upload


@pytest.fixture
def train(tmp_path):
    """Trains on a frame that is written as CSV, with its rows shuffled."""

    def train(cells, algorithm="seasonal_naive", task="forecast", **body):
        kept = upload(
            tmp_path, pl.DataFrame(cells).sample(fraction=1, shuffle=True, seed=0).write_csv()
        )
        table = Table(pl.read_parquet(kept.path), kept.info.columns)
        request = TrainRequest(dataset="rows", task=task, target="y", algorithm=algorithm, **body)
        planned = registry.plan(TrainingContext(request, table.columns, len(table)))
        return loop.train(planned, table, silent)

    return train


def forecasts(model, series=None, horizon=None):
    return pl.DataFrame(finish(model.forecast(model.keys(series), horizon, 0.8))["forecasts"])


def days(count, start="2024-01-01", step="D"):
    return list(pd.date_range(start, periods=count, freq=step).strftime("%Y-%m-%d"))


DATE, MOMENT = "%Y-%m-%d", "%Y-%m-%dT%H:%M:%S"


@pytest.mark.parametrize(
    ("frequency", "written", "answered", "seasons"),
    [
        ("D", "%d/%m/%Y", DATE, [7, 364]),
        ("D", "%Y%m%d", DATE, [7, 364]),
        ("B", DATE, DATE, [5, 260]),
        ("W-SUN", "%m/%d/%Y", DATE, [52]),
        ("4W-MON", DATE, DATE, [13]),
        ("MS", "%b %Y", DATE, [12]),
        ("MS", "%B %Y", DATE, [12]),
        ("MS", "%Y-%m", DATE, [12]),
        ("MS", "%Y%m", DATE, [12]),
        ("ME", DATE, DATE, [12]),
        ("QE", "%d.%m.%Y", DATE, [4]),
        ("YE", DATE, DATE, []),
        ("YS", "%Y", "%Y", []),
        ("h", "%Y-%m-%d %H:%M", MOMENT, [24, 168]),
        ("15min", f"{MOMENT}Z", f"{MOMENT}Z", [96, 672]),
        ("bh", MOMENT, MOMENT, [8, 40]),
    ],
)
def test_the_step_is_found_and_continued_as_pandas_does(
    train, frequency, written, answered, seasons
):
    times = pd.date_range(end="2020-03-06", periods=110, freq=frequency)
    past, future = times[:-14].delete([9, 30]), times[-14:]
    columns = {"date": list(past.strftime(written)), "y": np.arange(len(past)) + 0.5}
    trained = train(columns, horizon=14, columns={"time": "date"})
    assert list(map(str, forecasts(trained.model)["time"])) == list(future.strftime(answered))
    assert trained.report.summary["seasons"] == seasons


def test_unix_times_have_seasons_and_stay_numbers(train):
    seconds = 1_700_002_800 + 3600 * np.arange(100)
    trained = train({"timestamp": seconds, "y": np.arange(100) % 24}, horizon=2)
    assert forecasts(trained.model).select("time", "value").rows() == [
        (seconds[-1] + 3600, 4),
        (seconds[-1] + 7200, 5),
    ]


@pytest.mark.parametrize("written", [f"{MOMENT}%z", MOMENT])
@pytest.mark.parametrize("start", ["2024-03-20", "2024-10-16"])
def test_hours_keep_their_local_season_when_the_clocks_change(train, start, written):
    times = pd.date_range(start, periods=24 * 14, freq="h", tz="Europe/Paris")
    past, future = times[:-24], times[-24:]
    trained = train({"time": list(past.strftime(written)), "y": list(past.hour)}, "theta")
    answer = forecasts(trained.model)
    assert answer["time"].to_list() == list(future.strftime(MOMENT))
    assert answer["value"].to_list() == pytest.approx(list(future.hour), abs=0.05)


def test_readings_that_come_a_little_early_or_late_are_hourly(train):
    times = pd.date_range("2024-05-01", periods=100, freq="h")
    uneven = times + pd.to_timedelta(np.random.default_rng(0).integers(-20, 40, 100), "s")
    trained = train({"time": list(uneven.strftime(MOMENT)), "y": range(100)}, horizon=1)
    assert forecasts(trained.model)["time"].to_list() == ["2024-05-05T04:00:00"]


def test_weekly_series_keep_their_own_weekdays_and_their_own_ends(train):
    columns = {
        "shop": ["007"] * 30 + ["7"] * 12 + ["new"],
        "week": days(30, step="W-MON") + days(12, step="W-FRI") + ["2024-07-22"],
        "y": range(43),
    }
    trained = train(columns, horizon=1)
    assert forecasts(trained.model).select("series", "time", "value").rows() == [
        ("007", "2024-07-29", 29),
        ("7", "2024-03-29", 41),
        ("new", "2024-07-29", 42),
    ]


_SCATTERED = [days(400)[at] for at in np.random.default_rng(0).integers(2, 14, 30).cumsum()]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([*days(29), "2024-01-09"], "repeated in the series 'b', which has 2 rows for 2024-01-09"),
        ([*days(29), "2042-01-30"], "series 'b', nearly all rows.*at 2042-01-30"),
        (_SCATTERED, "no regular step in the series 'b'"),
        (days(30, step="MS"), "no regular step in the series 'b'"),
        ([*days(29), "2024-01-30 13:00"], "series 'b', the time 2024-01-30 13:00:00 is not on"),
    ],
)
def test_repeated_or_irregular_times_are_refused_by_the_name_of_their_series(train, times, message):
    columns = {"shop": ["a"] * 60 + ["b"] * 30, "day": days(60) + times, "y": np.arange(90) + 0.5}
    with pytest.raises(InvalidError, match=message):
        train(columns, columns={"time": "day", "series": "shop"})


def test_several_series_with_no_column_to_tell_them_apart_are_refused_with_advice(train):
    with pytest.raises(InvalidError, match='name their column in "columns"'):
        train({"day": days(30) * 2, "y": range(60)})


def test_a_table_of_sales_with_no_rows_for_zeros_forecasts_as_the_whole_table_does(train):
    rng = np.random.default_rng(1)
    units = rng.poisson(0.5, (4, 120))
    units[:, 0], units[0, -1], units[1, -9:] = 1, 1, 0
    whole = pl.DataFrame(
        {"sku": np.repeat(list("abcd"), 120), "day": days(120) * 4, "y": units.ravel()}
    )
    sold = train(whole.filter(pl.col("y") > 0), "theta")
    assert any("were taken as zero" in warning for warning in sold.report.warnings)
    assert forecasts(sold.model)["value"].to_list() == pytest.approx(
        forecasts(train(whole, "theta").model)["value"].to_list()
    )
    unknown = train(whole.filter(pl.col("y") > 0), "theta", params={"gaps": "unknown"})
    assert forecasts(unknown.model)["value"].min() > 0.9


def test_known_columns_move_the_forecast_and_may_come_as_future_rows_of_the_dataset(train):
    rng = np.random.default_rng(2)
    price, is_holiday = rng.choice([8.0, 10.0], 303), rng.random(303) < 0.1
    price[300:], is_holiday[300:] = (10, 8, 10), (False, False, True)
    units = 200 - 15 * price - 30 * is_holiday + rng.normal(0, 1, 303)
    columns = {
        "day": days(303),
        "price": price,
        "holiday": ["feast" if one else None for one in is_holiday],
        "y": [*units[:300].tolist(), None, None, None],
    }
    model = train(columns, "auto", features=["price", "holiday"], horizon=3).model
    assert forecasts(model)["value"].to_list() == pytest.approx([50, 80, 20], abs=6)
    choices = RowCells([{"day": days(301)[-1], "price": one, "holiday": None} for one in (8, 10)])
    assert model.predict(choices)["predictions"] == pytest.approx([80, 50], abs=6)


def test_the_metrics_come_from_steps_that_no_fit_has_seen(train):
    y = np.random.default_rng(3).normal(100, 5, 200)
    y[160:] += 1000  # The last fifth is held out.
    trained = train({"day": days(200), "y": y}, "auto", horizon=40)
    assert trained.report.summary["rows"] == {
        "train": 160,
        "validation": 0,
        "test": 40,
        "served": 200,
    }
    assert trained.metrics.test["mae"] == pytest.approx(1000, abs=10)
    naive = np.abs(y[160:] - np.resize(y[153:160], 40)).mean()
    assert trained.metrics.baseline["mase"] == pytest.approx(
        naive / np.abs(y[7:160] - y[:153]).mean()
    )


@pytest.mark.parametrize(
    "body",
    [{"refit": False}, {"split": None}, {"split": {"test": 0.3}}, {"search": {}, "metric": "mae"}],
)
def test_however_it_is_split_a_model_forecasts_from_the_last_row(train, body):
    trained = train({"day": days(100), "y": np.arange(100.0)}, "theta", horizon=2, **body)
    assert forecasts(trained.model)["time"].to_list() == days(102)[-2:]
    if "search" in body:
        assert trained.model.params["drift"] == 1
        assert forecasts(trained.model)["value"].to_list() == pytest.approx([100, 101])


def test_future_rows_alone_do_not_make_a_test_set(train):
    columns = {"day": days(102), "y": [*np.arange(100.0).tolist(), None, None]}
    trained = train(columns, "theta", horizon=2, split={"test": 0, "validation": 0.2}, search={})
    assert not trained.metrics.test
    assert trained.metrics.baseline["mae"] == pytest.approx(7)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"features": ["price"]}, "cannot use `features`"),
        ({"split": {"folds": 3}}, "takes only the shares"),
        ({"params": {"gaps": "none"}}, "'gaps' must be one of"),
        ({"search": {"params": {"season": [5, 7]}}}, "`season` cannot be searched"),
        ({"columns": {"time": "price"}}, "cannot give the times"),
        ({"weight": "price"}, "does not apply"),
    ],
)
def test_a_request_that_cannot_work_is_refused(train, body, message):
    with pytest.raises(InvalidError, match=message):
        train({"day": days(30), "price": np.arange(30) / 4, "y": range(30)}, **body)


@pytest.mark.parametrize(("times", "suits"), [(days(40) * 2, True), (_SCATTERED[:20] * 4, False)])
def test_a_regression_on_series_says_that_a_forecast_would_suit(train, times, suits):
    columns = {"shop": ["a"] * 40 + ["b"] * 40, "day": times, "y": np.arange(80) / 3}
    warnings = train(columns, "linear_regression", "regression").report.warnings
    assert any('{"time": "day", "series": "shop"}' in warning for warning in warnings) == suits
