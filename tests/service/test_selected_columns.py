"""The model that is served has the columns of the model that was measured."""

import numpy as np
import pytest
from sklearn.metrics import r2_score


def test_the_served_model_has_the_selected_columns_and_their_accuracy(server):
    X = np.random.default_rng(0).normal(size=(4000, 20))
    y, names = X.sum(axis=1), [f"x{at}" for at in range(20)]
    table = dict(zip(names, X[:2000].T.tolist(), strict=True)) | {"y": y[:2000].tolist()}
    model = server.train_on(
        table, target="y", algorithm="linear_regression", preprocess={"select": {}}
    )
    answer = server.predict(
        model, [dict(zip(names, row, strict=True)) for row in X[2000:].tolist()]
    )

    assert len(model["inputs"]) == 10
    served = r2_score(y[2000:], answer["predictions"])
    assert served == pytest.approx(model["metrics"]["test"]["r2"], abs=0.1)
