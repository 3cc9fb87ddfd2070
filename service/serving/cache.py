"""The one cache of loaded models, which leads from a reference to a model with no query.

The registry is kept in memory, so models answer while the database is down. Versions and
checkpoints share one budget of bytes, and the one that has been unused for longest goes first.
"""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from algorithms.errors import DamagedModelError
from service import logs
from service.errors import NotFoundError, ServiceError, UnavailableError
from service.feedback.newer_values import NewerValues
from service.feedback.overlay import Overlay
from service.serving.resolution import Ref, Registry, Resolution
from service.store import checkpoints, feedback, models
from service.store.blobs import Blob, DamagedBlobError
from service.store.feedback import FeedbackLog
from service.store.references import LIVE, Reference, UnknownNameError, name_of
from service.store.store import Store
from service.tasks import model_file
from service.tasks.forecast.model import ForecastModel
from service.tasks.model import Model
from service.tasks.recommendation.model import RecommendationModel

_RETRY_SECONDS = 2


@dataclass(slots=True)
class _Entry:
    """One loaded file."""

    file: Blob
    model: Model
    overlay: Overlay | None
    last_used: int
    newer_values: NewerValues | None = None


class Shadow(NamedTuple):
    """The version that a request is to be repeated to."""

    version: Reference
    size: int
    """The bytes of the request, which stays in memory until then."""


@dataclass(frozen=True, slots=True)
class Served:
    """A resolved reference, with its model loaded."""

    resolution: Resolution
    ref: str
    """The exact version, such as `churn:3`."""
    name: str
    model: Model
    """The version's checkpoint if it is served with one, and otherwise the version. A forecaster
    behind an alias has the rows of its feedback."""
    overlay: Overlay | None
    """For a recommender behind an alias, the feedback that is laid over it."""
    reads_images: bool
    shadow: Shadow | None = None
    """Is set only in the copy that `PredictionService.route` makes for one request."""


