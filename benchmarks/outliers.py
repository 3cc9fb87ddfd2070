"""Public tables with anomalies, whose label is the column `y`."""

import numpy as np
import polars as pl

from benchmarks import tables

TUNING = [
    *("anomaly_thyroid", "anomaly_annthyroid", "anomaly_mammography", "anomaly_shuttle"),
    *("anomalies/breastw", "anomalies/cardiotocography", "anomalies/glass", "anomalies/landsat"),
    *("anomalies/magic_gamma", "anomalies/pima", "anomalies/spambase", "anomalies/stamps"),
    *("anomalies/wdbc", "anomalies/yeast"),
]
# As in ODDS and ADBench, one class of a table is thinned out to serve as its anomalies. Each table
# has the test for that class, and the columns that would give it away.
HELD_OUT = {
    "diamonds": (pl.col("cut") == "Fair", []),
    "california_housing": (pl.col("median_house_value") > 500_000, ["median_house_value"]),
    "concrete": (pl.col("strength") > 60, ["strength"]),
    "penguins": (pl.col("species") == "Chinstrap", ["year"]),
    "titanic": (pl.col("Survived") == 1, ["Survived", "PassengerId"]),
    "mnist_5k": (pl.col("label") == 6, ["label"]),
    "tables/caravan": (pl.col("Purchase") == "Yes", []),
    "tables/attrition": (pl.col("Attrition") == "Yes", []),
    "tables/saratoga_houses": (pl.col("newConstruction") == "Yes", []),
    "tables/flight_delays": (pl.col("arr_delay") > 120, ["arr_delay"]),
}
_MAX_NORMAL_ROWS, _MIN_ANOMALIES, _SHARE = 5000, 30, 0.05
_PIXELS = 100
_TRAINING_SHARE = 0.6


def train_test_split(run, name):
    table = tables.read(run, name)
    table = _thinned(table, name) if name in HELD_OUT else table.rename({"is_anomaly": "y"})
    cut = int(_TRAINING_SHARE * len(table))
    return tables.Parts(table[:cut], table[cut:])


def _thinned(table, name):
    """Keep a table's numbers, and one row of the anomalous class for every twenty others."""
    is_anomaly, revealing = HELD_OUT[name]
    if name == "mnist_5k":  # ODDS takes its zeros and sixes, and 100 random pixels.
        pixels = np.random.default_rng(0).choice(
            table.drop("label").columns, _PIXELS, replace=False
        )
        table = table.filter(pl.col("label").is_in([0, 6])).select("label", *pixels)
    numbers = table.drop(revealing).select(pl.selectors.numeric()).cast(pl.Float64)
    numbers = numbers.rename({"y": "y_mm"}, strict=False)
    table = numbers.with_columns(y=table.select(is_anomaly).to_series().cast(int)).drop_nulls()
    normal = table.filter(y=0)[:_MAX_NORMAL_ROWS]
    anomalies = table.filter(y=1)[: max(int(_SHARE * len(normal)), _MIN_ANOMALIES)]
    return pl.concat([normal, anomalies]).sample(fraction=1, shuffle=True, seed=0)
