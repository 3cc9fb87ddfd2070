"""The default anomaly detector beside PyOD's, fitted without labels and asked through HTTP.

The peers get standardised numbers and one-hot categories. The defaults were chosen on the `TUNING`
tables and the fleets of seeds 0 and 1. One more detector was added after the results on the
`CHECKING` tables had been seen, so those are not wholly held out.
"""

from functools import partial
from statistics import mean

import numpy as np
import polars as pl
from sklearn import metrics

from benchmarks import data, tables
from benchmarks.comparison import against, within
from benchmarks.sides import adapted, merged, ours, take_turns
from benchmarks.suites.quality import answers, trained
from tests.fleets import KINDS, fleet

TUNING = [
    *("anomaly_thyroid", "anomaly_annthyroid", "anomalies/breastw", "anomalies/glass"),
    *("anomalies/landsat", "anomalies/pima", "anomalies/spambase"),
]
CHECKING = [
    *("anomaly_mammography", "anomaly_shuttle", "anomalies/cardiotocography"),
    *("anomalies/magic_gamma", "anomalies/stamps", "anomalies/wdbc", "anomalies/yeast"),
]
PEERS = [
    adapted(f"PyOD {name.partition('(')[0]}", "pyod", f"PyOD(pyod.models.{module}.{name})", None)
    for module, name in [
        ("iforest", "IForest(random_state=0)"),
        ("ecod", "ECOD()"),
        ("knn", "KNN()"),
        ("lof", "LOF()"),
    ]
]
_MARGIN = 0.03
_TRAINING_SHARE = 0.6
_PLANTED_ROWS = 300


def normalities(run, parts, peers_parts):
    """Yield each side's name and its scores of the test rows, where lower is more anomalous."""
    server, model, _ = trained(run, parts.train.drop("y"), task="anomaly")
    yield "fitserve", -answers(server, model, parts.test.drop("y"), "scores")
    problem = tables.encoded("", peers_parts)
    for peer in PEERS:
        if run.wants(peer.name):
            [[turn]] = take_turns(run, [peer], problem, _as_given, "score_samples", 1, warm=False)
            if "error" in turn:
                raise RuntimeError(f"{peer.name}: {turn['error']}")
            yield peer.name, turn["scores"]


def _as_given(problem, scores):
    return {"scores": scores}


def public(names, run):
    """Compare on each table, and then with the peer whose mean over the tables is best."""
    figures = {}
    for name in names[: run.turns(len(names))]:
        table = tables.read(run, name).rename({"is_anomaly": "y"})
        cut = int(_TRAINING_SHARE * len(table))
        parts = tables.Parts(table[:cut], table[cut:])
        for side, normality in normalities(run, parts, parts):
            figures.setdefault(side, []).append(
                {
                    "ROC AUC": metrics.roc_auc_score(parts.test["y"], -normality),
                    "AP": metrics.average_precision_score(parts.test["y"], -normality),
                }
            )
        mine, *theirs = ((side, turns[-1], None) for side, turns in figures.items())
        yield from against(name.split("/")[-1], "ROC AUC", mine[1], theirs)
    mine, *theirs = ((side, merged(turns, mean), _MARGIN) for side, turns in figures.items())
    for unit in mine[1]:
        best = sorted(theirs, key=lambda peer: peer[1][unit])[-1:]
        yield from against(f"mean {unit}, against the best peer", unit, mine[1], best)


def fleets(seed, run):
    """Train on four weeks and ask half a year later, at the threshold that should flag 1%.

    A peer's threshold is set to flag just 1% of the later normal rows, which favours it.
    """
    count = run.rows(10_000)
    planted = [fleet(_PLANTED_ROWS, 200, kind, seed) for kind in KINDS]
    later = pl.concat([fleet(count, 200, seed=seed), *planted])
    parts = [part.with_columns(y=0) for part in (fleet(count, seed=seed), later)]
    at = pl.col("at")
    written = [part.with_columns(at.cast(pl.String)) for part in parts]
    calendar = [part.with_columns(at=at.dt.hour(), weekday=at.dt.weekday()) for part in parts]
    flags = {}
    for side, normality in normalities(run, tables.Parts(*written), tables.Parts(*calendar)):
        limit = -2 if side == "fitserve" else np.quantile(normality[:count], 0.01)
        flags[side] = normality < limit
    passed = {"specificity": 1 - flags["fitserve"][:count].mean()}
    yield within("normal rows", "specificity", passed, 0.98)
    for number, kind in enumerate(KINDS):
        rows = slice(count + number * _PLANTED_ROWS, count + (number + 1) * _PLANTED_ROWS)
        mine, *theirs = ((side, {"recall": one[rows].mean()}, None) for side, one in flags.items())
        yield within(kind, "recall", mine[1], 0.9)
        if theirs:
            yield from against(kind, "recall", mine[1], theirs)


def one_row(columns, run):
    problem = data.outliers(run.rows(10_000), columns)
    sides = [ours("algorithms.anomaly.ensemble.AnomalyEnsemble()")]
    sides += [peer for peer in PEERS if run.wants(peer.name)]
    turns = take_turns(run, sides, problem, lambda *_: {}, "score_samples", 2)
    mine, *theirs = (
        (side.name, one if "error" in one else {"ms": 1000 * one["row"], "s": one["fit"]}, None)
        for side, one in zip(sides, map(merged, turns), strict=True)
    )
    yield within("score 1 row", "ms", mine[1], 0.1)
    if theirs:
        yield from against("score 1 row", "ms", mine[1], theirs)


CASES = {
    "anomalies.tuning": partial(public, TUNING),
    "anomalies.checking": partial(public, CHECKING),
    **{f"anomalies.fleet_{seed}": partial(fleets, seed) for seed in (3, 4)},
    **{f"anomalies.one_row_of_{columns}": partial(one_row, columns) for columns in (10, 50)},
}
