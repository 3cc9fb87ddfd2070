"""Linear models and support vector machines beside scikit-learn's, on public tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import SVC

from algorithms.linear.logistic import LogisticRegression
from algorithms.linear.regression import LinearRegression
from algorithms.svm.classifier import SupportVectorMachine
from tests.shared_data import public_file

pytestmark = pytest.mark.slow

TARGETS = {
    "adult": "income",
    "letter": "letter",
    "sms_spam": "label",
    "california_housing": "median_house_value",
    "diamonds": "price",
}


def scores(name, *models):
    """Each model's score on up to 10,000 rows, after training on up to 8,000 others."""
    table = pd.read_csv(public_file(f"{name}.csv.gz")).sample(frac=1, random_state=0)[:18_000]
    y, cut = table.pop(TARGETS[name]).to_numpy(), min(8000, len(table) // 2)
    if name == "sms_spam":
        X = TfidfVectorizer().fit(table.text[:cut]).transform(table.text)
    else:
        numbers = table.select_dtypes("number")
        table[numbers.columns] = ((numbers - numbers[:cut].mean()) / numbers[:cut].std()).fillna(0)
        X = pd.get_dummies(table.drop(columns="split", errors="ignore")).to_numpy(np.float64)
    return [model.fit(X[:cut], y[:cut]).score(X[cut:], y[cut:]) for model in models]


@pytest.mark.parametrize("name", ["california_housing", "diamonds"])
def test_linear_regression_is_within_half_a_point(name):
    ours, theirs = scores(name, LinearRegression(), linear_model.LinearRegression())
    assert ours > theirs - 0.005


@pytest.mark.parametrize("name", ["adult", "letter", "sms_spam"])
def test_logistic_regression_is_within_half_a_point(name):
    ours, theirs = scores(
        name, LogisticRegression(), linear_model.LogisticRegression(max_iter=1000)
    )
    assert ours > theirs - 0.005


@pytest.mark.parametrize("name", ["adult", "letter", "sms_spam"])
@pytest.mark.parametrize(("kernel", "theirs"), [("gaussian", "rbf"), ("linear", "linear")])
def test_the_svm_is_within_half_a_point(name, kernel, theirs):
    ours, theirs = scores(name, SupportVectorMachine(kernel=kernel), SVC(kernel=theirs))
    assert ours > theirs - 0.005
