"""Models with no exact explanation are explained against the typical row."""

import numpy as np
import pytest

from tests.frames import customers
from tests.servers import unique

FEATURES = ["plan", "months", "fee"]


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(customers(200))


@pytest.mark.parametrize(
    ("request_", "output"),
    [
        ({"algorithm": "mlp", "target": "spend"}, "predictions"),
        ({"algorithm": "svm", "target": "plan", "params": {"kernel": "gaussian"}}, "probabilities"),
        ({"algorithm": "averaging", "target": "churned"}, "probabilities"),
        ({"algorithm": "gaussian_anomaly", "preprocess": {"pca": 2}}, "scores"),
    ],
)
def test_base_plus_contributions_is_the_output_for_any_model(server, dataset, request_, output):
    features = [name for name in FEATURES if name != request_.get("target")]
    model = server.train(dataset, name=unique(), features=features, **request_)
    rows = [*model["example"]["rows"], dict.fromkeys(features), *customers(5, seed=1).to_dicts()]

    answer, alone = (server.predict(model, some, explain=True) for some in (rows, rows[-1:]))

    expected = np.array(answer[output])
    if expected.ndim == 2:
        expected = expected[:, 1] if expected.shape[1] == 2 else expected.max(axis=1)
    totals = np.add(answer["base"], [sum(row.values()) for row in answer["contributions"]])
    np.testing.assert_allclose(totals, expected, rtol=1e-5, atol=1e-6)
    assert answer["contributions"][0] == pytest.approx(dict.fromkeys(features, 0), abs=1e-3)
    assert alone["contributions"][0] == pytest.approx(answer["contributions"][-1], abs=1e-3)


def test_a_network_credits_each_column_with_its_true_effect_within_a_bound(server, dataset):
    model = server.train(dataset, name=unique(), algorithm="mlp", target="spend", features=FEATURES)
    typical = model["example"]["rows"][0]
    row = typical | {"months": typical["months"] + 20, "fee": typical["fee"] - 20}

    (credit,) = server.predict(model, [row], explain=True)["contributions"]
    body = {"model": model["ref"], "rows": [row] * 6000}

    assert credit == pytest.approx({"plan": 0, "months": 60, "fee": -40}, abs=8)
    assert server.post("/predict", json=body).status_code == 200
    refusal = server.checked(server.post("/predict", json=body | {"explain": True}), 413)
    assert "/predict/batch" in refusal["detail"]
