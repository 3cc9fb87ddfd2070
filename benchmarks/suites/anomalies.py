"""The default anomaly detector beside PyOD's, fitted without labels and asked through HTTP.

The peers get standardised numbers and one-hot categories. The defaults were chosen on the `TUNING`
tables and the fleets of seeds 0 and 1, and not on the `HELD_OUT` tables or the other fleets.
"""

from functools import partial
from statistics import mean

import numpy as np
import polars as pl
from sklearn import metrics

from benchmarks import data, outliers, tables
from benchmarks.comparison import against, within
from benchmarks.saved import saved
from benchmarks.sides import adapted, merged, ours, take_turns
from benchmarks.suites.quality import answers, trained
from tests.fleets import KINDS, fleet

PEERS = {
    "PyOD IForest": "pyod.models.iforest.IForest(random_state=0)",
    "PyOD ECOD": "pyod.models.ecod.ECOD()",
    "PyOD KNN": "pyod.models.knn.KNN()",
    "PyOD LOF": "pyod.models.lof.LOF()",
}
_MARGIN = 0.03
_PLANTED_ROWS = 300


def peers_scores(run, parts):
    """Return each wanted peer's scores of the test rows. All of them are fitted in one process."""

    def measure():
        side = adapted("PyOD", "pyod", f"PyOD({', '.join(PEERS.values())})")
        problem = tables.encoded("", parts)
        [[turn]] = take_turns(run, [side], problem, _by_peer, "scores", 1, warm=False)
        if "error" in turn:
            raise RuntimeError(f"PyOD: {turn['error']}")
        return {peer: turn[peer] for peer in PEERS}

    wanted = list(filter(run.wants, PEERS))
    scores = saved("anomalies.pyod", parts, measure) if wanted else {}
    return {peer: np.array(scores[peer]) for peer in wanted}


def all_scores(run, parts, peers_parts):
    """Return each side's scores of the test rows, ours first."""
    server, model, _ = trained(run, parts.train.drop("y"), task="anomaly")
    mine = answers(server, model, parts.test.drop("y"), "scores")
    return {"fitserve": mine} | peers_scores(run, peers_parts)


def _by_peer(problem, scores):
    return dict(zip(PEERS, scores.tolist(), strict=True))


def public(names, run):
    """Compare on each table, and then with the peer whose mean over the tables is best."""
    figures = {}
    for name in names[: run.turns(len(names))]:
        parts = outliers.train_test_split(run, name)
        for side, scores in all_scores(run, parts, parts).items():
            figures.setdefault(side, []).append(
                {
                    "ROC AUC": metrics.roc_auc_score(parts.test["y"], scores),
                    "AP": metrics.average_precision_score(parts.test["y"], scores),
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
    for side, scores in all_scores(run, tables.Parts(*written), tables.Parts(*calendar)).items():
        flags[side] = scores > (2 if side == "fitserve" else np.quantile(scores[:count], 0.99))
    passed = {"specificity": 1 - flags["fitserve"][:count].mean()}
    yield within("normal rows", "specificity", passed, 0.98)
    for number, kind in enumerate(KINDS):
        rows = slice(count + number * _PLANTED_ROWS, count + (number + 1) * _PLANTED_ROWS)
        mine, *theirs = ((side, {"recall": one[rows].mean()}, None) for side, one in flags.items())
        yield within(kind, "recall", mine[1], 0.9)
        if theirs:
            yield from against(kind, "recall", mine[1], theirs)


def later_flights(run):
    """Train on January to April, and count how many flights of the later months pass."""
    table = tables.read(run, "flights_2013").drop("flight_id", "cancelled")
    is_early = pl.col("departs") < "2013-05"
    server, model, _ = trained(run, table.filter(is_early), task="anomaly")
    flags = answers(server, model, table.filter(~is_early))
    yield within("May to December", "specificity", {"specificity": 1 - flags.mean()}, 0.98)


def one_row(columns, run):
    problem = data.outliers(run.rows(10_000), columns)
    sides = [ours("algorithms.anomaly.ensemble.AnomalyEnsemble()")]
    sides += [adapted(peer, "pyod", f"PyOD({PEERS[peer]})") for peer in filter(run.wants, PEERS)]
    turns = take_turns(run, sides, problem, lambda *_: {}, "scores", 2)
    mine, *theirs = (
        (side.name, one if "error" in one else {"ms": 1000 * one["row"], "s": one["fit"]}, None)
        for side, one in zip(sides, map(merged, turns), strict=True)
    )
    yield within("score 1 row", "ms", mine[1], 0.1)
    if theirs:
        yield from against("score 1 row", "ms", mine[1], theirs)


CASES = {
    "anomalies.tuning": partial(public, outliers.TUNING),
    "anomalies.held_out": partial(public, list(outliers.HELD_OUT)),
    **{f"anomalies.fleet_{seed}": partial(fleets, seed) for seed in (3, 4)},
    "anomalies.later_flights": later_flights,
    **{f"anomalies.one_row_of_{columns}": partial(one_row, columns) for columns in (10, 50)},
}
