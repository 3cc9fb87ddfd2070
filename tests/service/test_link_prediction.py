import pytest

from tests.shared_data import public_file

# Each part fits the three cars of its family, but the catalogue forgot that part 0 fits car 102.
FITS = [(part, "fits", 100 + car) for part in range(24) for car in range(9) if part % 3 == car // 3]
FACTS = [*(fact for fact in FITS if fact != (0, "fits", 102)), (100, "replaces", 103)]


def as_csv(facts):
    return "subject,predicate,object\n" + "".join(f"{h},{r},{t}\n" for h, r, t in facts)


@pytest.fixture(scope="module")
def parts(server):
    dataset = server.upload(as_csv([*FACTS, FACTS[0], (5, "fits", "")]))
    return server.train(
        dataset, params={"factors": 8, "iterations": 30}, algorithm="knowledge_graph"
    )


def match(server, model, *patterns, **body):
    return server.post(f"/models/{model['ref']}/match", json={"patterns": patterns, **body})


def test_the_missing_fact_ranks_right_after_the_known_ones(server, parts):
    rows = [
        {"subject": "0", "predicate": "fits", "object": None},
        {"subject": None, "predicate": "fits", "object": 102},
        {"subject": 0, "predicate": "fits", "object": 102},
    ]

    tails, heads, score = server.predict(parts, rows, n=1000)["predictions"]

    assert {one["entity"]: one["known"] for one in tails[:3]} == {100: True, 101: True, 102: False}
    assert next(one["entity"] for one in heads if not one["known"]) == 0
    assert len(tails) == 33
    assert score == pytest.approx(
        next(one["score"] for one in tails if one["entity"] == 102), abs=1e-4
    )
    assert "left out: 1." in parts["warnings"][0]


def test_an_unknown_entity_gets_an_empty_answer_and_a_warning(server, parts):
    rows = [{"head": "nobody", "relation": "fits", "tail": tail} for tail in (None, 100)]

    answer = server.predict(parts, rows)

    assert answer["predictions"] == [[], None]
    assert "'nobody'" in answer["warnings"][0]


@pytest.mark.parametrize("cells", [[None, "fits", None], [0, None, 100], [[0], "fits", None]])
def test_a_row_that_asks_nothing_answerable_is_refused(server, parts, cells):
    body = {"model": parts["ref"], "columns": ["subject", "predicate", "object"], "rows": [cells]}

    assert "ow 0" in server.checked(server.post("/predict", json=body), 422)["detail"]


def test_similar_entities_are_of_the_same_family(server, parts):
    answer = server.post("/similar", json={"model": parts["ref"], "item": "1", "n": 7}).json()

    assert sorted(one["item"] for one in answer["recommendations"]) == list(range(4, 24, 3))
    assert server.post("/similar", json={"model": parts["ref"], "item": 999}).status_code == 404


def test_patterns_share_variables(server, parts):
    patterns = ["?new", "replaces", "?old"], ["?part", "?how", "?old"], ["?part", "fits", "104"]

    answer = match(server, parts, *patterns).json()

    expected = [{"new": 100, "old": 103, "part": part, "how": "fits"} for part in range(1, 24, 3)]
    assert sorted(answer["matches"], key=lambda one: one["part"]) == expected
    few = match(server, parts, *patterns, limit=2).json()
    assert (few["matches"], few["total"]) == (answer["matches"][:2], 8)
    assert match(server, parts, [0, "fits", 100]).json()["matches"] == [{}]
    assert match(server, parts, [0, "fits", 102]).json()["matches"] == []
    assert "'?x'" in match(server, parts, ["??x", "fits", "?car"]).json()["warnings"][0]


def test_a_pattern_that_is_too_much_work_is_refused(server, parts):
    unlinked = [[f"?part{at}", "fits", f"?car{at}"] for at in range(6)]

    assert "steps" in server.checked(match(server, parts, *unlinked), 422)["detail"]


def test_evaluation_leaves_out_the_facts_that_were_trained_on(server, parts):
    dataset = server.upload(as_csv([*FITS, (77, "fits", 100)]))

    result = server.job("/evaluate", model=parts["ref"], dataset=dataset["ref"])["result"]

    assert (result["rows"], result["metrics"]["mrr"]) == (2, 0.5)


def test_a_knowledge_graph_has_no_samples(server, parts):
    assert server.post(f"/models/{parts['ref']}/sample", json={}).status_code == 422


@pytest.mark.slow
def test_defaults_reach_ninety_percent_on_umls(server):
    metrics = server.train(server.upload(public_file("kg_umls.csv.gz")))["metrics"]

    assert metrics["test"]["mrr"] > 0.90 > metrics["baseline"]["mrr"]
