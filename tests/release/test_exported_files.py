"""Every kind of model survives export and import, and a damaged file is refused, never a crash."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from service.errors import InvalidError
from service.exchange import exported_file
from service.exchange.contents import held_rows, parts
from service.store.cards import ModelCard
from service.tables.cells import RowCells
from service.tasks import model_file
from service.tasks.fingerprints import Fingerprints

NONSENSE = [None, -1, 0, 3, "x", [], [[]], {}, {"array": "absent"}, {"tag": "os.system"}]


@pytest.fixture(scope="module")
def exports(release, tmp_path_factory):
    """For each of the release's versions, the model and its exported file."""
    folder, found = tmp_path_factory.mktemp("exports"), []
    with closing(sqlite3.connect(release / "home/fitserve.db")) as database:
        stored = database.execute("SELECT blob, card FROM models").fetchall()
    for blob, card in stored:
        version = SimpleNamespace(
            target=None,
            feedback_policy="keep",
            card=ModelCard.read(json.loads(card)),
        )
        model, path = model_file.load(release / "home/blobs" / blob), folder / str(len(found))
        exported_file.write(model, version, path)
        found.append((model, path))
    return found


def test_every_model_answers_the_same_and_has_no_fingerprints(exports):
    for model, path in exports:
        imported, _ = exported_file.read(path)
        asked = [model.example()]
        if model.task != "policy":  # A policy explores at random.
            np.testing.assert_equal(*(one.predict(RowCells(asked)) for one in (model, imported)))
        assert not any(isinstance(part, Fingerprints) for part in parts(imported))


def test_the_models_that_hold_rows_are_found_inside_others_too(exports):
    holders = {model.task for model, _ in exports if held_rows(model)}
    assert {"classification", "recommendation", "link_prediction"} <= holders
    assert holders.isdisjoint({"regression", "clustering", "projection"})


def test_a_file_that_was_cut_or_changed_on_the_way_is_refused(exports, tmp_path):
    rng = random.Random(0)
    for number in range(300):
        content = bytearray(rng.choice(exports)[1].read_bytes())
        header = 8 + int.from_bytes(content[:8], "little")
        if number % 3:
            content[rng.randrange(header, len(content))] ^= 1 << rng.randrange(8)
        else:
            del content[rng.randrange(len(content)) :]
        (path := tmp_path / str(number)).write_bytes(content)
        with pytest.raises(InvalidError, match="damaged"):
            exported_file.read(path)


def places(node):
    """Yield each container in a JSON tree with each of its keys."""
    for key in node if isinstance(node, dict) else range(min(len(node), 8)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutated(arrays, rng):
    """Change one value of the tree, or the length or one entry of an array."""
    arrays, tree = dict(arrays), json.loads(arrays["tree"].tobytes())
    names = [name for name, array in arrays.items() if name.isdigit() and array.ndim and array.size]
    if not names or rng.random() < 0.5:
        node, key = rng.choice(list(places(tree)))
        node[key] = rng.choice(NONSENSE)
        return arrays | {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)}
    array = arrays[name := rng.choice(names)].copy()
    if rng.random() < 0.5:
        array = np.delete(array, -1, rng.randrange(array.ndim))
    else:
        array.flat[rng.randrange(array.size)] = np.array(rng.choice([-7, 2**30])).astype(
            array.dtype
        )
    return arrays | {name: np.ascontiguousarray(array)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_file_with_wrong_contents_and_a_right_digest_is_refused_or_answers(
    exports, tmp_path, count
):
    rng, outcomes = random.Random(count), Counter()
    for number in range(count):
        model, source = rng.choice(exports)
        arrays = mutated(model_file.read_arrays(source)[1], rng)
        exported_file.write_arrays(arrays, model.task, path := tmp_path / str(number))
        try:
            imported, _ = exported_file.read(path)
        except InvalidError:
            outcomes["refused"] += 1
        else:
            assert len(imported.predict(RowCells([imported.example()] * 3))["predictions"])
            outcomes["answered"] += 1
        path.unlink()
    assert min(outcomes["refused"], outcomes["answered"]) > count / 10
