"""The cache of loaded models: its budget, and how it follows checkpoints."""

from contextlib import closing

import pytest

from service.serving.cache import ModelCache
from service.settings import MEGABYTE
from tests.servers import eventually
from tests.service.test_feedback import store_of, tell
from tests.service.test_feedback_policy import ORIGIN, classifier, one_sided


def teach(server, name):
    position = tell(server, name, one_sided(5))["feedback"]
    eventually(lambda: server.predict(name, ORIGIN).get("feedback") == position)
    return position


@pytest.fixture
def store(server):
    with closing(store_of(server)) as opened:
        yield opened


def test_checkpoints_count_against_the_budget(server, store):
    models = [classifier(server, online=True) for _ in range(4)]
    for model in models:
        teach(server, model["name"])
    store.settings.model_cache_mb = 2.5 * models[0]["bytes"] / MEGABYTE
    with closing(ModelCache(store)) as cache:
        store.changes.refresh()
        for model in models * 2:
            assert cache.load(model["name"]).model.feedback_end == 5
            assert models[0]["bytes"] / 2 < cache.loaded_bytes() <= store.settings.model_cache()


def test_a_damaged_checkpoint_gives_way_to_its_version_until_the_next_is_learned(server, store):
    name = classifier(server, online=True)["name"]
    teach(server, name)
    store.settings.model_cache_mb = 1e-6
    with closing(ModelCache(store)) as cache:
        store.changes.refresh()
        store.blobs.path(cache.registry.resolve(name).served_file).unlink()
        served = cache.load(name)
        assert (served.resolution.feedback, served.model.feedback_end) == (None, 0)
        assert teach(server, name) == 10
        store.changes.refresh()
        assert cache.load(name).model.feedback_end == 10
    assert server.get(f"/models/{name}/learning").json()["rows"] == 10
