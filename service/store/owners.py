"""Which models own which datasets, and so what a key that is limited to some models may use.

Owners are stored for a dataset's name, and outlive its versions. A model becomes an owner when:

- the dataset is first uploaded under exactly the model's name, or by a key limited to the model;
- a job of the model makes the dataset, or reads one that is named for the model, like `churn-…`;
- an admin grants it.

A dataset that a job made also has sources: the datasets and the model that went into it. A key may
use it only if it may use all of them too, or if it has been granted. A model's feedback has sources
as well: the datasets of the batch rows that outcomes were joined to.
"""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from sqlalchemy import Connection, Table, delete, select, update

from service.errors import ForbiddenError
from service.store import counters, schema
from service.store.database import Database, batches, put, upsert
from service.store.references import check_name, name_of, parse
from service.store.schema import dataset_owners, dataset_sources, jobs
from service.store.versions import UNFINISHED

# The values of `dataset_owners.basis`. A withdrawal is stored, so that no later job undoes it.
_OWNED, _GRANTED, _WITHDRAWN = "owned", "granted", "withdrawn"


class DatasetForbiddenError(ForbiddenError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"This key may not use the dataset {name[:200]!r}: use one that it uploaded under its "
            "model's name, or have an admin run `fitserve keys grant`."
        )


def is_named_for(dataset: str, model: str) -> bool:
    return f"{dataset}-".startswith(f"{model}-")


def names_among(reads: Iterable[str], kind: Literal["dataset", "model"]) -> set[str]:
    """Return the names of the datasets, or of the models, in a job's `reads`."""
    entries = (entry.split() for entry in reads)
    return {name_of(ref) for found, ref in entries if found == kind}


def training_datasets(dataset: str | None, request: dict[str, Any]) -> set[str]:
    """Return the names of the datasets behind a model, given those two fields of its card."""
    return {name_of(ref) for ref in (dataset, request.get("items")) if ref}


def record_upload(connection: Connection, name: str, models: Collection[str]) -> None:
    """Give a new name its owner, before its first version is added.

    `models` are those that the uploader's key is limited to, if any. Raises if that key may not
    write to the name.
    """
    if models:
        _require_writable(connection, name, models)
    if not _is_taken(connection, name):
        uploader = _namesake(connection, name) if models else None
        _add_owner(connection, name, uploader or name)


def record_job(connection: Connection, model: str, datasets: Iterable[str], trains: bool) -> None:
    """Record that a job of `model`, which reads these datasets, has been queued."""
    if trains:
        record_model(connection, model)
    for name in datasets:
        if is_named_for(name, model) and _namesake(connection, name) == model:
            _add_owner(connection, name, model)


def record_model(connection: Connection, model: str) -> None:
    """Once there is a model `churn-eu`, `churn` stops owning the datasets that are named for it."""
    shorter = [model[:at] for at, letter in enumerate(model) if letter == "-"]
    owned = dataset_owners.c.model.in_(shorter), dataset_owners.c.basis == _OWNED
    for name in set(connection.scalars(select(dataset_owners.c.dataset).where(*owned))):
        if is_named_for(name, model):
            connection.execute(delete(dataset_owners).where(*owned).filter_by(dataset=name))


def record_feedback(connection: Connection, model: str, datasets: Collection[str]) -> None:
    """Record that the model's feedback now holds rows of these datasets."""
    if datasets:
        statement = upsert(connection, dataset_sources).on_conflict_do_nothing()
        source = {"dataset": _feedback_of(model), "kind": "dataset"}
        connection.execute(statement, [source | {"source": name} for name in datasets])


def forget_feedback(connection: Connection, model: str) -> None:
    connection.execute(delete(dataset_sources).filter_by(dataset=_feedback_of(model)))


def record_output(connection: Connection, name: str, job_id: str, has_feedback: bool) -> None:
    """Record the sources of a dataset that a job made, before its version is added."""
    query = select(jobs.c.model_name, jobs.c.reads).filter_by(id=job_id)
    model, reads = connection.execute(query).one()
    if model and not _is_taken(connection, name):
        _add_owner(connection, name, model)
    read = _source_datasets(connection, reads)
    if has_feedback:
        read |= _feedback_sources(connection, model)
    sources = {("dataset", source) for source in read - {name}}
    sources.add(("model", model or ""))
    sources -= {(row.kind, row.source) for row in _rows_for(connection, dataset_sources, [name])}
    if sources:
        rows = [{"dataset": name, "kind": kind, "source": source} for kind, source in sources]
        connection.execute(dataset_sources.insert(), rows)
        # A grant covered the sources that there were when it was given, not this new one.
        grants = update(dataset_owners).filter_by(dataset=name, basis=_GRANTED)
        connection.execute(grants.values(basis=_OWNED))


