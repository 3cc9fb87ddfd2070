"""People who know other libraries find our classes, parameters and values."""

import subprocess
import sys

import pytest

import algorithms
from algorithms import catalogue, foreign_names
from algorithms.errors import ParameterError

CLASSES = [catalogue.lookup(*entry) for entry in catalogue.entries()]


def test_every_class_of_the_catalogue_is_at_the_top_of_the_package():
    assert {getattr(algorithms, name) for name in algorithms.__all__} == set(CLASSES)
    assert "KMeans" in dir(algorithms)
    with pytest.raises(ImportError):
        from algorithms import RandomForrest  # noqa: F401


def test_a_class_is_loaded_only_when_it_is_imported():
    program = """
import sys, algorithms
assert "numpy" not in sys.modules
from algorithms import PCA
assert "algorithms.ensembles.forest" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("name", "params", "advice"),
    [
        ("RandomForestClassifier", {"n_estimators": 5}, "use 'trees'"),
        ("GradientBoostingRegressor", {"n_estimators": 5}, "use 'iterations'"),
        ("BaggingRegressor", {"n_estimators": 5}, "use 'bags'"),
        ("GradientBoostingRegressor", {"num_leaves": 5}, "use 'leaves'"),
        ("GradientBoostingRegressor", {"reg_lambda": 5}, "use 'l2'"),
        ("SupportVectorMachine", {"C": 5}, "use 'c'"),
        ("LogisticRegression", {"C": 5}, "use 'l2', which is 1/C"),
        ("KMeans", {"n_clusters": 5}, "use 'clusters'"),
        ("PCA", {"random_state": 5}, "use 'seed'"),
        ("NaiveBayes", {"alpha": 5}, "use 'smoothing'"),
        ("HiddenMarkovModel", {"n_components": 5}, "use 'states'"),
        ("KMeans", {"clustres": 5}, "did you mean 'clusters'"),
    ],
)
def test_another_librarys_name_gets_an_error_that_gives_ours(name, params, advice):
    kind = getattr(algorithms, name)
    for attempt in kind, kind().set_params, lambda **given: kind.build(given):
        with pytest.raises(ParameterError, match=advice):
            attempt(**params)


@pytest.mark.parametrize(
    ("name", "params", "advice"),
    [
        ("GradientBoostingRegressor", {"max_depth": -1}, "use null"),
        ("SupportVectorMachine", {"kernel": "rbf"}, "use 'gaussian'"),
    ],
)
def test_another_librarys_value_gets_an_error_at_fit_that_gives_ours(name, params, advice):
    with pytest.raises(ParameterError, match=advice):
        getattr(algorithms, name)(**params).fit([[0], [1]], [0, 1])


def test_an_unknown_keyword_is_still_a_type_error():
    with pytest.raises(TypeError):
        algorithms.KMeans(n_clusters=3)


def test_a_value_is_suggested_only_where_it_would_work():
    with pytest.raises(ParameterError, match="use 'normal_equation'"):
        algorithms.LinearRegression.build({"solver": "cholesky"})
    with pytest.raises(ParameterError, match="should be 'auto'"):
        algorithms.LogisticRegression.build({"solver": "cholesky"})


def test_all_the_advice_names_things_that_exist():
    params = [kind().get_params() for kind in CLASSES]
    assert foreign_names._PARAMETERS.keys() <= set().union(*params)
    assert set(foreign_names.ALGORITHMS.values()) <= catalogue.CATALOGUE.keys()
    for name, values in foreign_names._VALUES.items():
        owners = [kind for kind, own in zip(CLASSES, params, strict=True) if name in own]
        for value in values:
            assert any("has no value" in refusal(kind, {name: value}) for kind in owners), value


def refusal(kind, params):
    try:
        kind.build(params)
    except ParameterError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("request_fields", "advice"),
    [
        ({"algorithm": "random_forest", "params": {"n_estimators": 5}}, "use 'trees'"),
        ({"algorithm": "svm", "params": {"kernel": "rbf"}}, "use 'gaussian'"),
        ({"algorithm": "svm", "search": {"params": {"C": [1, 2]}}}, "use 'c'"),
        ({"algorithm": "xgboost"}, "use 'gradient_boosting'"),
    ],
)
def test_the_api_gives_the_same_advice(server, request_fields, advice):
    dataset = server.upload({"x": [*range(40)], "y": ["a", "b"] * 20})["ref"]
    answer = server.post("/train", json={"dataset": dataset, "target": "y", **request_fields})
    assert answer.status_code == 422
    assert advice in answer.json()["detail"]
