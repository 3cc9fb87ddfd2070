"""Rows for the tests of statistical and meta algorithms."""

import numpy as np
import pandas as pd

from algorithms.features import Features
from algorithms.rows import Block, Rows, StreamedRows
from tests.shared_data import public_file


def block_of(X, y=None):
    count = X.shape[0]
    return Block(X, np.zeros(count) if y is None else y, np.ones(count))


def rows_of(X, y=None, categories=None):
    return Rows(block_of(X, y), Features.plain(X.shape[1], categories))


def streamed(X, y=None, shards=3):
    parts = np.array_split(np.arange(len(X)), shards)
    block = block_of(X, y)
    sizes = list(map(len, parts))
    return StreamedRows(lambda at: block.take(parts[at]), sizes, Features.plain(X.shape[1]))


def public_numbers(name, target):
    """A table's standardised columns and its target's codes, shuffled."""
    table = pd.read_csv(public_file(name)).sample(frac=1, random_state=0)
    y = np.unique(table.pop(target), return_inverse=True)[1].astype(np.int32)
    X = np.ascontiguousarray(table, float)
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0), X.std(axis=0), 1), y


def blobs(count, width, classes, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count).astype(np.int32)
    return rng.normal(0, spread, (classes, width))[y] + rng.normal(size=(count, width)), y
