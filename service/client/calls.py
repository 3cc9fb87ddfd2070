"""One method for each step from a table to its predictions."""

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
from service.client.answers import Accepted, Dataset, Job, Model, Prediction, Recommendations
from service.client.connection import Connection
from service.client.tables import Rows, Table
from service.errors import ForbiddenError, InvalidError, ServiceError

DEFAULT_URL = "http://127.0.0.1:8000"
Watcher: TypeAlias = Callable[[Job], object]
"""Told about a job several times a second while it runs."""
Destination: TypeAlias = str | os.PathLike[str] | BinaryIO
Format: TypeAlias = Literal["csv", "parquet", "json"]

_PAGE_ROWS = 10_000
_NUMERIC = ("integer", "number")
_CUT_SHORT = re.compile(r" and [\d,]+ more")
_WATCHED_SECONDS, _UNWATCHED_SECONDS = 0.25, 20


class JobError(ServiceError):
    """A job failed, or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job["error"] or f"The job {job['id']} was {job['status']}.")
        self.job = job


class Client:
    """The service at `url`, or else at FITSERVE_URL; `api_key` defaults to FITSERVE_API_KEY.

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
        """The JSON answer of any route."""
        content = None if body is None else tables.as_json(body)
        headers = {"content-type": "application/json"} if content else {}
        response = self._connection.send(
            method, path, content=content, headers=headers, params=_given(query)
        )
        return response.json() if response.content else None

    def upload(self, table: Table, name: str | None = None, **options: Any) -> Dataset:
        """Store a file or a frame as the next version of `name`, by default the file's stem."""
        filename, content = tables.opened(table)
        if not (name or filename):
            raise InvalidError("A frame needs a name, as in `upload(frame, 'churn')`.")
        with content:
            files, query = {"file": (filename or name, content)}, _given(options | {"name": name})
            response = self._connection.send("POST", "/datasets", files=files, params=query)
        return cast(Dataset, response.json())

    def load_samples(self) -> list[Dataset]:
        """Add the generated `sample-…` datasets, one or two for each task."""
        return list(self.request("POST", "/samples")["items"])

    def dataset(self, ref: str) -> Dataset:
        return cast(Dataset, self.request("GET", _path("datasets", ref)))

    def datasets(self) -> Iterator[Dataset]:
        return self._listed("/datasets")

    def rows(self, ref: str) -> Iterator[dict[str, Any]]:
        """A dataset's rows as they were understood."""
        return self._listed(_path("datasets", ref, "rows"), limit=_PAGE_ROWS)

    def download(self, ref: str, to: Destination, format: Format | None = None) -> None:
        """Write a dataset to a path or a binary file: in the format that it ends in, or as CSV."""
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
        """Train a new version, and give it once it is ready."""
        job = self.run("/train", {"dataset": _ref(dataset), **fields}, watch)
        return self.model(str(job["model"]))

    def evaluate(
        self, model: Model | str, dataset: Dataset | str, *, watch: Watcher | None = None
    ) -> dict[str, Any]:
        """The model's metrics on the dataset's rows that it was not trained on."""
        body = {"model": _ref(model), "dataset": _ref(dataset)}
        return self.run("/evaluate", body, watch)["result"] or {}

    def diagnose(self, model: Model | str, *, watch: Watcher | None = None) -> dict[str, Any]:
        """A verdict on bias and variance, with learning curves and measured remedies."""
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
        """The job once it has succeeded, or a `JobError`."""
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
        """Newest first."""
        return self._listed("/jobs", status=status)

    def cancel(self, id: str) -> Job:
        return cast(Job, self.request("POST", _path("jobs", id, "cancel")))

    def model(self, ref: str) -> Model:
        return cast(Model, self.request("GET", _path("models", ref)))

    def models(self) -> Iterator[Model]:
        """The live version of each name."""
        return self._listed("/models")

    def versions(self, name: str) -> Iterator[Model]:
        """Newest first."""
        return self._listed(_path("models", name, "versions"))

    def promote(self, name: str, version: int, alias: str = "live") -> Model:
        """Point an alias at a version, which also rolls back."""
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
        Gives the exact `model`, the number of `rows` and any `warnings`.
        """
        found = self.model(model) if isinstance(model, str) else model
        with ExitStack() as stack:
            uploaded = self._upload_for(found, table, keep, reading or {})
            stack.callback(self._discard, uploaded["ref"])
            body = {"model": _ref(model), "dataset": uploaded["ref"], "keep": list(keep), **options}
            result = self.run("/predict/batch", body, watch)["result"] or {}
            stack.callback(self._discard, answers := result.pop("dataset"))
            self.download(answers, to, format)
        return result | {"warnings": _notes_that_matter(uploaded, found) + result["warnings"]}

    def recommend(
        self, model: Model | str, user: int | str | None = None, **fields: Any
    ) -> Recommendations:
        body = {"model": _ref(model), "user": user, **fields}
        return cast(Recommendations, self.request("POST", "/recommend", body))

    def similar(self, model: Model | str, item: int | str, **fields: Any) -> Recommendations:
        body = {"model": _ref(model), "item": item, **fields}
        return cast(Recommendations, self.request("POST", "/similar", body))

    def feedback(self, model: Model | str, rows: Rows) -> Accepted:
        """Log rows in the training columns, the target included."""
        body = {"model": _ref(model), "rows": tables.records(rows)}
        return cast(Accepted, self.request("POST", "/feedback", body))

    def _listed(self, path: str, **query: Any) -> Iterator[Any]:
        page = self.request("GET", path, **query)
        yield from page["items"]
        while page["next"]:
            page = self.request("GET", path, cursor=page["next"], **query)
            yield from page["items"]

    def _upload_for(
        self, model: Model, table: Table, keep: Sequence[str], reading: dict[str, Any]
    ) -> Dataset:
        """Cells that stay text are read by the model's rules, so 01/02/2024 keeps its meaning."""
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
                    lack = f"The table lacks {column['name']!r}, an input of {model['ref']}"
                    raise InvalidError(f"{lack}: add or rename a column.") from error
            raise

    def _discard(self, ref: str) -> None:
        try:
            self.delete_dataset(ref)
        except ForbiddenError:
            warnings.warn(
                f"The dataset {ref} stays: only an admin key may delete it.", stacklevel=2
            )


def _notes_that_matter(uploaded: Dataset, model: Model) -> list[str]:
    """The notes, less those only on columns that the model ignores or reads by its own rules."""
    inputs = {column["name"] for column in model["inputs"]}
    idle = {
        c["name"]: c["name"] not in inputs or c["type"] == "category" for c in uploaded["columns"]
    }

    def matters(note: str) -> bool:
        named = [is_idle for name, is_idle in idle.items() if repr(name) in note]
        return not (named and all(named)) or _CUT_SHORT.search(note) is not None

    return list(filter(matters, uploaded["notes"]))


def _ref(version: Dataset | Model | str | None) -> str | None:
    return version["ref"] if isinstance(version, dict) else version


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe=':@')}" for part in parts)


def _given(query: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in query.items() if value is not None}
