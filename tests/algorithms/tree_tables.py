"""Public tables as tree models take them: category codes, commonest first, and NaN."""

import numpy as np
import pandas as pd

from algorithms.features import Features, Kind
from tests.shared_data import public_file


def public_table(name, target, drop=()):
    frame = pd.read_csv(public_file(name)).drop(columns=list(drop))
    y = frame.pop(target).to_numpy()
    features = Features.numbers(list(frame), np.arange(frame.shape[1]), list(frame))
    for position, column in enumerate(frame):
        if not pd.api.types.is_numeric_dtype(frame[column]):
            levels = frame[column].value_counts().index.tolist()
            frame[column] = frame[column].map({level: code for code, level in enumerate(levels)})
            features.kinds[position], features.levels[position] = Kind.CATEGORY, levels
    return np.ascontiguousarray(frame.to_numpy(float)), y, features


def held_out(X, y):
    """Training X and y, then the fifth of the rows that tests them."""
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    return X[train], y[train], X[test], y[test]


def mixed_table(count, seed=0):
    """Three numbers, one of them often missing, a category of six levels, and a target."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(count, 3)), rng.integers(6, size=count)])
    y = X[:, 0] * X[:, 1] + X[:, 2] + np.array([0, 2, -1, 2, 0, -1])[X[:, 3].astype(int)]
    X[rng.random(count) < 0.2, 1] = np.nan
    return X, y, Features.plain(4, {3: 6})


QUALITY_TABLES = {
    "adult": ("adult.csv.gz", "income", ["split"]),
    "california_housing": ("california_housing.csv.gz", "median_house_value"),
    "letter": ("letter.csv.gz", "letter"),
}