class Owners:
    def __init__(self, database: Database) -> None:
        self._database = database

    def usable(self, models: Collection[str], names: Iterable[str]) -> set[str]:
        """Return those of these datasets that a key limited to `models` may use."""
        with self._database.snapshot() as connection:
            return _usable(connection, models, set(names))

    def require_writable(self, name: str, models: Collection[str], reads: list[str]) -> None:
        """Raise unless a key limited to `models` may write `name` from a job's `reads`, if any."""
        with self._database.snapshot() as connection:
            sources = _source_datasets(connection, reads)
            _require_usable(connection, models, sources)
            _require_writable(connection, name, models, sources)

    def require_feedback_readable(self, model: str, models: Collection[str]) -> None:
        """Raise unless a key limited to `models` may use each dataset in the model's feedback."""
        with self._database.snapshot() as connection:
            _require_usable(connection, models, _feedback_sources(connection, model))

    def require_free_or_owned(self, name: str, model: str) -> None:
        """Raise if a job of `model` that wrote `name` would add to someone else's dataset."""
        with self._database.snapshot() as connection:
            rows = _rows_for(connection, dataset_owners, [name])
            if _is_taken(connection, name) and all(row.model != model for row in rows):
                raise DatasetForbiddenError(name)

    def grant(self, name: str, model: str) -> None:
        """Let the model's keys use the dataset, which need not exist yet."""
        self._set(name, model, _GRANTED)

    def withdraw(self, name: str, model: str) -> None:
        """Close the dataset, and all that was made from it, to the model's keys."""
        self._set(name, model, _WITHDRAWN)

    def _set(self, name: str, model: str, basis: str) -> None:
        values = {"dataset": check_name(name), "model": check_name(model), "basis": basis}
        with self._database.exclusive() as connection:
            put(connection, dataset_owners, **values)


def _usable(connection: Connection, models: Collection[str], names: set[str]) -> set[str]:
    usable, seen, pending = set[str](), set[str](), names
    needed: list[tuple[str, str]] = []
    while pending:
        seen |= pending
        rows = [
            row for row in _rows_for(connection, dataset_owners, pending) if row.model in models
        ]
        granted = {row.dataset for row in rows if row.basis == _GRANTED}
        owned = {row.dataset for row in rows if row.basis == _OWNED} - granted
        usable |= granted | owned
        for name, kind, source in _rows_for(connection, dataset_sources, owned):
            if kind == "dataset":
                needed.append((name, source))
            elif source not in models:
                usable.discard(name)
        pending = {source for _, source in needed} - seen
    while closed := {name for name, source in needed if name in usable and source not in usable}:
        usable -= closed
    return usable & names


def _require_usable(connection: Connection, models: Collection[str], names: set[str]) -> None:
    if closed := names - _usable(connection, models, names):
        raise DatasetForbiddenError(min(closed))


def _feedback_of(model: str) -> str:
    """Return the name that the sources of a model's feedback are under. No dataset can bear it."""
    return f"{model}/feedback"


def _feedback_sources(connection: Connection, model: str) -> set[str]:
    return {row.source for row in _rows_for(connection, dataset_sources, [_feedback_of(model)])}


def _require_writable(
    connection: Connection, name: str, models: Collection[str], sources: Collection[str] = ()
) -> None:
    """A key may add to what it may use, and start a name under its model's or a source's."""
    if _is_taken(connection, name):
        allowed = bool(_usable(connection, models, {name}))
    elif namesake := _namesake(connection, name):
        allowed = namesake in models
    else:
        allowed = any(is_named_for(name, source) for source in sources)
    if not allowed:
        raise DatasetForbiddenError(name)


def _source_datasets(connection: Connection, reads: list[str]) -> set[str]:
    """Return the datasets whose cells a job's output may hold.

    A job that reads only a model, such as `/recommend/batch`, lists what that was trained on.
    """
    if names := names_among(reads, "dataset"):
        return names
    for name, version, _ in (parse(entry.split()[1]) for entry in reads):
        query = select(schema.models.c.card).filter_by(name=name, version=version)
        for card in connection.scalars(query):
            names |= training_datasets(card.get("dataset"), card.get("request", {}))
    return names


def _namesake(connection: Connection, dataset: str) -> str | None:
    """Return the longest name of a past, present or coming model that the dataset is named for."""
    models = set(counters.current(connection, "model"))
    models.update(*connection.scalars(select(schema.api_keys.c.models)))
    models.update(filter(None, connection.scalars(select(jobs.c.model_name).where(UNFINISHED))))
    return max((name for name in models if is_named_for(dataset, name)), key=len, default=None)


def _is_taken(connection: Connection, name: str) -> bool:
    """Whether the name has ever had a version or an owner."""
    query = select(schema.counters.c.value).filter_by(kind="dataset", name=name)
    return bool(connection.scalar(query) or _rows_for(connection, dataset_owners, [name]))


def _add_owner(connection: Connection, name: str, model: str) -> None:
    statement = upsert(connection, dataset_owners).values(dataset=name, model=model, basis=_OWNED)
    connection.execute(statement.on_conflict_do_nothing())


def _rows_for(connection: Connection, table: Table, names: Iterable[str]) -> list[Any]:
    queries = (select(table).where(table.c.dataset.in_(some)) for some in batches(list(names)))
    return [row for query in queries for row in connection.execute(query)]
