import json

import numpy as np
import pytest

from tests.servers import unique
from tests.shared_data import public_file

# The textbook's boxes and balls (Li Hang, Statistical Learning Methods, examples 10.2 and 10.3).
BOXES = {
    "initial": [0.2, 0.4, 0.4],
    "transitions": [[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]],
    "emissions": [[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]],
    "symbols": ["red", "white"],
}
DRAWN = ["red", "white", "red"]


@pytest.fixture(scope="module")
def boxes(server):
    return server.train(name=unique(), algorithm="hmm", params=BOXES)


def test_a_given_model_answers_with_the_textbook_numbers(server, boxes):
    rows = [{"observations": DRAWN, "states": states} for states in (None, [0, "0", 1])]

    answer = server.predict(boxes, rows, posteriors=True, next=True)

    assert answer["predictions"] == [[2, 2, 2]] * 2
    assert np.exp(answer["log_likelihoods"]) == pytest.approx([0.130218] * 2)
    by_hand = 0.2 * 0.5 * 0.5 * 0.5 * 0.2 * 0.4
    assert np.exp(answer["path_log_probabilities"]) == pytest.approx([0.0147, by_hand])
    last = np.array([0.04187, 0.035512, 0.052836]) / 0.130218
    assert answer["posteriors"][0][-1] == pytest.approx(last)
    assert (answer["states"], answer["next_observations"]) == ([0, 1, 2], ["red", "red"])


def test_unseen_missing_and_no_observations_have_a_finite_likelihood(server, boxes):
    answer = server.predict(boxes, [{"observations": one} for one in (["green"], [None], [])])

    assert answer["log_likelihoods"][0] < -10
    assert answer["log_likelihoods"][1:] == pytest.approx([0, 0])
    assert "'green'" in answer["warnings"][0]


def test_a_sequence_that_cannot_happen_gets_null(server):
    fixed = {"initial": [1, 0], "transitions": [[1, 0], [0, 1]], "emissions": [[1, 0], [0, 1]]}
    model = server.train(name=unique(), algorithm="hmm", params=fixed)

    answer = server.predict(model, [{"observations": [0, "0"]}, {"observations": [0, 1]}])

    assert (answer["predictions"], answer["log_likelihoods"]) == ([[0, 0], None], [0, None])
    assert "cannot produce" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"observations": "red"}, "must be an array"),
        ({"observations": ["red", {}]}, "row 0, step 1"),
        ({"observations": ["red"], "states": [7]}, "no state 7"),
        ({"observations": ["red"], "states": [0, 0]}, "one entry for each"),
        ({"balls": ["red"]}, "'observations'"),
    ],
)
def test_a_bad_row_is_named(server, boxes, row, message):
    response = server.post("/predict", json={"model": boxes["ref"], "rows": [row]})

    assert message in server.checked(response, 422)["detail"]


def test_samples_follow_the_model_and_their_seed(server, boxes):
    def draw(**body):
        return server.post(f"/models/{boxes['ref']}/sample", json=body)

    drawn = draw(n=4000, length=2, seed=1).json()

    assert np.shape(drawn["samples"]) == np.shape(drawn["states"]) == (4000, 2)
    assert np.mean([one[0] == "red" for one in drawn["samples"]]) == pytest.approx(0.54, abs=0.03)
    assert draw(n=4000, length=2, seed=1).json() == drawn
    assert draw(n=4000, length=4000).status_code == 413


def test_a_batch_job_scores_a_dataset_of_lists(server, boxes):
    records = [{"id": 1, "observations": DRAWN}, {"id": 2, "observations": ["red"]}]
    dataset = server.upload(json.dumps(records))

    job = server.job("/predict/batch", model=boxes["ref"], dataset=dataset["ref"], keep=["id"])

    assert job["error"] is None
    rows = server.get(f"/datasets/{job['result']['dataset']}/rows").json()["items"]
    assert np.exp([row["log_likelihood"] for row in rows]) == pytest.approx([0.130218, 0.54])


def test_interleaved_rows_are_put_in_order_and_states_keep_their_type(server):
    steps = [(visit, t, "abc"[t], 10 * t) for t in (2, 0, 1) for visit in range(30)]
    table = dict(
        zip(("session_id", "step", "page", "stage"), zip(*steps, strict=True), strict=True)
    )
    dataset = server.upload(table)

    model = server.train(dataset, algorithm="hmm", target="stage")

    assert model["metrics"]["test"]["accuracy"] == 1
    assert model["metrics"]["baseline"]["accuracy"] == pytest.approx(1 / 3)
    answer = server.predict(model, [{"observations": ["a", None]}], next=True)
    assert (answer["predictions"], answer["next_observations"]) == ([[0, 10]], ["c"])
    longer = server.upload("session_id,step,page,stage\n1,0,a,0\n2,0,a,0\n2,1,c,10\n")
    result = server.job("/evaluate", model=model["ref"], dataset=longer["ref"])["result"]
    assert (result["trained_rows"], result["rows"]) == (1, 2)


