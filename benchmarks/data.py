"""The problems that fitserve and its peers are given: seeded generators, and public tables."""

import gzip
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tests.shared_data import FOLDER

TEST_ROWS = 10_000
FASHION = Path(os.environ.get("FITSERVE_TEST_FASHION", "/usr/share/datasets/fashion-mnist"))
LEVELS = (3, 5, 8, 12, 20, 50, 200, 1000)
STATES, SYMBOLS, STEPS = 12, 30, 100


class Problem(NamedTuple):
    """An estimator fits `X` and `y`, and predicts `test`. It never sees `truth`."""

    X: np.ndarray
    y: np.ndarray
    test: np.ndarray
    truth: Any


def _split(X, y, rows):
    return Problem(X[:rows], y[:rows], X[rows:], y[rows:])


def blobs(rows, columns, count=8, spread=0.9):
    """Overlapping Gaussians that differ in their first ten columns; the rest is noise."""
    rng = np.random.default_rng(0)
    centers = rng.normal(0, spread, (count, min(columns, 10)))
    y = rng.integers(count, size=rows + TEST_ROWS)
    X = rng.standard_normal((len(y), columns))
    X[:, :10] += centers[y]
    return _split(X, y, rows)


def classes(rows, columns):
    """Two classes of four blobs each, which no plane separates."""
    X, y, test, truth = blobs(rows, columns)
    return Problem(X, y % 2, test, truth % 2)


def clusters(rows, columns):
    return blobs(rows, columns, count=50, spread=2)


def gaps(rows, columns):
    """`classes` with every third column in a few levels, and a tenth of the cells missing."""
    problem, rng = classes(rows, columns), np.random.default_rng(1)
    for X in (problem.X, problem.test):
        X[:, ::3] = np.clip(X[:, ::3].round() + 3, 0, 6)
        X[rng.random(X.shape) < 0.1] = np.nan
    return problem


def few_labels(rows, columns):
    problem = classes(rows, columns)
    problem.y[np.arange(rows) % 10 > 0] = -1
    return problem


def labels(rows, columns):
    """A multi-label problem with three labels."""
    X, y, test, truth = blobs(rows, columns)
    return Problem(X, y[:, None] >> np.arange(3) & 1, test, truth[:, None] >> np.arange(3) & 1)


def numbers(rows, columns):
    """A target that is linear but for one product and one wave."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + TEST_ROWS, columns))
    y = X @ (1 / np.arange(1, columns + 1)) + X[:, 0] * X[:, 1] / 2 + np.sin(2 * X[:, 2]) / 2
    return _split(X, y + rng.normal(0, 0.3, len(y)), rows)


def counts(rows, columns):
    """Poisson counts whose log mean is linear but for one wave."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + TEST_ROWS, columns))
    log_mean = X @ (0.5 / np.arange(1, columns + 1)) + np.sin(2 * X[:, 2]) / 2
    return _split(X, rng.poisson(np.exp(log_mean)).astype(float), rows)


def amounts(rows, columns):
    """Positive amounts with gamma noise, whose log mean is a third of `numbers`' target."""
    X, y, test, truth = numbers(rows, columns)
    rng = np.random.default_rng(1)
    y, truth = (rng.gamma(8, np.exp(log_mean / 3) / 8) for log_mean in (y, truth))
    return Problem(X, y, test, truth)


def categories(rows, columns):
    """`numbers` with gaps, whose last columns are categories of `LEVELS` levels with effects."""
    problem, rng = numbers(rows, columns), np.random.default_rng(1)
    effects = [rng.normal(0, 0.3, size) for size in LEVELS]
    for X, y in (problem[:2], problem[2:]):
        for column, effect in enumerate(effects, columns - len(LEVELS)):
            X[:, column] = codes = (len(effect) * rng.random(len(X)) ** 2).astype(int)
            y += effect[codes]
        X[rng.random(X.shape) < 0.05] = np.nan
    return problem


