"""The files of datasets. Each names the part before it, so versions share the rows they have."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from sqlalchemy import Connection, Row, delete, exists, insert, literal, select

from service.errors import ConflictError
from service.store.blobs import Blob
from service.store.schema import dataset_parts, datasets

if TYPE_CHECKING:
    from service.tables.stored import Part

# The positions that a part replaces are stored as compressed differences of this type.
_POSITION = np.dtype("<i8")


def chain(connection: Connection, key: str) -> Sequence[Row[Any]]:
    """Return the rows of a part and of all the parts before it, the first part first."""
    last = select(dataset_parts, literal(0).label("depth")).where(dataset_parts.c.blob == key)
    found = last.cte(recursive=True)
    parents = select(dataset_parts, found.c.depth + 1).where(dataset_parts.c.blob == found.c.parent)
    found = found.union_all(parents)
    return connection.execute(select(found).order_by(found.c.depth.desc())).all()


def as_part(row: Row[Any], path: Path) -> "Part":
    """Return the part that a row describes, whose file is at `path`."""
    from service.tables.parquet import ParquetLayout, read_layout
    from service.tables.stored import Part

    layout = ParquetLayout.model_validate(row.layout) if row.layout else read_layout(path)
    gaps = np.frombuffer(zlib.decompress(row.replaces) if row.replaces else b"", _POSITION)
    return Part(path, layout, gaps.cumsum(), row.blob)


def add(connection: Connection, parts: Sequence["Part"], blob: Blob) -> int:
    """Record the last of these parts as `blob`, and return the size of the parts before it."""
    *earlier, last = parts
    parent = earlier[-1].key if earlier else None
    shared = chain(connection, parent) if parent else []
    if len(shared) != len(earlier):
        raise ConflictError("The version that these rows were added to has been deleted.")
    gaps = np.diff(last.replaces, prepend=0).astype(_POSITION)
    replaces = zlib.compress(gaps.tobytes()) if len(gaps) else None
    values = {"parent": parent, "layout": last.layout.model_dump(), "replaces": replaces}
    connection.execute(insert(dataset_parts).values(values | blob.columns()))
    return sum(row.size for row in shared)


def release(connection: Connection, keys: list[str]) -> list[str]:
    """Delete these parts and those before them, as far as no version needs them any longer.

    Return the keys of the deleted parts.
    """
    candidates, released, children = list(keys), [], dataset_parts.alias()
    while candidates:
        key = candidates.pop()
        needed = exists().where(datasets.c.blob == key) | exists().where(children.c.parent == key)
        unneeded = delete(dataset_parts).where(dataset_parts.c.blob == key, ~needed)
        if row := connection.execute(unneeded.returning(dataset_parts.c.parent)).first():
            released.append(key)
            candidates += [row.parent] if row.parent else []
    return released


def versions_using(connection: Connection, key: str) -> list[str]:
    """Return the references of the versions that have this part."""
    found = select(dataset_parts.c.blob).filter_by(blob=key).cte(recursive=True)
    children = select(dataset_parts.c.blob).where(dataset_parts.c.parent == found.c.blob)
    parts = select(found.union_all(children))
    query = select(datasets.c.name, datasets.c.version).where(datasets.c.blob.in_(parts))
    return [f"{name}:{version}" for name, version in sorted(map(tuple, connection.execute(query)))]
