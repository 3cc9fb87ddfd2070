"""The client, with one method for each step from a table to its predictions."""

import os
import re
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, TypeAlias, cast, get_args
from urllib.parse import quote

import httpx

from service.client import tables
from service.client.connection import Connection
from service.client.schemas import (
    Accepted,
    Dataset,
    Job,
    Model,
    Prediction,
    Recommendations,
    was_held_back,
)
from service.client.tables import Rows, Table
from service.errors import ForbiddenError, InvalidError, ServiceError

DEFAULT_URL = "http://127.0.0.1:8000"
Watcher: TypeAlias = Callable[[Job], object]
"""A function that is called with a job several times a second while the job runs."""
Destination: TypeAlias = str | os.PathLike[str] | BinaryIO
Format: TypeAlias = Literal["csv", "parquet", "json"]

_PAGE_ROWS = 10_000
_NUMERIC = ("integer", "number")
_TRUNCATED_LIST = re.compile(r" and [\d,]+ more")
# How long one poll for a job may wait, with and without a watcher to keep informed.
_WATCHED_SECONDS, _UNWATCHED_SECONDS = 0.25, 20


class JobError(ServiceError):
    """A job failed, or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job["error"] or f"The job {job['id']} was {job['status']}.")
        self.job = job


class HeldBackWarning(UserWarning):
    """A new version was trained and stored, but the service kept it from going live."""


class Client:
    """A client of a running service.

    `url` defaults to FITSERVE_URL and `api_key` to FITSERVE_API_KEY. `timeout` is how many seconds
    to wait for an answer, and `retries` is how often to repeat a request after a passing failure.

    Keyword arguments are the fields of each route's body. A refusal raises the subclass of
    `service.errors.ServiceError` that has its status.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 600,
        retries: int = 5,
    ) -> None:
        url = url or os.environ.get("FITSERVE_URL") or DEFAULT_URL
        api_key = api_key or os.environ.get("FITSERVE_API_KEY")
        self._connection = Connection(url, api_key, timeout, retries)
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def request(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Call any route, and return its JSON answer. Keyword arguments form the query."""
        content = None if body is None else tables.as_json(body)
        headers = {"content-type": "application/json"} if content else {}
        response = self._connection.send(
            method, path, content=content, headers=headers, params=_without_none(query)
        )
        return response.json() if response.content else None

    def upload(self, table: Table, name: str | None = None, **options: Any) -> Dataset:
        """Store a file or a frame as the next version of `name`, by default the file's stem."""
        filename, content = tables.open_table(table)
        if not (name or filename):
            raise InvalidError("A frame needs a name, as in `upload(frame, 'churn')`.")
        with content:
            files, query = (
                {"file": (filename or name, content)},
                _without_none(options | {"name": name}),
            )
            response = self._connection.send("POST", "/datasets", files=files, params=query)
        return cast(Dataset, response.json())

    def load_samples(self) -> list[Dataset]:
        """Add the generated `sample-…` datasets, one or two for each task."""
        return list(self.request("POST", "/samples")["items"])

    def dataset(self, ref: str) -> Dataset:
        return cast(Dataset, self.request("GET", _path("datasets", ref)))

    def datasets(self) -> Iterator[Dataset]:
        return self._paginate("/datasets")

    def rows(self, ref: str) -> Iterator[dict[str, Any]]:
        """Iterate over a dataset's rows, with their cells as the service parsed them."""
        return self._paginate(_path("datasets", ref, "rows"), limit=_PAGE_ROWS)

    def download(self, ref: str, to: Destination, format: Format | None = None) -> None:
        """Write a dataset to a path or a binary file. `format` defaults to the suffix, or CSV."""
        ending = str(to).lower().rpartition(".")[2]
        format = format or next((one for one in get_args(Format) if one == ending), "csv")
        with ExitStack() as stack:
            if format == "json":
                pieces = tables.json_array(self.rows(ref))
            else:
                path = _path("datasets", ref, "download")
                response = self._connection.send(
                    "GET", path, stream=True, params={"format": format}
                )
                pieces = stack.enter_context(closing(response)).iter_bytes()
            if isinstance(to, str | os.PathLike):
                to = stack.enter_context(Path(to).open("wb"))
            try:
                to.writelines(pieces)
            except httpx.TransportError as error:
                raise self._connection.unreachable(error) from error

    def delete_dataset(self, ref: str, *, all: bool = False) -> None:
        """Delete an exact version or, with `all`, a whole name."""
        self.request("DELETE", _path("datasets", ref), all=all)

    def train(
        self, dataset: Dataset | str | None = None, *, watch: Watcher | None = None, **fields: Any
    ) -> Model:
        """Train a new version, and return it once it is ready.

        Its `promoted` says whether it went live, and `promotion` says why. If the service held it
        back, a `HeldBackWarning` is issued too.
        """
        return self._trained(self.run("/train", {"dataset": _ref(dataset), **fields}, watch))

    def retrain(self, name: str, *, watch: Watcher | None = None, **fields: Any) -> Model:
        """Repeat the live version's training on the newest data, and return it as `train` does.

        Keyword arguments replace fields of the original request.
        """
        return self._trained(self.run(_path("models", name, "retrain"), fields, watch))

    def evaluate(
        self,
        model: Model | str | Sequence[Model | str],
        dataset: Dataset | str,
        *,
        watch: Watcher | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """Measure a model, or a list of models on the same rows.

        Rows that a model was trained on are left out, unless `rows="all"` is given.
        """
        if isinstance(model, str | dict):
            body: dict[str, Any] = {"model": _ref(model)}
        else:
            body = {"models": [_ref(one) for one in model]}
        body |= {"dataset": _ref(dataset), **fields}
        return self.run("/evaluate", body, watch)["result"] or {}

    def diagnose(self, model: Model | str, *, watch: Watcher | None = None) -> dict[str, Any]:
        """Return a verdict on bias and variance, with learning curves and measured remedies."""
        return self.run("/diagnose", {"model": _ref(model)}, watch)["result"] or {}

    def run(self, path: str, body: dict[str, Any], watch: Watcher | None = None) -> Job:
        """Start a job and wait for it to succeed. An interrupt, as by Ctrl-C, cancels it."""
        job = self.request("POST", path, body)
        try:
            return self.wait(job["id"], watch)
        except KeyboardInterrupt:
            with suppress(ServiceError):  # It has just ended.
                self.cancel(job["id"])
            raise

    def wait(self, id: str, watch: Watcher | None = None) -> Job:
        """Wait for a job and return it, or raise `JobError` if it does not succeed."""
        while True:
            job = self.job(id, wait=_WATCHED_SECONDS if watch else _UNWATCHED_SECONDS)
            if watch:
                watch(job)
            if job["status"] == "succeeded":
                return job
            if job["status"] not in ("queued", "running"):
                raise JobError(job)

    def job(self, id: str, wait: float = 0) -> Job:
        return cast(Job, self.request("GET", _path("jobs", id), wait=wait))

    def jobs(self, status: str | None = None) -> Iterator[Job]:
        """Iterate over the jobs, newest first."""
        return self._paginate("/jobs", status=status)

    def cancel(self, id: str) -> Job:
        return cast(Job, self.request("POST", _path("jobs", id, "cancel")))

    def model(self, ref: str) -> Model:
        return cast(Model, self.request("GET", _path("models", ref)))

    def models(self) -> Iterator[Model]:
        """Iterate over the live version of each name, or its newest if none is live."""
        return self._paginate("/models")

    def versions(self, name: str) -> Iterator[Model]:
        """Iterate over a name's versions, newest first."""
        return self._paginate(_path("models", name, "versions"))

    def promote(self, name: str, version: int, alias: str = "live") -> Model:
        """Point an alias at a version. Choosing an older version rolls back."""
        path = _path("models", name, "aliases", alias)
        return cast(Model, self.request("PUT", path, {"version": version}))

    def delete_model(self, ref: str, *, all: bool = False) -> None:
        """Delete an exact version or, with `all`, a whole name."""
        self.request("DELETE", _path("models", ref), all=all)

    def predict(self, model: Model | str, rows: Rows, **options: Any) -> Prediction:
        """Answer one row, a list of rows or a frame, in one request."""
        body = {"model": _ref(model), "rows": tables.records(rows), **options}
        return cast(Prediction, self.request("POST", "/predict", body))

    def predict_table(
        self,
        model: Model | str,
        table: Table,
        to: Destination,
        *,
        format: Format | None = None,
        keep: Sequence[str] = (),
        reading: dict[str, Any] | None = None,
        watch: Watcher | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Answer a file or frame of any size in a job, and write the answers as `download` does.

        `keep` names columns to copy beside them, and `reading` holds the options of `upload`.
        Returns the exact `model`, the number of `rows` and any `warnings`.
        """
        found = self.model(model) if isinstance(model, str) else model
        with ExitStack() as stack:
            uploaded = self._upload_for_scoring(found, table, keep, reading or {})
            stack.callback(self._discard, uploaded["ref"])
            body = {"model": _ref(model), "dataset": uploaded["ref"], "keep": list(keep), **options}
            result = self.run("/predict/batch", body, watch)["result"] or {}
            stack.callback(self._discard, answers := result.pop("dataset"))
            self.download(answers, to, format)
        return result | {"warnings": _relevant_notes(uploaded, found) + result["warnings"]}

    def recommend(
        self, model: Model | str, user: int | str | None = None, **fields: Any
    ) -> Recommendations:
        body = {"model": _ref(model), "user": user, **fields}
        return cast(Recommendations, self.request("POST", "/recommend", body))

    def similar(self, model: Model | str, item: int | str, **fields: Any) -> Recommendations:
        body = {"model": _ref(model), "item": item, **fields}
        return cast(Recommendations, self.request("POST", "/similar", body))

    def feedback(self, model: Model | str, rows: Rows) -> Accepted:
        """Add rows to a model's feedback log. They have its training columns and its target."""
        body = {"model": _ref(model), "rows": tables.records(rows)}
        return cast(Accepted, self.request("POST", "/feedback", body))

    def _trained(self, job: Job) -> Model:
        model = self.model(str(job["model"]))
        if was_held_back(model):
            message = f"{model['ref']} is not live. {model['promotion']}"
            warnings.warn(message, HeldBackWarning, stacklevel=3)
        return model

    def _paginate(self, path: str, **query: Any) -> Iterator[Any]:
        page = self.request("GET", path, **query)
        yield from page["items"]
        while page["next"]:
            page = self.request("GET", path, cursor=page["next"], **query)
            yield from page["items"]

    def _upload_for_scoring(
        self, model: Model, table: Table, keep: Sequence[str], reading: dict[str, Any]
    ) -> Dataset:
        """Upload a table to be scored, with the model's inputs left as text.

        The model then reads them by its own rules, so 01/02/2024 means what it did in training.
        """
        verbatim = [*(column["name"] for column in model["inputs"]), *keep]
        if tables.has_typed_numbers(table):
            # A true 1.234 must not become text, which a model may read as over a thousand.
            verbatim = [c["name"] for c in model["inputs"] if c["type"] not in _NUMERIC]
        types = filter(None, [*(f"{name}:category" for name in verbatim), reading.get("types")])
        name = f"{model['name'][:90]}-scoring-{uuid.uuid4().hex[:12]}"
        try:
            return self.upload(table, name, **reading | {"types": ",".join(types) or None})
        except InvalidError as error:
            for column in model["inputs"]:
                if f"no column {column['name']!r}" in error.detail:
                    missing = f"The table lacks {column['name']!r}, an input of {model['ref']}"
                    raise InvalidError(f"{missing}: add or rename a column.") from error
            raise

    def _discard(self, ref: str) -> None:
        try:
            self.delete_dataset(ref)
        except ForbiddenError:
            warnings.warn(
                f"The dataset {ref} stays: only an admin key may delete it.", stacklevel=2
            )


def _relevant_notes(uploaded: Dataset, model: Model) -> list[str]:
    """Drop the notes that concern only columns which the model ignores or parses itself."""
    inputs = {column["name"] for column in model["inputs"]}
    irrelevant = {
        c["name"]: c["name"] not in inputs or c["type"] == "category" for c in uploaded["columns"]
    }

    def matters(note: str) -> bool:
        named = [is_irrelevant for name, is_irrelevant in irrelevant.items() if repr(name) in note]
        return not (named and all(named)) or _TRUNCATED_LIST.search(note) is not None

    return list(filter(matters, uploaded["notes"]))


def _ref(version: Dataset | Model | str | None) -> str | None:
    return version["ref"] if isinstance(version, dict) else version


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe=':@')}" for part in parts)


def _without_none(query: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in query.items() if value is not None}