def outliers(rows, columns):
    """Two rows in a hundred are spread wider than the rest."""
    rng = np.random.default_rng(0)
    y = rng.random(rows + TEST_ROWS) < 0.02
    return _split(rng.standard_normal((len(y), columns)) * (1 + y[:, None] / 2), y, rows)


def mixtures(rows, columns):
    """Linear mixtures of independent signals."""
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(rows + TEST_ROWS, columns))
    return _split(sources @ rng.standard_normal((columns, columns)), sources, rows)


def images(rows, columns):
    """Ten blocky 28 × 28 patterns under noise."""
    rng = np.random.default_rng(0)
    patterns = np.kron(rng.normal(0, 0.25, (10, 7, 7)), np.ones((4, 4))).reshape(10, columns)
    y = rng.integers(10, size=rows + min(rows, 2000))
    return _split((patterns[y] + rng.standard_normal((len(y), columns))).astype("f4"), y, rows)


def events(rows, items):
    """Rated (user, item) pairs, 50 for each user. Users fall into 20 groups of preference."""
    rng = np.random.default_rng(0)
    users = rng.integers(max(rows // 50, 20), size=2 * rows + 2000)
    popular = (items * rng.random(len(users)) ** 2).astype(int)
    liked = rng.random(len(users)) < 0.7
    chosen = np.where(liked, popular - popular % 20 + users % 20, popular) % items
    pairs = rng.permutation(np.unique(users * items + chosen))[: rows + 1000]
    X = np.column_stack(np.divmod(pairs, items))
    suits = X[:, 0] % 20 == X[:, 1] % 20
    y = 2.5 + suits + np.sin(X).sum(axis=1) / 2 + rng.normal(0, 0.5, len(X))
    return _split(X, y, len(X) - 1000)


def clicks(rows, items):
    """`events` without ratings: the truth of a test row is the set of its one item."""
    X, y, test, _ = events(rows, items)
    return Problem(X, y, test, [{item} for item in test[:, 1].tolist()])


def chain(blur=0.0):
    """Return π, A and B of a sticky hidden Markov model, mixed with `blur` of uniform noise."""
    rng = np.random.default_rng(0)
    transitions = 0.7 * np.eye(STATES) + 0.3 * rng.dirichlet(np.ones(STATES), STATES)
    tables = np.full(STATES, 1 / STATES), transitions, rng.dirichlet([0.2] * SYMBOLS, STATES)
    return [(1 - blur) * table + blur / table.shape[-1] for table in tables]


def sequences(steps, length):
    """A row is one sequence of symbols from `chain`; its truth is the hidden states."""
    rng, count = np.random.default_rng(0), steps // length
    _, transitions, emissions = (table.cumsum(axis=-1)[..., :-1] for table in chain())
    states = np.empty((2 * count, length), int)
    symbols, state = np.empty_like(states), rng.integers(STATES, size=2 * count)
    for step in range(length):
        states[:, step] = state = (rng.random((2 * count, 1)) > transitions[state]).sum(axis=1)
        symbols[:, step] = (rng.random((2 * count, 1)) > emissions[state]).sum(axis=1)
    return _split(symbols, states, count)


def names(columns):
    return [f"x{column}" for column in range(columns)]


def frame(X, y=None):
    """Make a frame with the columns x0, x1 and so on, and the target y."""
    table = pl.from_numpy(X, names(X.shape[1]), orient="row")
    return table if y is None else table.with_columns(y=y)


def public(name):
    if not (found := sorted(FOLDER.glob(f"{name}.csv*"))):
        raise FileNotFoundError(f"the table {name} is not in FITSERVE_TEST_DATA")
    return found[0]


def fashion(part):
    """Fashion-MNIST's `train` or `t10k` pixels and labels, from its IDX files."""
    pixels = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    classes = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    X = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)
    return frame(X, np.frombuffer(classes, np.uint8, offset=8))
