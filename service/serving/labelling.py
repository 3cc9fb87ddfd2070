"""Chooses the rows of a dataset that a classifier would learn most from."""

import numpy as np

from algorithms.arrays import Ints
from algorithms.rows import Block, Rows
from algorithms.selection.active import Strategy, query
from service.serving.cache import Served
from service.serving.capabilities import require
from service.serving.pool import Steps
from service.store.datasets import Dataset
from service.store.store import Store
from service.tables.rows.table import Table
from service.tasks.outputs import Outputs
from service.tasks.tabular.feature_model import FeatureModel

# This runs in an API process, so a larger dataset is thinned evenly to this size in memory.
_MAX_TABLE_BYTES = 48 * 2**20
# A table is held as cells, as encoded features and as prepared ones.
_COPIES = 3


def rows_to_label(
    store: Store, served: Served, dataset: Dataset, n: int, strategy: Strategy
) -> Steps[Outputs]:
    """Choose `rows`, by their numbers in `dataset` and the most useful first, with `scores`."""
    model = require(served, FeatureModel, "classification", "multilabel")
    pool, numbers = yield from _thinned(store, dataset, model)
    if all(pool.cells().has(column.name) for column in model.target.inputs):
        known = model.target.known(pool)
        open_rows = ~model.trained_on(pool) if known.all() else ~known
        pool, numbers = pool.where(open_rows), numbers[open_rows]
    labelled = None
    if strategy == "committee":
        labelled = yield from _training_rows(store, served.ref, model)
    yield 0
    chosen, scores = query(model.pipeline, pool.encoded(model.encoder), n, strategy, labelled)
    return {"rows": numbers[chosen].tolist(), "scores": scores.tolist()}


def _training_rows(store: Store, ref: str, model: FeatureModel) -> Steps[Rows]:
    dataset = store.datasets.get(store.models.get(ref).card.dataset or "")
    table, _ = yield from _thinned(store, dataset, model)
    table = table.where(model.target.known(table))
    X, y = table.encoded(model.encoder), model.target.encode(table.cells())
    return Rows(Block(X, y, np.ones(len(y))), model.encoder.features)


def _thinned(store: Store, dataset: Dataset, model: FeatureModel) -> Steps[tuple[Table, Ints]]:
    """Read evenly spread rows of a dataset, and return them with their row numbers."""
    stored, info = store.datasets.open(dataset), dataset.info
    size = info.rows * max(stored.row_bytes(stored.names), 8 * model.dense_width)
    step = int(size // _MAX_TABLE_BYTES) + 1
    yield _COPIES * size / step
    rows = stored.every(step)
    return Table(rows, info.columns), np.arange(0, info.rows, step)
