"""A large body is parsed in pieces, to the same value as when it is parsed whole."""

import json
import random

import pytest

from service.api.http import bodies
from service.errors import MalformedError

CELLS = [1, -2.5, None, 2**70, "plain", '},{"', "],[", "\\", [[1], [2]], [{"a": 1}, {"a": 2}]]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(bodies, "LARGE_BODY_BYTES", 0)
    monkeypatch.setattr(bodies, "_PIECE_BYTES", 100)


@pytest.mark.parametrize("seed", range(10))
def test_pieces_give_what_the_standard_parser_gives(seed):
    chance = random.Random(seed)
    for _ in range(40):
        cells = chance.sample(CELLS, chance.randint(1, 3))
        rows = [chance.choices(cells, k=3) for _ in range(chance.randrange(60))]
        rows = chance.choice([rows, [dict(zip("abc", row, strict=True)) for row in rows]])
        fields = [
            ("model", '"rows": [['),
            ("rows", rows),
            ("more", rows[:9]),
            ("in", {"data": rows}),
        ]
        document = dict(chance.sample(fields, chance.randint(1, 4)))
        text = json.dumps(chance.choice([document, [document]]), indent=chance.choice([None, 1]))
        assert bodies.parse_json(text.encode()) == json.loads(text)


def test_no_call_of_the_parser_takes_many_rows(monkeypatch):
    sizes, parse = [], bodies.from_json
    monkeypatch.setattr(bodies, "from_json", lambda text: sizes.append(len(text)) or parse(text))
    document = {"model": "m", "rows": [{"x": n} for n in range(1000)], "explain": True}
    assert bodies.parse_json(json.dumps(document).encode()) == document
    assert max(sizes) < 200


def test_a_repeated_field_and_a_mistake_are_treated_as_in_a_small_body():
    rows = json.dumps([[n] for n in range(200)]).encode()
    assert bodies.parse_json(b'{"rows": %s, "rows": [[0]]}' % rows) == {"rows": [[0]]}
    broken = b'{"rows": %s,}' % rows
    with pytest.raises(MalformedError, match=f"column {len(broken)}"):
        bodies.parse_json(broken)
