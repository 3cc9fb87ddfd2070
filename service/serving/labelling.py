"""Chooses the rows of a dataset that a classifier would learn most from."""

import numpy as np

from algorithms.arrays import Ints
from algorithms.rows import Block, Rows
from algorithms.selection.active import Strategy, query
from service.errors import InvalidError
from service.serving.registry import Served
from service.store.datasets import Dataset
from service.store.store import Store
from service.tables.rows.table import Table
from service.tasks.tabular.feature_model import FeatureModel
from service.training.planning import table_info

# This runs in an API process, so a larger dataset is thinned evenly to this many cells.
_MAX_CELLS = 20_000_000


def rows_to_label(
    store: Store, served: Served, dataset: Dataset, n: int, strategy: Strategy
) -> tuple[list[int], list[float]]:
    """Row numbers in `dataset`, the most useful first, and their scores."""
    model = served.model
    if not isinstance(model, FeatureModel) or model.task not in ("classification", "multilabel"):
        raise InvalidError(f"Labels can be chosen for a classifier, not for {model.task}.")
    pool, numbers = _thinned(store, dataset)
    if all(pool.cells().has(column.name) for column in model.target.inputs):
        known = model.target.known(pool)
        open_rows = ~model.trained_on(pool) if known.all() else ~known
        pool, numbers = pool.where(open_rows), numbers[open_rows]
    labelled = _training_rows(store, served.ref, model) if strategy == "committee" else None
    chosen, scores = query(model.pipeline, pool.encoded(model.encoder), n, strategy, labelled)
    return numbers[chosen].tolist(), scores.tolist()


def _training_rows(store: Store, ref: str, model: FeatureModel) -> Rows:
    table, _ = _thinned(store, store.datasets.get(store.models.get(ref).card.dataset or ""))
    table = table.where(model.target.known(table))
    X, y = table.encoded(model.encoder), model.target.encode(table.cells())
    return Rows(Block(X, y, np.ones(len(y))), model.encoder.features)


def _thinned(store: Store, dataset: Dataset) -> tuple[Table, Ints]:
    info = table_info(dataset)
    step = info.rows * len(info.columns) // _MAX_CELLS + 1
    rows = store.datasets.open(dataset).scan().gather_every(step)
    return Table(rows.collect(engine="streaming"), info.columns), np.arange(0, info.rows, step)
