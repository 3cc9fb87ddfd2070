"""Textbook figures and held-out quality on public data, through HTTP as a user would get them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.shared_data import public_file

UNSCALED = {"split": None, "preprocess": {"scale": "none"}}


def train(server, file, **body):
    return server.train_on(public_file(file), **body)


def theta(model):
    return [model["summary"]["intercept"], *model["summary"]["coefficients"].values()]


def test_1500_steps_of_descent_stop_short_of_the_optimum(server):
    body = {"algorithm": "linear_regression", "target": "profit", **UNSCALED}
    params = {"solver": "gradient_descent", "learning_rate": 0.01, "iterations": 1500}
    descent = train(server, "coursera_ex1data1.csv", **body, params=params)
    assert theta(descent) == pytest.approx([-3.630291, 1.166362], abs=1e-6)
    optimum = train(server, "coursera_ex1data1.csv", **body)
    assert theta(optimum) == pytest.approx([-3.895781, 1.193034], abs=1e-6)


def test_the_normal_equation_prices_a_house(server):
    model = train(server, "coursera_ex1data2.csv", algorithm="linear_regression", target="price")
    assert theta(model) == pytest.approx([89597.9095, 139.210674, -8738.0191])
    names = [column["name"] for column in model["inputs"]]
    answer = server.predict(model, [[1650, 3]], columns=names)
    assert answer["predictions"] == pytest.approx([293_081.46])


def test_unpenalised_logistic_regression_admits_a_student(server):
    body = {"algorithm": "logistic_regression", "target": "admitted", "params": {"l2": 0}}
    model = train(server, "coursera_ex2data1.csv", **body, split=None)
    assert theta(model) == pytest.approx([-25.161334, 0.206232, 0.201472], rel=1e-4)
    assert model["metrics"]["train"]["log_loss"] == pytest.approx(0.203498, abs=1e-6)
    assert model["metrics"]["train"]["accuracy"] == 0.89


def test_the_degree_six_fit(server):
    body = {"algorithm": "logistic_regression", "target": "accepted", "split": None}
    preprocess = {"polynomial": 6, "scale": "none"}
    model = train(server, "coursera_ex2data2.csv", **body, preprocess=preprocess, params={"l2": 1})
    assert len(theta(model)) == 28
    assert model["metrics"]["train"]["accuracy"] == 98 / 118
    assert model["summary"]["cost_curve"][-1] == pytest.approx(0.529003, abs=1e-6)


@pytest.mark.parametrize(
    ("file", "f1"), [("coursera_ex8data1.csv", 0.875), ("coursera_ex8data2.csv.gz", 0.615385)]
)
def test_the_exact_threshold_search_equals_or_beats_the_grid(server, file, f1):
    model = train(server, file, algorithm="gaussian_anomaly", target="is_anomaly")
    assert model["metrics"]["validation"]["f1"] >= f1


def test_the_gains_of_the_watermelon_table(server):
    body = {"algorithm": "decision_tree", "params": {"method": "id3"}, "split": None}
    gains = train(server, "watermelon_2_0.csv", **body, target="好瓜")["summary"]["gains"]
    assert list(gains.values()) == pytest.approx(
        [0.1081, 0.1427, 0.1408, 0.3806, 0.2892, 0.0060], abs=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "target", "algorithm", "peer"),
    [
        ("adult", "income", "logistic_regression", LogisticRegression(max_iter=500)),
        ("adult", "income", "random_forest", RandomForestClassifier(random_state=0)),
        ("letter", "letter", "logistic_regression", LogisticRegression(max_iter=500)),
        ("letter", "letter", "random_forest", RandomForestClassifier(random_state=0)),
        ("california_housing", "median_house_value", "linear_regression", LinearRegression()),
        (
            "california_housing",
            "median_house_value",
            "random_forest",
            RandomForestRegressor(random_state=0),
        ),
    ],
)
def test_defaults_are_within_half_a_point_of_scikit_learn(server, file, target, algorithm, peer):
    table = pd.read_csv(public_file(f"{file}.csv.gz")).drop(columns="split", errors="ignore")
    known, unseen = train_test_split(table, test_size=0.2, random_state=0)
    model = server.train(server.upload(known), algorithm=algorithm, target=target)
    cells = unseen.astype(object).where(unseen.notna(), None)
    ours = server.predict(model, cells.to_dict("records"))["predictions"]

    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include=np.number),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    theirs = make_pipeline(encoder, peer).fit(known.drop(columns=target), known[target])
    score = r2_score if model["task"] == "regression" else accuracy_score
    expected = score(unseen[target], theirs.predict(unseen.drop(columns=target)))
    assert score(unseen[target], ours) >= expected - 0.005
