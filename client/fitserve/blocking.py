"""The ordinary client. It runs the calls of `AsyncClient` on a connection that blocks."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar, cast

from fitserve.async_client import AsyncClient
from fitserve.connection import BlockingConnection

P = ParamSpec("P")
T = TypeVar("T")


def _finish(call: Awaitable[T]) -> T:
    """Run a coroutine that never suspends. Its first step is also its last."""
    try:
        next(call.__await__())
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("A call of the client may wait only through its connection.")


def _blocking(
    call: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> "Callable[Concatenate[Client, P], T]":
    @wraps(call)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(call(self._calls, *args, **kwargs))

    return method


def _iterating(
    call: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> "Callable[Concatenate[Client, P], Iterator[T]]":
    @wraps(call)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = call(self._calls, *args, **kwargs)
        while True:
            try:
                yield _finish(anext(items))
            except StopAsyncIteration:
                return

    return method


class _BlockingCalls(AsyncClient):
    _connection_class = BlockingConnection
    _wrapper_frames = 2


class Client:
    """A client of a running service. It has the arguments and the calls of `AsyncClient`."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 600,
        retries: int = 5,
    ) -> None:
        self._calls = _BlockingCalls(url, api_key, timeout=timeout, retries=retries)
        self.url = self._calls.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    request = _blocking(AsyncClient.request)
    upload = _blocking(AsyncClient.upload)
    import_dataset = _blocking(AsyncClient.import_dataset)
    sources = _iterating(AsyncClient.sources)
    load_samples = _blocking(AsyncClient.load_samples)
    dataset = _blocking(AsyncClient.dataset)
    datasets = _iterating(AsyncClient.datasets)
    rows = _iterating(AsyncClient.rows)
    download = _blocking(AsyncClient.download)
    delete_dataset = _blocking(AsyncClient.delete_dataset)
    train = _blocking(AsyncClient.train)
    retrain = _blocking(AsyncClient.retrain)
    evaluate = _blocking(AsyncClient.evaluate)
    diagnose = _blocking(AsyncClient.diagnose)
    run = _blocking(AsyncClient.run)
    wait = _blocking(AsyncClient.wait)
    job = _blocking(AsyncClient.job)
    jobs = _iterating(AsyncClient.jobs)
    cancel = _blocking(AsyncClient.cancel)
    model = _blocking(AsyncClient.model)
    models = _iterating(AsyncClient.models)
    versions = _iterating(AsyncClient.versions)
    export_model = _blocking(AsyncClient.export_model)
    import_model = _blocking(AsyncClient.import_model)
    promote = _blocking(AsyncClient.promote)
    aliases = _iterating(AsyncClient.aliases)
    history = _iterating(AsyncClient.history)
    set_schedule = _blocking(AsyncClient.set_schedule)
    schedule = _blocking(AsyncClient.schedule)
    delete_schedule = _blocking(AsyncClient.delete_schedule)
    prune_model = _blocking(AsyncClient.prune_model)
    prune_dataset = _blocking(AsyncClient.prune_dataset)
    delete_model = _blocking(AsyncClient.delete_model)
    predict = _blocking(AsyncClient.predict)
    predict_table = _blocking(AsyncClient.predict_table)
    forecast = _blocking(AsyncClient.forecast)
    recommend = _blocking(AsyncClient.recommend)
    similar = _blocking(AsyncClient.similar)
    feedback = _blocking(AsyncClient.feedback)
    monitor = _blocking(AsyncClient.monitor)
    predictions = _iterating(AsyncClient.predictions)
    erase_predictions = _blocking(AsyncClient.erase_predictions)