def test_regimes_are_found_in_one_series_of_two_measurements(server):
    rng = np.random.default_rng(0)
    busy = np.arange(600) // 40 % 2
    table = {"load": rng.normal(1 + 6 * busy), "errors": rng.normal(50 - 9 * busy)}

    model = server.train(
        server.upload(table), algorithm="hmm", columns={"observation": "load"}, features=["errors"]
    )

    assert np.array(model["summary"]["means"]) == pytest.approx(
        np.array([[1, 50], [7, 41]]), abs=0.2
    )
    metrics = model["metrics"]
    assert metrics["test"]["log_likelihood"] > metrics["baseline"]["log_likelihood"] + 1
    steps = [[1, 50], None, {"errors": 41, "load": "7"}, [1e300, 41]]
    answer = server.predict(model, [{"observations": steps}])
    assert answer["predictions"][0][::2] == [0, 1]
    assert answer["log_likelihoods"][0] < -1e100


def test_a_few_long_series_are_split_along_their_length_and_searched(server):
    rng = np.random.default_rng(1)
    level = rng.normal(np.arange(600) // 20 % 2 * 5)
    dataset = server.upload({"sequence": np.arange(600) // 300, "observation": level})

    model = server.train(
        dataset, algorithm="hmm", search={"params": {"states": [1, 2]}}, split={"folds": 3}
    )

    assert model["params"]["states"] == 2
    assert model["summary"]["rows"]["test"] == 120


def test_given_means_answer_alone_or_start_the_learning(server):
    chain = {"initial": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.1, 0.9]]}
    params = chain | {"means": [8, 1], "variances": [1, 1]}
    given = server.train(name=unique(), algorithm="hmm", params=params)
    dataset = server.upload({"observation": ([9, 10, 11] * 5 + [-1, 0, 1] * 5) * 3})

    learned = server.train(dataset, algorithm="hmm", params=params, split=None)

    answer = server.predict(given, [{"observations": [8]}])
    assert answer["log_likelihoods"] == pytest.approx([np.log(0.5 / np.sqrt(2 * np.pi))])
    assert np.ravel(learned["summary"]["means"]) == pytest.approx([10, 0], abs=1e-6)


def test_whole_minutes_between_eruptions_are_measurements(server):
    dataset = server.upload(public_file("geyser.csv"))

    model = server.train(
        dataset, algorithm="hmm", columns={"observation": "waiting"}, params={"states": 2}
    )

    # A short wait is always followed by a long one.
    assert model["summary"]["transitions"][0][1] > 0.95
    assert "taken as measurements" in model["warnings"][0]


def test_tagging_reaches_ninety_percent_on_the_test_part(server):
    model = server.train(server.upload(public_file("pos_ud_english_ewt.csv.gz")), algorithm="hmm")

    assert model["metrics"]["test"]["accuracy"] > 0.90
    answer = server.predict(model, [{"observations": ["The", "dog", "barked", "."]}])
    assert answer["predictions"] == [["DET", "NOUN", "VERB", "PUNCT"]]


@pytest.mark.parametrize(
    ("params", "message"),
    [({}, "Name the `dataset`"), (BOXES | {"initial": [0.5, 0.5, 0.5]}, "sum to 1")],
)
def test_a_model_that_is_not_fully_given_is_refused_at_once(server, params, message):
    response = server.post("/train", json={"name": unique(), "algorithm": "hmm", "params": params})

    assert message in server.checked(response, 422)["detail"]


def test_a_batch_of_steps_is_answered_row_for_row(server):
    rng = np.random.default_rng(0)
    weather = np.repeat(rng.integers(0, 2, 40), 3)
    words = np.where(rng.random(120) < 0.8, weather, 1 - weather)
    steps = {
        "session": np.arange(120) // 12,
        "step": np.arange(120) % 12,
        "observation": np.array(["Walk", "Read"])[words],
    }
    tagged = steps | {"state": np.array(["sun", "rain"])[weather]}
    model = server.train(server.upload(tagged), algorithm="hmm")
    shuffled = rng.permutation(120)
    dataset = server.upload({name: column[shuffled] for name, column in steps.items()})
    lowered = np.char.lower(steps["observation"]).reshape(10, 12).tolist()
    expected = server.predict(model, [{"observations": one} for one in lowered], posteriors=True)

    job = server.job("/predict/batch", model=model["ref"], dataset=dataset["ref"], posteriors=True)

    rows = server.get(f"/datasets/{job['result']['dataset']}/rows?limit=120").json()["items"]
    assert "warnings" not in expected
    for name, values in {
        "prediction": np.ravel(expected["predictions"]),
        "log_likelihood": np.repeat(expected["log_likelihoods"], 12),
        "posterior_sun": np.array(expected["posteriors"])[..., 1].ravel(),
    }.items():
        assert [row[name] for row in rows] == pytest.approx(values[shuffled].tolist())
