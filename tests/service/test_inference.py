import numpy as np
import pytest

from tests.servers import unique

# The four joint weights are 1, 0, 6 and 8.
FACTORS = [
    {"variables": ["a", "b"], "table": [[1, 0], [3, 4]]},
    {"variables": ["a"], "table": [1, 2]},
]


@pytest.fixture(scope="module")
def given(server):
    return server.train(name=unique(), algorithm="markov_network", params={"factors": FACTORS})


@pytest.fixture(scope="module")
def orders(server):
    rng = np.random.default_rng(0)
    abroad = rng.random(600) < 0.4
    return server.upload(
        {
            "order_id": range(600),
            "country": np.where(abroad, "US", "DE"),
            "currency": [
                None if row % 7 == 0 else ["EUR", "USD"][us]
                for row, us in enumerate(abroad.tolist())
            ],
            "postage": rng.normal(np.where(abroad, 30, 5)).round(2),
            "gift": rng.random(600) < 0.2,
        }
    )


def test_a_given_network_answers_as_worked_by_hand(server, given):
    rows = [{"a": None, "b": None}, {"a": None, "b": "0"}, {"a": 1, "b": 1}, {"a": 0, "b": 1}]

    answer = server.predict(given, rows)

    assert given["summary"]["log_partition"] == pytest.approx(np.log(15))
    assert answer["predictions"][:3] == [{"a": 1, "b": 1}, {"a": 1, "b": 0}, {"a": 1, "b": 1}]
    assert answer["marginals"][0]["b"] == pytest.approx([7 / 15, 8 / 15])
    assert answer["marginals"][1:3] == [{"a": pytest.approx([1 / 7, 6 / 7])}, {}]
    assert np.exp(answer["log_probabilities"][:3]) == pytest.approx([1, 7 / 15, 8 / 15])
    assert answer["log_probabilities"][3] is None
    assert "cannot happen" in answer["warnings"][0]
    assert answer["approximate"] is False


def test_a_value_out_of_range_is_refused(server, given):
    response = server.post("/predict", json={"model": given["ref"], "rows": [{"a": 2, "b": None}]})

    assert "column 'a', 2 is not a value from 0 to 1" in server.checked(response, 422)["detail"]


def test_an_answer_without_a_junction_tree_says_that_it_is_approximate(server):
    params = {"factors": FACTORS, "max_entries": 2}
    model = server.train(name=unique(), algorithm="markov_network", params=params)

    answer = server.predict(model, [{"a": None, "b": 0}])

    assert answer["approximate"] is True
    assert answer["marginals"] == [{"a": pytest.approx([1 / 7, 6 / 7])}]


def test_samples_are_rows_in_the_right_proportions(server, given):
    drawn = server.post(f"/models/{given['ref']}/sample", json={"n": 3000, "seed": 0}).json()

    shares = np.bincount([2 * row["a"] + row["b"] for row in drawn["samples"]]) / 3000
    assert shares == pytest.approx(np.array([1, 0, 6, 8]) / 15, abs=0.03)


@pytest.mark.parametrize("cliques", [None, [["country", "currency"], ["country", "postage"]]])
def test_missing_fields_are_filled_in_from_a_table_that_has_gaps_itself(server, orders, cliques):
    model = server.train(
        orders, name=unique(), algorithm="markov_network", params={"cliques": cliques}
    )
    rows = [
        {"country": "US", "currency": None, "postage": None, "gift": None},
        {"country": None, "currency": "yen", "postage": 4.99, "gift": "true"},
    ]

    answer = server.predict(model, rows)

    assert answer["predictions"] == [
        {"country": "US", "currency": "USD", "postage": pytest.approx(30, abs=2), "gift": False},
        {"country": "DE", "currency": "yen", "postage": 4.99, "gift": True},
    ]
    assert answer["values"]["currency"] == ["EUR", "USD"]
    assert answer["marginals"][0]["currency"][1] > 0.97
    assert "'yen'" in answer["warnings"][0]
    for metric in ("log_likelihood", "accuracy"):
        assert model["metrics"]["test"][metric] > model["metrics"]["baseline"][metric]


def test_a_misspelt_clique_is_refused_at_once(server, orders):
    body = {"dataset": orders["ref"], "algorithm": "markov_network"}

    response = server.post("/train", json=body | {"params": {"cliques": [["contry", "gift"]]}})

    assert "did you mean 'country'" in server.checked(response, 422)["detail"]


def test_only_a_knowledge_graph_matches_patterns(server, given):
    response = server.post(f"/models/{given['ref']}/match", json={"patterns": [["?a", "?b", "?c"]]})

    assert "stores no facts" in server.checked(response, 422)["detail"]


def test_evidence_matches_in_any_letter_case(server, orders):
    model = server.train(orders, name=unique(), algorithm="markov_network")
    blank = dict.fromkeys(["currency", "postage", "gift"])

    answer = server.predict(model, [blank | {"country": word} for word in ("US", " us ")])

    assert answer["marginals"][0] == answer["marginals"][1]
    assert "warnings" not in answer


def test_a_wide_network_takes_only_so_many_rows_in_a_request(server):
    pairs = [[one, other] for one in range(17) for other in range(one)]
    factors = [{"variables": pair, "table": [[2, 1], [1, 2]]} for pair in pairs]
    model = server.train(name=unique(), algorithm="markov_network", params={"factors": factors})
    body = {"model": model["ref"], "rows": [dict.fromkeys(range(17))] * 5000}

    assert "/predict/batch" in server.checked(server.post("/predict", json=body), 413)["detail"]
