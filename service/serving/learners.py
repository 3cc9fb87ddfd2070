"""Keeps online learners up to date: asks for a job when one lags, and serves its checkpoint."""

from algorithms.errors import DamagedModelError
from service import logs
from service.serving.resolution import Registry
from service.store import checkpoints, feedback, models
from service.store.blobs import DamagedBlobError
from service.store.checkpoints import Checkpoint
from service.store.checkpoints import VersionKey as Key
from service.store.jobs import Submission
from service.store.store import Store
from service.tasks import model_file
from service.tasks.model import Model


class Learners:
    """It acts on any change, so a rollback or a restart catches up just as new feedback does."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.latest: dict[Key, Model] = {}
        """The checkpoint of each aliased version that has one."""
        self._starts: dict[Key, int | None] = {}
        for topic in (feedback.TOPIC, models.TOPIC, checkpoints.TOPIC):
            store.changes.subscribe(topic, self._catch_up)

    def _catch_up(self) -> None:
        registry = Registry.read(self._store)
        ends = registry.log_ends
        keys = [(name, version) for (name, _), version in registry.aliases.items() if name in ends]
        found = {key: registry.checkpoints.get(key) for key in keys}
        loaded = {key: self._load(key, point) for key, point in found.items() if point}
        self.latest = {key: model for key, model in loaded.items() if model}
        self._starts = {key: self._start(key) for key in found}
        for name in {
            key[0]
            for key, point in found.items()
            if (start := self._starts[key]) is not None
            and ends[key[0]] > (point.position if point else start)
        }:
            self._store.jobs.submit(
                Submission("learn", {"name": name}, name, series=f"learn:{name}")
            )

    def _start(self, key: Key) -> int | None:
        """Where in the log a version's own learning starts; None if it does not learn online."""
        if key in self._starts:
            return self._starts[key]
        version = self._store.models.find("{}:{}".format(*key))
        return version.card.feedback if version and version.card.learns_online else None

    def _load(self, key: Key, checkpoint: Checkpoint) -> Model | None:
        current = self.latest.get(key)
        if current and current.feedback_end == checkpoint.position:
            return current
        try:
            model = model_file.load(self._store.blobs.verified(checkpoint.blob))
        except (DamagedBlobError, DamagedModelError) as error:
            logs.failure("checkpoint not loaded", error, model=key[0])
            return current
        model.warm()
        return model
