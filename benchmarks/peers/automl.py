"""Fits one peer of the default model: `python -m benchmarks.peers.automl PEER TASK FOLDER`.

The folder holds `train.parquet`, whose target is `y`, and `test.parquet`. The peer leaves its
answers and its figures beside them. Every peer has its default settings and one thread.
"""

import json
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd


def lightgbm(train, classes, folder):
    import lightgbm

    types = {name: pd.CategoricalDtype(train[name].dropna().unique()) for name in _words(train)}

    def coded(table):
        # LightGBM refuses some characters in the names of columns.
        return table.astype(types).set_axis(range(table.shape[1]), axis=1)

    model = (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(n_jobs=1, verbose=-1)
    model.fit(coded(train.drop(columns="y")), train["y"])
    return lambda rows: (model.predict_proba if classes else model.predict)(coded(rows))


def catboost(train, classes, folder):
    import catboost

    gaps = dict.fromkeys(_words(train), "")
    kind = catboost.CatBoostClassifier if classes else catboost.CatBoostRegressor
    model = kind(thread_count=1, verbose=False, allow_writing_files=False, cat_features=list(gaps))
    model.fit(train.drop(columns="y").fillna(gaps), train["y"])
    return lambda rows: (model.predict_proba if classes else model.predict)(rows.fillna(gaps))


def autogluon(train, classes, folder, **options):
    from autogluon.tabular import TabularPredictor

    problem = ("binary" if train["y"].nunique() == 2 else "multiclass") if classes else "regression"
    metric = "log_loss" if classes else "root_mean_squared_error"
    model = TabularPredictor("y", problem, metric, path=str(folder / "model"), verbosity=0)
    model.fit(train, num_cpus=1, **options).persist()
    return (lambda rows: model.predict_proba(rows).sort_index(axis=1)) if classes else model.predict


def bagged_autogluon(train, classes, folder):
    one_by_one = {"fold_fitting_strategy": "sequential_local"}
    return autogluon(train, classes, folder, num_bag_folds=5, ag_args_ensemble=one_by_one)


def _words(train):
    return list(train.drop(columns="y").select_dtypes(exclude=["number", "bool"]))


def main(peer, task, folder):
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    fit, classes = globals()[peer], task == "classification"
    __import__("autogluon.tabular" if "autogluon" in peer else peer)  # Importing is not timed.
    start = time.process_time()
    answer = fit(train, classes, folder)
    seconds = time.process_time() - start
    np.save(folder / "answers", np.asarray(answer(test), float))
    row = timeit.repeat(lambda: answer(test[:1]), timer=time.process_time, number=1, repeat=5)
    figures = {"CPU s": seconds, "ms for 1 row": 1000 * float(np.median(row))}
    (folder / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:3], Path(sys.argv[3]))
