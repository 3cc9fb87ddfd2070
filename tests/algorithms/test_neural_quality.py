"""Default networks on public data, beside another library's."""

import numpy as np
import pandas as pd
import pytest
from sklearn import neural_network

from algorithms.neural.cnn import ConvolutionalNetwork
from algorithms.neural.mlp import MLPClassifier, MLPRegressor
from algorithms.parallel import single_threaded_blas
from tests.shared_data import public_file

pytestmark = pytest.mark.slow


def standardised(name, target):
    frame = pd.read_csv(public_file(name)).drop(columns="split", errors="ignore")
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    frame = frame.sample(20_000, random_state=0)
    y = frame.pop(target).to_numpy()
    return pd.get_dummies(frame).to_numpy(np.float32), y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "target", "ours", "theirs"),
    [
        ("letter", "letter", MLPClassifier(), neural_network.MLPClassifier()),
        # On this table, scikit-learn does better when it stops early.
        ("adult", "income", MLPClassifier(), neural_network.MLPClassifier(early_stopping=True)),
        ("california_housing", "median_house_value", MLPRegressor(), neural_network.MLPRegressor()),
    ],
    ids=["letter", "adult", "california_housing"],
)
def test_the_mlp_matches_scikit_learns(name, target, ours, theirs):
    X, y = standardised(f"{name}.csv.gz", target)
    with single_threaded_blas:
        found, expected = (
            model.fit(X[:16_000], y[:16_000]).score(X[16_000:], y[16_000:])
            for model in (ours, theirs.set_params(random_state=0))
        )
    # About one standard error of a score on 4,000 rows.
    assert found > expected - 0.005


def test_the_cnn_learns_digits_from_two_hundred_images():
    frame = pd.read_csv(public_file("mnist_5k.csv.gz")).sample(frac=1, random_state=0)
    y, X = frame.pop("label").to_numpy(), frame.to_numpy(np.float32)
    assert ConvolutionalNetwork().fit(X[:200], y[:200]).score(X[4000:], y[4000:]) > 0.9


def test_alexnet_learns_a_few_full_size_images_by_heart():
    coarse = np.random.default_rng(0).random((4, 8, 8, 3))
    X = coarse.repeat(29, axis=1).repeat(29, axis=2)[:, :227, :227].reshape(4, -1)
    model = ConvolutionalNetwork(layers="alexnet", shape=(227, 227, 3), iterations=15)
    probabilities = model.fit(X, np.arange(4)).predict_proba(X)
    assert np.diag(probabilities).min() > 0.5
