"""Public tables, split into training rows and test rows that no served model sees."""

from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data

CLASSES = {
    "adult": "income",
    "letter": "letter",
    "titanic": "Survived",
    "mushroom": "type",
    "breast_cancer_wdbc": "diagnosis",
    "penguins": "species",
    "sms_spam": "label",
    "mnist_5k": "label",
    "tables/telco_churn": "churn",
    "tables/attrition": "Attrition",
    "tables/taxi_tips": "tip",
    "tables/caravan": "Purchase",
    "tables/orange_juice": "Purchase",
    "tables/bird_strikes": "effect",
    "tables/aggression": "resp",
}
NUMBERS = {"california_housing": "median_house_value", "diamonds": "price", "concrete": "strength"}
MORE_NUMBERS = {
    "tables/salaries": "Salary",
    "tables/saratoga_houses": "price",
    "tables/chemistry_scores": "score",
    "tables/incomes": "realrinc",
    "tables/flight_delays": "arr_delay",
}
ANOMALIES = [f"anomaly_{name}" for name in ("thyroid", "annthyroid", "mammography", "shuttle")]
TARGETS = CLASSES | NUMBERS | MORE_NUMBERS | dict.fromkeys(ANOMALIES, "is_anomaly")
FOLDS = 4
SMALL = {"titanic", "breast_cancer_wdbc", "penguins", "concrete"}
"""Tables so small that one test row moves a score by about half a point."""


class Parts(NamedTuple):
    train: pl.DataFrame
    test: pl.DataFrame


def read(run, name):
    table = pl.read_csv(data.public(name), infer_schema_length=None)
    return table.sample(min(len(table), 1000 if run.smoke else len(table)), shuffle=True, seed=0)


def train_test_split(run, name, fold=0):
    """Split a table as it says, or hold out a random quarter. The target is renamed `y`."""
    table = read(run, name).drop("PassengerId", strict=False)
    table = table.rename({"y": "y_mm"}, strict=False).rename({TARGETS.get(name, "rating"): "y"})
    if "split" in table.columns:
        tested, table = table["split"] == "test", table.drop("split")
    else:
        tested = pl.Series(np.arange(len(table)) % FOLDS == fold)
    return Parts(table.filter(~tested), table.filter(tested))


def classes_of(parts):
    return np.unique(pl.concat(parts)["y"].to_list())


def encoded(name, parts):
    """For peers: numbers imputed and standardised, categories one-hot, classes as codes.

    A lone text column is left for the peer's own vectoriser.
    """
    y, truth = (np.array(part["y"].to_list()) for part in parts)
    if name in CLASSES:
        y, truth = (np.searchsorted(classes_of(parts), labels) for labels in (y, truth))
    if "text" in parts.train.columns:
        X, test = (np.array(part["text"].to_list()) for part in parts)
        return data.Problem(X, y, test, truth)
    train, test = (part.drop("y").to_pandas() for part in parts)
    numeric = list(train.select_dtypes("number"))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numeric),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    X, test = map(np.ascontiguousarray, (encoder.fit_transform(train), encoder.transform(test)))
    return data.Problem(X, y, test, truth)
