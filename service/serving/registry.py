"""From a reference to a loaded model, with no query on the way.

The catalogue of versions and aliases is kept in memory, so models answer while the database is
down. Loaded models are kept up to a budget of bytes; the one unused for longest goes first.
"""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from algorithms.errors import DamagedModelError
from service import logs
from service.errors import NotFoundError, ServiceError
from service.store import models, references
from service.store.blobs import Blob, DamagedBlobError
from service.store.models import ModelVersion
from service.store.references import LIVE
from service.store.store import Store
from service.tasks import model_file
from service.tasks.model import Model


@dataclass(frozen=True, slots=True)
class Served:
    ref: str
    """The exact version, as `name:3`."""
    name: str
    version: int
    aliased: bool
    """Whether it was reached by an alias, and so should reflect feedback."""
    model: Model


@dataclass(slots=True)
class _Loaded:
    model: Model
    size: int
    used: int


class Registry:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._budget = store.settings.model_cache()
        self._files: dict[tuple[str, int], Blob] = {}
        self._aliases: dict[tuple[str, str], int] = {}
        self._loaded: dict[tuple[str, int], _Loaded] = {}
        self._loading: dict[tuple[str, int], Future[_Loaded]] = {}
        self._by_ref: dict[str, tuple[Served, _Loaded]] = {}
        self._clock: Iterator[int] = count(1)
        self._lock = threading.Lock()
        self._loaders = ThreadPoolExecutor(2, thread_name_prefix="load")
        self._preloader = ThreadPoolExecutor(1, thread_name_prefix="preload")
        store.changes.subscribe(models.TOPIC, self._reread)

    async def get(self, ref: str) -> Served:
        """The model that a reference picks. Only its first use leaves the event loop."""
        if known := self._by_ref.get(ref):
            known[1].used = next(self._clock)
            return known[0]
        # Callers wait for a load without a thread each, so a slow one holds up nothing else.
        with suppress(NotFoundError, DamagedBlobError):
            await asyncio.shield(asyncio.wrap_future(self._begin_loading(self._resolve(ref))))
        return await asyncio.to_thread(self.load, ref)

    def load(self, ref: str) -> Served:
        """`get`, for a thread that may block."""
        try:
            return self._serve(ref)
        except (NotFoundError, DamagedBlobError):
            # Another process may have added or deleted it since the last poll.
            self._store.changes.try_refresh()
            return self._serve(ref)

    def versions(self, name: str) -> list[int]:
        return sorted(version for other, version in self._files if other == name)

    def loaded_bytes(self) -> int:
        return sum(loaded.size for loaded in list(self._loaded.values()))

    def close(self) -> None:
        for pool in (self._preloader, self._loaders):
            pool.shutdown(wait=False, cancel_futures=True)

    def _serve(self, ref: str) -> Served:
        name, version = key = self._resolve(ref)
        loaded = self._begin_loading(key).result()
        loaded.used = next(self._clock)
        served = Served(f"{name}:{version}", name, version, ":" not in ref, loaded.model)
        with self._lock:
            # While it loaded, the alias may have moved or the model been dropped.
            if self._version(references.parse(ref)) == version and key in self._loaded:
                self._by_ref[ref] = served, loaded
        return served

    def _version(self, reference: references.Reference) -> int | None:
        return reference.version or self._aliases.get((reference.name, reference.alias or LIVE))

    def _resolve(self, ref: str) -> tuple[str, int]:
        reference = references.parse(ref)
        with self._lock:
            files, version = self._files, self._version(reference)
        if reference.version == 0 or version is None or (reference.name, version) not in files:
            raise ModelVersion.not_among(files, reference)
        return reference.name, version

    def _begin_loading(self, key: tuple[str, int]) -> Future[_Loaded]:
        """One load, however many callers want the model meanwhile."""
        with self._lock:
            if key in self._loaded:
                done: Future[_Loaded] = Future()
                done.set_result(self._loaded[key])
                return done
            if key not in self._loading:
                self._loading[key] = self._loaders.submit(self._open, key)
            return self._loading[key]

    def _open(self, key: tuple[str, int]) -> _Loaded:
        try:
            if not (blob := self._files.get(key)):
                raise ModelVersion.not_among(self._files, references.Reference(*key))
            model = model_file.load(self._store.blobs.verified(blob))
            model.warm()
            return self._keep(key, _Loaded(model, blob.size, next(self._clock)))
        except DamagedModelError as error:
            raise ServiceError(f"The model {key[0]}:{key[1]} cannot be used. {error}") from error
        finally:
            with self._lock:
                del self._loading[key]

    def _keep(self, key: tuple[str, int], loaded: _Loaded) -> _Loaded:
        with self._lock:
            excess = self.loaded_bytes() + loaded.size - self._budget
            while excess > 0 and self._loaded:
                stalest = min(self._loaded, key=lambda other: self._loaded[other].used)
                excess -= self._loaded.pop(stalest).size
                self._forget_stale_references()
            self._loaded[key] = loaded
        return loaded

    def _forget_stale_references(self) -> None:
        self._by_ref = {
            ref: (served, loaded)
            for ref, (served, loaded) in self._by_ref.items()
            if (served.name, served.version) in self._loaded
            and (not served.aliased or self._version(references.parse(ref)) == served.version)
        }

    def _reread(self) -> None:
        files, aliases = self._store.models.catalogue()
        with self._lock:
            moved = {(key[0], version) for key, version in aliases.items() - self._aliases.items()}
            self._files, self._aliases = files, aliases
            self._loaded = {key: loaded for key, loaded in self._loaded.items() if key in files}
            self._forget_stale_references()
        for key in reversed(files):
            if key in moved:
                self._preloader.submit(self._preload, key, files[key].size)

    def _preload(self, key: tuple[str, int], size: int) -> None:
        """Load what an alias points to before anyone asks, if that pushes nothing out."""
        if self.loaded_bytes() + size <= self._budget:
            try:
                self._begin_loading(key).result()
            except ServiceError as error:
                logs.warning("model not loaded", model=f"{key[0]}:{key[1]}", reason=error.detail)
