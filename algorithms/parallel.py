"""One thread pool for every kernel, and one `map` that a cluster can take over.

Work is cut into pieces whose size does not depend on the number of threads, and results are
merged in order, so a seed gives the same model on any number of cores.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401 - SciPy's own BLAS must be loaded before it can be pinned.
from threadpoolctl import ThreadpoolController

from algorithms.resources import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

CORES = available_cores()

# `parallel_imap` works in batches. Larger ones leave threads idle less, but hold more results.
_BATCH_ITEMS_PER_THREAD = 8

_pool = ThreadPoolExecutor(max(CORES, 4), thread_name_prefix="kernel")
_threads: ContextVar[int] = ContextVar("threads", default=CORES)
_cluster: ContextVar[Mapper | None] = ContextVar("cluster", default=None)


def thread_count() -> int:
    """Return how many threads `parallel_map` would use in this context."""
    return _threads.get()


@contextmanager
def using(*, threads: int, cluster: Mapper | None = None) -> Iterator[None]:
    """Run the enclosed work on this many threads, and `distribute` it with `cluster`."""
    tokens = _threads.set(threads), _cluster.set(cluster)
    try:
        yield
    finally:
        _threads.reset(tokens[0])
        _cluster.reset(tokens[1])


def limit_threads(count: float) -> None:
    """Use at most `count` threads until the enclosing `using` ends."""
    _threads.set(int(max(1, min(count, _threads.get()))))


def chunks(total: int, size: int) -> list[slice]:
    """Cut `range(total)` into slices of `size`."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map `function` over `items` on the pool and the calling thread. A nested call is serial."""
    work = list(items)
    helpers = min(_threads.get(), len(work)) - 1
    if helpers < 1:
        return [function(item) for item in work]
    results: list[Any] = [None] * len(work)
    indices, failed = itertools.count(), threading.Event()

    def drain() -> None:
        with using(threads=1):
            try:
                while (index := next(indices)) < len(work) and not failed.is_set():
                    results[index] = function(work[index])
            except BaseException:
                failed.set()
                raise

    with single_threaded_blas:
        futures = [_pool.submit(drain) for _ in range(helpers)]
        try:
            drain()
        finally:
            errors = [future.exception() for future in futures if not future.cancel()]
    if error := next(filter(None, errors), None):
        raise error
    return results


def parallel_imap(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield the results of `parallel_map` in order, holding only a few at a time."""
    for batch in chunks(len(items), _BATCH_ITEMS_PER_THREAD * _threads.get()):
        yield from parallel_map(function, items[batch])


def distribute(function: Callable[[Item], Result], shards: Sequence[Item]) -> list[Result]:
    """Map `function` over `shards` on the cluster if there is one, and otherwise on threads.

    A cluster runs a copy of `function`, so it must have no side effects and return all that it
    makes.
    """
    return list(_mapper(shards, parallel_map)(function, shards))


def distribute_lazily(
    function: Callable[[Item], Result], shards: Sequence[Item]
) -> Iterator[Result]:
    """Yield the results of `distribute` in order, holding only a few at a time."""
    return iter(_mapper(shards, parallel_imap)(function, shards))


def _mapper(shards: Sequence[Any], local: Mapper) -> Mapper:
    # A single shard runs in this process, so that the work inside it can still use the cluster.
    return (len(shards) > 1 and _cluster.get()) or local


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """Limits BLAS to one thread while any fit runs, since its results depend on the count."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _blas().limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()
