"""Every call of the service, written once. `blocking.py` offers the same calls without `await`."""

import asyncio
import os
import uuid
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, TypeAlias, cast, get_args
from urllib.parse import quote

from fitserve import tables
from fitserve.connection import AsyncConnection, Connection
from fitserve.errors import ForbiddenError, HeldBackWarning, InvalidError, JobError, ServiceError
from fitserve.schemas import (
    Accepted,
    Alias,
    AliasChange,
    Dataset,
    Diagnosis,
    Evaluation,
    Forecasts,
    Job,
    Model,
    Prediction,
    Pruned,
    Recommendations,
    Schedule,
    ScoredTable,
    Source,
    was_held_back,
)
from fitserve.tables import Rows, Table

Watcher: TypeAlias = Callable[[Job], object]
"""A function that is called with a job several times a second while the job runs."""
Destination: TypeAlias = str | os.PathLike[str] | BinaryIO
Format: TypeAlias = Literal["csv", "parquet", "json"]

_PAGE_ROWS = 10_000
_NUMERIC = ("integer", "number")
# How long one poll for a job may wait, with and without a watcher to keep informed.
_WATCHED_SECONDS, _UNWATCHED_SECONDS = 0.25, 20


class AsyncClient:
    """A client of a running service, for asyncio.

    `url` defaults to FITSERVE_URL and `api_key` to FITSERVE_API_KEY. `timeout` is how many seconds
    to wait for an answer, and `retries` is how often to repeat a request after a temporary failure.

    Keyword arguments are the fields of each route's body. A refusal raises the subclass of
    `ServiceError` that has its status.
    """

    _connection_class: Callable[..., Connection] = AsyncConnection
    # How many frames lie between a call and the user's code, at which a warning should point.
    _wrapper_frames = 0

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 600,
        retries: int = 5,
    ) -> None:
        self._connection = self._connection_class(url, api_key, timeout, retries)
        self.url = self._connection.url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def request(self, /, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Call any route, and return its JSON answer. Keyword arguments form the query."""
        content = None if body is None else tables.as_json(body)
        headers = {"content-type": "application/json"} if content else {}
        response = await self._connection.send(
            method, path, content=content, headers=headers, query=query
        )
        return response.json() if response.content else None

    async def upload(self, /, table: Table, name: str | None = None, **options: Any) -> Dataset:
        """Store a file or a frame as the next version of `name`, by default the file's stem."""
        filename, content = await self._connection.compute(lambda: tables.open_table(table))
        if not (name or filename):
            raise InvalidError("A frame needs a name, as in `upload(frame, 'churn')`.")
        files, query = {"file": (filename or name, content)}, options | {"name": name}
        with content:
            response = await self._connection.send("POST", "/datasets", files=files, query=query)
        return cast(Dataset, response.json())

    async def import_dataset(
        self, /, name: str, source: str, *, watch: Watcher | None = None, **fields: Any
    ) -> Dataset:
        """Store the rows of a `query`, or the file at a `path`, from a source of the service."""
        job = await self.run("/datasets/import", {"name": name, "source": source, **fields}, watch)
        return await self.dataset((job["result"] or {})["dataset"])

    def sources(self) -> AsyncIterator[Source]:
        """Iterate over the databases and buckets that this key may import from."""
        return self._paginate("/sources")

    async def load_samples(self) -> list[Dataset]:
        """Add the generated `sample-…` datasets, one or two for each task."""
        return list((await self.request("POST", "/samples"))["items"])

    async def dataset(self, ref: str) -> Dataset:
        return cast(Dataset, await self.request("GET", _path("datasets", ref)))

    def datasets(self) -> AsyncIterator[Dataset]:
        return self._paginate("/datasets")

    def rows(self, ref: str) -> AsyncIterator[dict[str, Any]]:
        """Iterate over a dataset's rows, with their cells as the service parsed them."""
        return self._paginate(_path("datasets", ref, "rows"), limit=_PAGE_ROWS)

    async def download(self, ref: str, to: Destination, format: Format | None = None) -> None:
        """Write a dataset to a path or a binary file. `format` defaults to the suffix, or CSV."""
        ending = str(to).lower().rpartition(".")[2]
        format = format or next((one for one in get_args(Format) if one == ending), "csv")
        with _opener(to) as open_file:
            if format == "json":
                await tables.write_json(self.rows(ref), open_file)
            else:
                path = _path("datasets", ref, "download")
                await self._connection.download(path, open_file, format=format)

    async def delete_dataset(self, ref: str, *, all: bool = False) -> None:
        """Delete an exact version or, with `all`, a whole name."""
        await self.request("DELETE", _path("datasets", ref), all=all)

    async def train(
        self,
        /,
        dataset: Dataset | str | None = None,
        *,
        watch: Watcher | None = None,
        **fields: Any,
    ) -> Model:
        """Train a new version, and return it once it is ready.

        Its `promoted` says whether it went live, and `promotion` says why. If the service held it
        back, a `HeldBackWarning` is issued too.
        """
        return await self._trained(
            await self.run("/train", {"dataset": _ref(dataset), **fields}, watch)
        )

    async def retrain(self, /, name: str, *, watch: Watcher | None = None, **fields: Any) -> Model:
        """Repeat the live version's training on the newest data, and return it as `train` does.

        Keyword arguments replace fields of the original request.
        """
        return await self._trained(await self.run(_path("models", name, "retrain"), fields, watch))

    async def evaluate(
        self,
        /,
        model: Model | str | Sequence[Model | str],
        dataset: Dataset | str,
        *,
        watch: Watcher | None = None,
        **fields: Any,
    ) -> Evaluation:
        """Measure a model, or a list of models on the same rows.

        Rows that a model was trained on are left out, unless `rows="all"` is given.
        """
        if isinstance(model, str | dict):
            body: dict[str, Any] = {"model": _ref(model)}
        else:
            body = {"models": [_ref(one) for one in model]}
        body |= {"dataset": _ref(dataset), **fields}
        return cast(Evaluation, (await self.run("/evaluate", body, watch))["result"])

    async def diagnose(self, model: Model | str, *, watch: Watcher | None = None) -> Diagnosis:
        """Return a verdict on bias and variance, with learning curves and measured remedies."""
        job = await self.run("/diagnose", {"model": _ref(model)}, watch)
        return cast(Diagnosis, job["result"])

    async def run(self, path: str, body: dict[str, Any], watch: Watcher | None = None) -> Job:
        """Start a job and wait for it to succeed. Ctrl-C or a cancelled task cancels it."""
        return await self._follow(await self.request("POST", path, body), watch)

    async def _follow(self, job: Job, watch: Watcher | None) -> Job:
        try:
            return await self.wait(job["id"], watch)
        except (KeyboardInterrupt, asyncio.CancelledError):
            with suppress(ServiceError):  # It has just ended.
                await self.cancel(job["id"])
            raise

    async def wait(self, id: str, watch: Watcher | None = None) -> Job:
        """Wait for a job and return it, or raise `JobError` if it does not succeed."""
        while True:
            job = await self.job(id, wait=_WATCHED_SECONDS if watch else _UNWATCHED_SECONDS)
            if watch:
                watch(job)
            if job["status"] == "succeeded":
                return job
            if job["status"] not in ("queued", "running"):
                raise JobError(job)

    async def job(self, id: str, wait: float = 0) -> Job:
        return cast(Job, await self.request("GET", _path("jobs", id), wait=wait))

    def jobs(self, status: str | None = None) -> AsyncIterator[Job]:
        """Iterate over the jobs, newest first."""
        return self._paginate("/jobs", status=status)

    async def cancel(self, id: str) -> Job:
        return cast(Job, await self.request("POST", _path("jobs", id, "cancel")))

    async def model(self, ref: str) -> Model:
        return cast(Model, await self.request("GET", _path("models", ref)))

    def models(self) -> AsyncIterator[Model]:
        """Iterate over the live version of each name, or its newest if none is live."""
        return self._paginate("/models")

    def versions(self, name: str) -> AsyncIterator[Model]:
        """Iterate over a name's versions, newest first."""
        return self._paginate(_path("models", name, "versions"))

    async def export_model(
        self,
        model: Model | str,
        to: Destination,
        format: Literal["fitserve", "onnx"] | None = None,
        *,
        with_rows: bool = False,
    ) -> None:
        """Write a model to a path or a binary file. A path that ends in .onnx gets ONNX.

        `with_rows` allows a model that cannot answer without training rows.
        """
        format = format or ("onnx" if str(to).lower().endswith(".onnx") else "fitserve")
        path = _path("models", str(_ref(model)), "export")
        with _opener(to) as open_file:
            await self._connection.download(path, open_file, format=format, with_rows=with_rows)

    async def import_model(
        self,
        /,
        file: str | os.PathLike[str],
        name: str,
        *,
        watch: Watcher | None = None,
        **options: Any,
    ) -> Model:
        """Add a version from an exported model or an ONNX file, and return it as `train` does.

        `columns` and `classes` may be lists.
        """
        query = {
            key: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            for key, value in (options | {"name": name}).items()
        }
        with Path(file).open("rb") as content:
            response = await self._connection.send(
                "POST", "/models/import", files={"file": content}, query=query
            )
        return await self._trained(await self._follow(response.json(), watch))

    async def promote(
        self, /, name: str, version: int, alias: str = "live", **fields: Any
    ) -> Model:
        """Point an alias at a version. Choosing an older version rolls back.

        It ends the alias's `canary` and `shadow`, unless they are given as keyword arguments.
        """
        path = _path("models", name, "aliases", alias)
        return cast(Model, await self.request("PUT", path, {"version": version, **fields}))

    def aliases(self, name: str) -> AsyncIterator[Alias]:
        """Iterate over a model's aliases, with their canaries and shadows."""
        return self._paginate(_path("models", name, "aliases"))

    def history(self, name: str) -> AsyncIterator[AliasChange]:
        """Iterate over the changes to a model's aliases, newest first."""
        return self._paginate(_path("models", name, "history"))

    async def set_schedule(
        self, name: str, cron: str, timezone: str = "UTC", *, imports: dict[str, Any] | None = None
    ) -> Schedule:
        """Retrain a model at the times of a crontab, whenever there is new data or feedback.

        `imports` holds the arguments of an `import_dataset` with which each run starts.
        """
        body = {"cron": cron, "timezone": timezone, "import": imports}
        return cast(Schedule, await self.request("PUT", _path("models", name, "schedule"), body))

    async def schedule(self, name: str) -> Schedule:
        """Return a model's schedule, with its next run and its last."""
        return cast(Schedule, await self.request("GET", _path("models", name, "schedule")))

    async def delete_schedule(self, name: str) -> None:
        await self.request("DELETE", _path("models", name, "schedule"))

    async def prune_model(self, name: str, keep: int) -> Pruned:
        """Keep the newest `keep` versions and any that an alias or a job needs; delete the rest."""
        path = _path("models", name, "versions")
        return cast(Pruned, await self.request("DELETE", path, keep=keep))

    async def prune_dataset(self, name: str, keep: int) -> Pruned:
        """Do for a dataset what `prune_model` does for a model."""
        path = _path("datasets", name, "versions")
        return cast(Pruned, await self.request("DELETE", path, keep=keep))

    async def delete_model(self, ref: str, *, all: bool = False) -> None:
        """Delete an exact version or, with `all`, a whole name."""
        await self.request("DELETE", _path("models", ref), all=all)

    async def predict(self, /, model: Model | str, rows: Rows, **options: Any) -> Prediction:
        """Answer one row, a list of rows or a frame, in one request."""
        body = {"model": _ref(model), "rows": tables.records(rows), **options}
        return cast(Prediction, await self.request("POST", "/predict", body))

    async def predict_table(
        self,
        /,
        model: Model | str,
        table: Table,
        to: Destination,
        *,
        format: Format | None = None,
        keep: Sequence[str] = (),
        reading: dict[str, Any] | None = None,
        watch: Watcher | None = None,
        **options: Any,
    ) -> ScoredTable:
        """Answer a file or frame of any size in a job, and write the answers as `download` does.

        `keep` names columns to copy beside them, and `reading` holds the options of `upload`.
        """
        found = await self.model(model) if isinstance(model, str) else model
        async with AsyncExitStack() as stack:
            uploaded = await self._upload_for_scoring(found, table, keep, reading or {})
            stack.push_async_callback(self._discard, uploaded["ref"])
            body = {"model": _ref(model), "dataset": uploaded["ref"], "keep": list(keep), **options}
            result = (await self.run("/predict/batch", body, watch))["result"] or {}
            stack.push_async_callback(self._discard, answers := result.pop("dataset"))
            await self.download(answers, to, format)
        notes = _relevant_notes(uploaded, found)
        result["warnings"][:0] = [note for note, _ in notes]
        result["warning_columns"][:0] = [names for _, names in notes]
        return cast(ScoredTable, result)

    async def forecast(
        self,
        /,
        model: Model | str,
        *,
        history: Rows | None = None,
        rows: Rows | None = None,
        **fields: Any,
    ) -> Forecasts:
        """Forecast the steps after each series' last value.

        `history` holds newer values for this answer, and `rows` the future's known columns.
        """
        given = {"history": history, "rows": rows}
        fields |= {name: tables.records(one) for name, one in given.items() if one is not None}
        return cast(
            Forecasts, await self.request("POST", "/forecast", {"model": _ref(model), **fields})
        )

    async def recommend(
        self, /, model: Model | str, user: int | str | None = None, **fields: Any
    ) -> Recommendations:
        body = {"model": _ref(model), "user": user, **fields}
        return cast(Recommendations, await self.request("POST", "/recommend", body))

    async def similar(
        self, /, model: Model | str, item: int | str, **fields: Any
    ) -> Recommendations:
        body = {"model": _ref(model), "item": item, **fields}
        return cast(Recommendations, await self.request("POST", "/similar", body))

    async def feedback(
        self, model: Model | str, rows: Rows, *, ids: Sequence[str | int] | None = None
    ) -> Accepted:
        """Add rows to a model's feedback log. They have its training columns and its target.

        With the `ids` that they were predicted with, they need only the target.
        """
        body = {
            "model": _ref(model),
            "rows": tables.records(rows),
            "ids": None if ids is None else list(ids),
        }
        return cast(Accepted, await self.request("POST", "/feedback", body))

    async def monitor(
        self,
        name: str,
        *,
        since: str | None = None,
        until: str | None = None,
        every: str | None = None,
    ) -> dict[str, Any]:
        """Return a model's traffic, drift and performance, by default for the last 7 days."""
        path = _path("models", name, "monitor")
        return dict(await self.request("GET", path, since=since, until=until, every=every))

    def predictions(self, name: str, id: str | int | None = None) -> AsyncIterator[dict[str, Any]]:
        """Iterate over the predictions that were asked for with ids, newest first."""
        return self._paginate(_path("models", name, "predictions"), id=id)

    async def erase_predictions(self, name: str, ids: Sequence[str | int]) -> int:
        """Erase the logged rows and outcomes of some ids, and return how many were known."""
        path = _path("models", name, "predictions")
        return int((await self.request("DELETE", path, id=list(ids)))["deleted"])

    async def _trained(self, job: Job) -> Model:
        model = await self.model(str(job["model"]))
        if was_held_back(model):
            message = f"{model['ref']} is not live. {model['promotion']}"
            warnings.warn(message, HeldBackWarning, stacklevel=3 + self._wrapper_frames)
        return model

    async def _paginate(self, path: str, **query: Any) -> AsyncIterator[Any]:
        cursor = None
        while True:
            page = await self.request("GET", path, cursor=cursor, **query)
            for item in page["items"]:
                yield item
            if not (cursor := page["next"]):
                return

    async def _upload_for_scoring(
        self, model: Model, table: Table, keep: Sequence[str], reading: dict[str, Any]
    ) -> Dataset:
        """Upload a table to be scored, with the model's inputs left as text.

        The model then reads them by its own rules, so 01/02/2024 means what it did in training.
        """
        verbatim = [*(column["name"] for column in model["inputs"]), *keep]
        if tables.has_typed_numbers(table):
            # The number 1.234 must not become text, which a model may read as 1,234.
            verbatim = [c["name"] for c in model["inputs"] if c["type"] not in _NUMERIC]
        types = filter(None, [*(f"{name}:category" for name in verbatim), reading.get("types")])
        name = f"{model['name'][:90]}-scoring-{uuid.uuid4().hex[:12]}"
        try:
            return await self.upload(table, name, **reading | {"types": ",".join(types) or None})
        except InvalidError as error:
            if error.absent_column in (column["name"] for column in model["inputs"]):
                lacking = f"The table lacks {error.absent_column!r}, an input of {model['ref']}"
                raise InvalidError(
                    f"{lacking}: add or rename a column.", absent_column=error.absent_column
                ) from error
            raise

    async def _discard(self, ref: str) -> None:
        try:
            await self.delete_dataset(ref)
        except ForbiddenError:
            warnings.warn(
                f"The dataset {ref} stays: only an admin key may delete it.", stacklevel=2
            )


def _relevant_notes(uploaded: Dataset, model: Model) -> list[tuple[str, list[str]]]:
    """Return the notes and their columns, but not those on columns that do not affect answers.

    The model ignores a column that is no input, and parses one that was left as text by itself.
    """
    inputs = {column["name"] for column in model["inputs"]}
    parsed = inputs & {c["name"] for c in uploaded["columns"] if c["type"] != "category"}
    notes = zip(uploaded["notes"], uploaded["note_columns"], strict=True)
    return [(note, names) for note, names in notes if not names or parsed.intersection(names)]


@contextmanager
def _opener(to: Destination) -> Iterator[Callable[[], BinaryIO]]:
    """Give a function that opens the destination, so that a refusal need not overwrite it."""
    with ExitStack() as stack:
        if isinstance(to, str | os.PathLike):
            yield lambda: stack.enter_context(Path(to).open("wb"))
        else:
            yield lambda: to


def _ref(version: Dataset | Model | str | None) -> str | None:
    return version["ref"] if isinstance(version, dict) else version


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe=':@')}" for part in parts)
