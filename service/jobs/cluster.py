"""Runs what a job `distribute`s as tasks on a Ray cluster.

The job's process owns the tasks and their inputs. Ray stops the tasks when it dies, and runs again
those of a node that dies. Nodes need the same release of fitserve, and none of the job's files.
"""

import io
import os
import pickle
import pkgutil
import signal
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

import polars as pl
from numba.core.dispatcher import Dispatcher

from algorithms import memory, parallel
from service.errors import ServiceError
from service.tables.rows.shards import FileShards, Shards

# Enough tasks are in flight that a slow one idles no core, and few enough to bound their results.
_TASKS_PER_CORE = 8
_CONNECT_SECONDS = 10


class Cluster:
    """A worker process's connection to the cluster, if there is one. It joins when first needed.

    It stays joined between jobs, so that the nodes need not import and load everything again.
    """

    def __init__(self, address: str | None) -> None:
        self._address = address
        self._shards: dict[FileShards, _SentShards] = {}
        self._function: Callable[[Any], Any] | None = None
        self._sent: Any = None

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Let the enclosed job use the cluster. If the job fails, the cluster is left clean."""
        mapper = self._map if self._address else None
        try:
            with parallel.using(threads=parallel.thread_count(), cluster=mapper):
                yield
        except BaseException:
            self.leave()
            raise
        finally:
            self._shards, self._function, self._sent = {}, None, None

    def leave(self) -> None:
        """End the nodes' processes, which frees what they still hold of the last job."""
        vars(self).pop("_task", None)
        if ray := vars(self).pop("_ray", None):
            ray.shutdown()

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Run one task for each item, and yield the results in order."""
        ray = self._ray
        if function is not self._function:
            self._function, self._sent = function, ray.put(self._pack(function))
        # Inside a list, Ray hands a task the reference, so that a worker can fetch it just once.
        shared = [self._sent, memory.budget()]
        window = _TASKS_PER_CORE * max(1, int(ray.cluster_resources().get("CPU", 0)))
        running: deque[Any] = deque()
        try:
            for item in items:
                running.append(self._task.remote(shared, self._pack(item)))
                if len(running) == window:
                    yield self._result(running.popleft())
            while running:
                yield self._result(running.popleft())
        finally:
            for task in running if ray.is_initialized() else ():
                ray.cancel(task, force=True)

    @cached_property
    def _ray(self) -> Any:
        # Under `uv run`, Ray would otherwise upload the working folder to every node.
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
        try:
            import ray
        except ImportError:
            raise ServiceError(
                "FITSERVE_RAY_ADDRESS is set, but Ray is missing: install fitserve[cluster]."
            ) from None
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            # Ray itself takes many minutes to find that nothing answers.
            head = urlsplit(f"//{self._address}")
            socket.create_connection((head.hostname, head.port or 0), _CONNECT_SECONDS).close()
            ray.init(self._address, log_to_driver=False, logging_level="error")
        except Exception as error:
            ray.shutdown()
            raise ServiceError(
                f"The Ray cluster at FITSERVE_RAY_ADDRESS could not be joined: {error}"
            ) from None
        finally:
            signal.signal(signal.SIGTERM, on_termination)
        return ray

    @cached_property
    def _task(self) -> Any:
        return self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_run)

    def _result(self, task: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return pickle.loads(self._ray.get(task))
        except errors.RayTaskError as error:
            raise error.cause from None
        except errors.RayError as error:
            raise ServiceError(
                f"The cluster lost a task on every try ({type(error).__name__}): see its logs."
            ) from None

    def _pack(self, value: Any) -> bytes:
        return _pack(value, self._send)

    def _send(self, shards: FileShards) -> "_SentShards":
        """Put each shard in the cluster's object store, once for each job."""
        if shards not in self._shards:

            def content(shard: int) -> bytes:
                frame = shards.read(shard, shards.schema.names())
                return frame.write_ipc(None, compression="lz4").getvalue()

            contents = parallel.parallel_imap(content, range(len(shards.sizes)))
            directory = self._ray.put(list(map(self._ray.put, contents)))
            self._shards[shards] = _SentShards(shards.schema, shards.sizes, directory)
        return self._shards[shards]


@dataclass(frozen=True, eq=False)
class _SentShards(Shards):
    directory: Any
    """A reference to the list of references to the shards."""

    def read(self, shard: int, names: list[str]) -> pl.DataFrame:
        content = _get(_directory(self.directory)[shard])
        known = self.schema.names()
        return pl.read_ipc(content, columns=[known.index(name) for name in names])


def _pack(value: Any, send: Callable[[FileShards], Shards] | None = None) -> bytes:
    """Pickle a value. Ray's own way makes arrays read-only, for which kernels compile again."""
    from ray import cloudpickle

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Dispatcher):
                # A kernel is sent by name, since a copy would not find its compiled code.
                kernel = part.py_func
                return pkgutil.resolve_name, (f"{kernel.__module__}:{kernel.__qualname__}",)
            if send and isinstance(part, FileShards):
                return _SentShards, tuple(vars(send(part)).values())
            return super().reducer_override(part)

    Pickler(packed := io.BytesIO(), protocol=5).dump(value)
    return packed.getvalue()


def _run(shared: list[Any], item: bytes) -> bytes:
    """Run one task, on one core of some node."""
    function, budget = shared
    memory.set_budget(budget)
    work = _function(function)
    with parallel.using(threads=1), parallel.single_threaded_blas:
        return _pack(work(pickle.loads(item)))


@lru_cache(maxsize=1)
def _function(reference: Any) -> Any:
    return pickle.loads(_get(reference))


@lru_cache(maxsize=1)
def _directory(reference: Any) -> Any:
    return _get(reference)


def _get(reference: Any) -> Any:
    import ray

    return ray.get(reference)
