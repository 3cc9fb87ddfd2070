"""The quick readers of `/predict` give what the general one gives, whatever the body."""

import json
import random
from contextlib import closing

import pytest

from service.api import usual_requests
from service.serving.cache import ModelCache
from tests.servers import eventually, unique
from tests.service.test_feedback import store_of

COLUMNS = ["x", "count", "kind", "flag", "größe"]
ODD_CELLS = [None, float("nan"), float("inf"), 2**70, 10**400, -0.0, True, [1], {"x": 1}]
ODD_CELLS += ["", "7", " a", "new", "],[", '},{"']


def usual_row(chance):
    cells = chance.gauss(), chance.randrange(9), chance.choice("abc"), chance.random() < 0.5
    return dict(zip(COLUMNS, (*cells, round(chance.random(), 2)), strict=True))


@pytest.fixture(scope="module")
def name(server):
    chance = random.Random(0)
    rows = [usual_row(chance) for _ in range(200)]
    table = {column: [row[column] for row in rows] for column in COLUMNS}
    table["y"] = [row["x"] + row["count"] + chance.gauss() for row in rows]
    name = unique()
    server.train(server.upload(table), name=name, algorithm="linear_regression", target="y")
    server.predict(name, rows[:1])
    return name


def random_body(chance, name):
    """Return a body of a few pieces, with about one oddity, in two spellings of one meaning."""
    names = chance.sample([*COLUMNS, "extra"], 6)
    names = [one for one in names if one != "extra" or chance.random() < 0.5]
    rows = [usual_row(chance) | {"extra": "text"} for _ in range(chance.randint(1300, 2200))]
    rows = [{one: row[one] for one in names} for row in rows]
    row = chance.choice([rows[0], chance.choice(rows), rows[-1]])
    match chance.randrange(10):
        case 0 | 1 | 2 | 3:
            row[chance.choice(names)] = chance.choice(ODD_CELLS)
        case 4:
            del row[chance.choice(names)]
        case 5:
            row[chance.choice(["more", "x"])] = row.pop("x") if chance.random() < 0.5 else 1
    body = {"model": name, "rows": rows}
    if chance.random() < 0.5:
        body |= {"columns": names, "rows": [list(row.values()) for row in rows]}
    if chance.random() < 0.1:
        body["rows"][chance.choice([0, -1])] = chance.choice([[1] * len(names), rows[1], 5])
    more = [{"ids": list(range(len(rows)))}, {"ids": [1]}, {"interval": 0.5}, {"interval": 2}]
    more += [{"explain": True}, {"top": 1}, {"other": rows[:3]}, {"model": "absent"}]
    body |= chance.choice(more) if chance.random() < 0.3 else {}
    fields = chance.sample(list(body.items()), len(body))
    text = json.dumps(dict(fields), indent=chance.choice([None, 1]), ensure_ascii=len(rows) % 2)
    if chance.random() < 0.05:
        text = text[:-1] + ', "\\u0072ows": ' + json.dumps(body["rows"][2:4]) + "}"
    # Only the general reader knows `seed`, which changes nothing for this model.
    return text, text[:-1] + ', "seed": null}'


@pytest.mark.parametrize("seed", range(2))
def test_any_long_body_gets_the_answer_or_the_error_of_the_general_reader(server, name, seed):
    chance, statuses = random.Random(seed), set()
    for _ in range(40):
        quick, general = (
            server.post("/predict", content=text, headers={"x-request-id": "same"})
            for text in random_body(chance, name)
        )
        assert (quick.status_code, quick.json()) == (general.status_code, general.json())
        statuses.add(quick.status_code)
    assert {200, 422} <= statuses


@pytest.mark.parametrize("as_arrays", [False, True])
def test_plain_rows_are_packed_in_order_and_still_logged(server, name, as_arrays):
    chance, prefix = random.Random(0), unique()
    rows = [usual_row(chance) for _ in range(3000)]
    body = {"model": name, "rows": rows, "ids": [f"{prefix}-{at}" for at in range(3000)]}
    if as_arrays:
        body |= {"columns": COLUMNS, "rows": [list(row.values()) for row in rows]}
    with closing(store_of(server)) as store, closing(ModelCache(store)) as cache:
        store.changes.refresh()
        cache.load(name)
        *_, matrix = usual_requests.read_packed(json.dumps(body).encode(), cache)
    assert matrix[:, 0].tolist() == [row["x"] for row in rows]
    server.checked(server.post("/predict", json=body), 200)
    last = {"params": {"id": body["ids"][-1]}}
    [logged] = eventually(lambda: server.get(f"/models/{name}/predictions", **last).json()["items"])
    assert logged["inputs"] == rows[-1]
