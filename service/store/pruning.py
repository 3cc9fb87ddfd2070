"""Deletes a name's old versions, but never one that an alias or a job needs."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, select

from service.store import aliases, dataset_parts, models
from service.store.datasets import Dataset
from service.store.models import ModelVersion
from service.store.references import Reference, parse
from service.store.store import Store
from service.store.versions import Version, held_by_jobs


class Pruning(NamedTuple):
    """What became of the versions that were old enough to go."""

    deleted: list[str]
    needed: list[str]


def prune_models(store: Store, name: str, keep: int) -> Pruning:
    """Delete all but a model's newest `keep` versions, with what they learned online."""
    with store.changes.announcing(models.TOPIC) as connection:
        aliased = {f"{name}:{version}" for _, version in aliases.in_use(connection, name)}
        pruning = _choose(connection, ModelVersion, name, keep, aliased)
        keys = [key for old in pruning.deleted for key in models.remove(connection, parse(old))]
    store.blobs.discard(keys)
    return pruning


def prune_datasets(store: Store, name: str, keep: int) -> Pruning:
    """Delete all but a dataset's newest `keep` versions.

    An alias needs the datasets that its versions were trained on, since the next training is
    judged on their held-out rows.
    """
    with store.database.exclusive() as connection:
        trained_on: set[str | None] = set()
        for key in aliases.in_use(connection):
            card = models.get(connection, Reference(*key)).card
            trained_on |= {card.dataset, card.request.get("dataset"), card.request.get("items")}
        pruning = _choose(connection, Dataset, name, keep, trained_on)
        last_parts = [
            key for old in pruning.deleted for key in Dataset.remove(connection, parse(old))
        ]
        keys = dataset_parts.release(connection, last_parts)
    store.blobs.discard(keys)
    return pruning


def _choose(
    connection: Connection,
    kind: type[Version],
    name: str,
    keep: int,
    aliased: Collection[str | None],
) -> Pruning:
    query = select(kind.table.c.version).filter_by(name=name).order_by(kind.table.c.version)
    if not (versions := connection.scalars(query).all()):
        raise kind.not_found(connection, Reference(name))
    held, pruning = held_by_jobs(connection), Pruning([], [])
    for ref in (f"{name}:{version}" for version in versions[:-keep]):
        is_needed = ref in aliased or f"{kind.kind} {ref}" in held
        (pruning.needed if is_needed else pruning.deleted).append(ref)
    return pruning
