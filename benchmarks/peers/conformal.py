"""Runs MAPIE round LightGBM: `python -m benchmarks.peers.conformal METHOD LEVEL FOLDER`.

The folder holds `train.parquet`, whose target is `y`, and `test.parquet`. The bounds are saved
beside them, as rows by two.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mapie.regression import CrossConformalRegressor, SplitConformalRegressor


def split(model, level, X, y):
    cut = len(y) * 4 // 5
    peer = SplitConformalRegressor(model, level, prefit=False).fit(X[:cut], y[:cut])
    return peer.conformalize(X[cut:], y[cut:])


def cross(model, level, X, y):
    return CrossConformalRegressor(model, level, cv=5).fit_conformalize(X, y)


def main(method, level, folder):
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    rows = pd.concat([train.drop(columns="y"), test], ignore_index=True)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "category"))
    model = LGBMRegressor(n_jobs=1, verbose=-1)
    peer = globals()[method](model, level, rows[: len(train)], train["y"])
    np.save(folder / "bounds", peer.predict_interval(rows[len(train) :])[1][:, :, 0])


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