class ModelCache:
    """Loads models when they are first asked for, and follows aliases and feedback."""

    def __init__(self, store: Store) -> None:
        self.registry = Registry({}, {}, {}, {})
        self._store = store
        self._budget = store.settings.model_cache()
        self._entries: dict[Blob, _Entry] = {}
        self._loading: dict[Blob, Future[_Entry]] = {}
        self._by_ref: dict[Ref, tuple[Served, _Entry]] = {}
        self._requested: dict[Ref, Blob] = {}
        """For each reference, the last checkpoint that was given to the preloader."""
        self._clock = count(1)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._loaders = ThreadPoolExecutor(2, thread_name_prefix="load")
        self._preloader = ThreadPoolExecutor(1, thread_name_prefix="preload")
        store.changes.subscribe(models.TOPIC, self._follow_models)
        store.changes.subscribe(checkpoints.TOPIC, self._follow_checkpoints)
        store.changes.subscribe(feedback.TOPIC, self._follow_feedback)

    def loaded(self, ref: Ref) -> Served | None:
        """Return what a reference serves, if that is in memory."""
        if known := self._by_ref.get(ref):
            known[1].last_used = next(self._clock)
            return known[0]
        return None

    async def get(self, ref: Ref) -> Served:
        """Return what a reference serves. Only its first use leaves the event loop."""
        if served := self.loaded(ref):
            return served
        # Callers wait for a load without a thread each, so a slow one holds up nothing else.
        with suppress(NotFoundError, DamagedBlobError, DamagedModelError):
            file = self.registry.resolve(ref).served_file
            await asyncio.shield(asyncio.wrap_future(self._start_loading(file, ref)))
        return await asyncio.to_thread(self.load, ref)

    def load(self, ref: Ref) -> Served:
        """Do what `get` does, on a thread that may block."""
        with suppress(NotFoundError, DamagedBlobError, DamagedModelError):
            return self._serve(ref, self.registry.resolve(ref))
        # Another process may have added, deleted or replaced it since the last poll.
        self._store.changes.try_refresh()
        try:
            resolution = self.registry.resolve(ref)
        except UnknownNameError as unknown:
            with suppress(UnavailableError):  # The database can say if it is still being trained.
                self._store.models.current_version(unknown.name)
            raise
        if resolution.checkpoint:
            try:
                return self._serve(ref, resolution)
            except (DamagedBlobError, DamagedModelError) as error:
                logs.failure("checkpoint not loaded", error, model=resolution.ref)
        try:
            return self._serve(ref, resolution.without_checkpoint())
        except DamagedModelError as error:
            raise ServiceError(f"The model {resolution.ref} cannot be used. {error}") from error

    def loaded_bytes(self) -> int:
        """Return the size of the files that are loaded."""
        return sum(file.size for file in list(self._entries))

    def has_room_for(self, ref: Ref) -> bool:
        """Say whether what a reference serves is in use already, or would evict nothing."""
        if ref in self._by_ref:
            return True
        file = self.registry.resolve(ref).served_file
        return file in self._entries or self.loaded_bytes() + file.size <= self._budget

    def close(self) -> None:
        self._closed.set()
        for pool in (self._preloader, self._loaders):
            pool.shutdown(wait=False, cancel_futures=True)

    def _serve(self, ref: Ref, resolution: Resolution) -> Served:
        entry = self._start_loading(resolution.served_file, ref).result()
        entry.last_used = next(self._clock)
        overlay = entry.overlay if resolution.has_overlay else None
        if overlay:
            with suppress(UnavailableError):  # Then each request tries again.
                overlay.follow(resolution.feedback or 0)
        model = entry.model
        if entry.newer_values and resolution.has_overlay:
            model, position = entry.newer_values.follow(resolution.feedback or 0)
            resolution = resolution._replace(feedback=position)
        reads_images = any(column.type == "image" for column in model.inputs)
        served = Served(resolution, resolution.ref, resolution.name, model, overlay, reads_images)
        with self._lock:
            # While it loaded, the alias may have moved or the entry been evicted.
            if self._is_current(ref, served, entry):
                replaced = self._by_ref.get(ref)
                self._by_ref[ref] = served, entry
                if replaced and replaced[1] is not entry:
                    self._drop_unused()
            else:
                self._by_ref.pop(ref, None)
        return served

    def _start_loading(self, file: Blob, ref: Ref) -> Future[_Entry]:
        """Start one load, however many callers want the file meanwhile."""
        with self._lock:
            if entry := self._entries.get(file):
                done: Future[_Entry] = Future()
                done.set_result(entry)
                return done
            if file not in self._loading:
                name = name_of(ref) if isinstance(ref, str) else ref.name
                self._loading[file] = self._loaders.submit(self._open, file, name)
            return self._loading[file]

    def _open(self, file: Blob, name: str) -> _Entry:
        try:
            model, overlay = model_file.load(self._store.blobs.verified(file)), None
            model.warm()
            if isinstance(model, RecommendationModel):
                overlay = Overlay(model, FeedbackLog(self._store, name))
            entry = _Entry(file, model, overlay, next(self._clock))
            if isinstance(model, ForecastModel):
                entry.newer_values = NewerValues(model, FeedbackLog(self._store, name))
            return self._add(entry)
        finally:
            with self._lock:
                del self._loading[file]

    def _add(self, entry: _Entry) -> _Entry:
        with self._lock:
            excess = self.loaded_bytes() + entry.file.size - self._budget
            if excess > 0:
                for stalest in sorted(self._entries.values(), key=lambda other: other.last_used):
                    if excess > 0:
                        excess -= self._entries.pop(stalest.file).file.size
                self._by_ref = {
                    ref: known
                    for ref, known in self._by_ref.items()
                    if known[1].file in self._entries
                }
            self._entries[entry.file] = entry
        return entry

    def _is_current(self, ref: Ref, served: Served, entry: _Entry) -> bool:
        """Say whether `served` may go on answering for `ref`. The caller holds the lock.

        A checkpoint that has been superseded answers until the next one is loaded in the
        background, so that feedback never makes a request wait.
        """
        if isinstance(ref, Reference) and (ref.name, ref.version) not in self.registry.aliased():
            return False
        try:
            latest = self.registry.resolve(ref)
        except NotFoundError:
            return False
        moved = (latest.version, latest.trial) != (
            served.resolution.version,
            served.resolution.trial,
        )
        if moved or entry.file not in self._entries:
            return False
        if entry.newer_values and (served.resolution.feedback or 0) < (latest.feedback or 0):
            return False
        if latest.checkpoint and latest.checkpoint.blob != entry.file:
            if self._requested.get(ref) != latest.checkpoint.blob:
                self._requested[ref] = latest.checkpoint.blob
                self._preloader.submit(self._preload, ref)
            return True
        return latest.served_file == entry.file

    def _follow_models(self) -> None:
        before, registry = self.registry, Registry.read(self._store)
        self._switch_to(registry)
        moved = registry.aliases.items() - before.aliases.items()
        ages = {key: age for age, key in enumerate(reversed(registry.versions))}
        for (name, alias), target in sorted(
            moved, key=lambda pair: ages[pair[0][0], pair[1].version]
        ):
            self._preloader.submit(self._preload, name if alias == LIVE else f"{name}@{alias}")
            for version in target.versions[1:]:
                self._preloader.submit(self._preload, Reference(name, version))

    def _follow_checkpoints(self) -> None:
        self._switch_to(self.registry.with_new_checkpoints(self._store))

    def _follow_feedback(self) -> None:
        registry = self.registry.with_new_feedback(self._store)
        try:
            for served, _ in list(self._by_ref.values()):
                if served.overlay:
                    served.overlay.follow(registry.log_ends.get(served.name, 0))
        finally:
            self.registry = registry
        # A forecaster reads its new rows when it is next asked for.
        with self._lock:
            for ref, (served, entry) in list(self._by_ref.items()):
                if entry.newer_values and not self._is_current(ref, served, entry):
                    del self._by_ref[ref]

    def _switch_to(self, registry: Registry) -> None:
        with self._lock:
            self.registry = registry
            self._by_ref = {
                ref: known for ref, known in self._by_ref.items() if self._is_current(ref, *known)
            }
            self._requested = {
                ref: file for ref, file in self._requested.items() if ref in self._by_ref
            }
            self._drop_unused()

    def _drop_unused(self) -> None:
        """Unload deleted versions, and checkpoints that no reference is served by any longer."""
        used = {version.file for version in self.registry.versions.values()}
        used.update(checkpoint.blob for checkpoint in self.registry.checkpoints.values())
        used.update(entry.file for _, entry in self._by_ref.values())
        self._entries = {file: entry for file, entry in self._entries.items() if file in used}

    def _preload(self, ref: Ref) -> None:
        """Load what an alias serves before anyone asks, if it is in use or evicts nothing."""
        try:
            if self.has_room_for(ref):
                self.load(ref)
        except ServiceError as error:
            logs.warning("model not loaded", model=ref, reason=error.detail)
            if not isinstance(error, UnavailableError):
                with self._lock:  # Its next request loads it, or says why it cannot be loaded.
                    self._by_ref.pop(ref, None)
            # While the storage is down, the last checkpoint goes on answering.
            elif ref in self._by_ref and not self._closed.wait(_RETRY_SECONDS):
                self._preloader.submit(self._preload, ref)
