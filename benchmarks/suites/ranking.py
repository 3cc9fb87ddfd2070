"""The default recommender's rankings, through HTTP, beside the standard methods.

The events are the ratings that are likes. Each peer is tuned on the test events, which favours it.
"""

from functools import partial
from operator import itemgetter

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks import data, scores
from benchmarks.comparison import against
from benchmarks.peers import recommenders
from benchmarks.saved import saved
from benchmarks.sides import adapted
from benchmarks.suites.quality import rivals, trained
from benchmarks.suites.recommending import asking, rankings

SETS = {
    "movielens": ("movielens_100k", 4),
    "movietweetings": ("movietweetings_ratings", 7),
    "msweb": ("msweb_visits", None),
    "jester": ("jester_ratings", 5),
}
"""Each set's file, and its lowest rating that is a like."""
TIMED = ("movielens", "movietweetings")
ALS = "Implicit(implicit.als.AlternatingLeastSquares({}, {}, alpha={}, random_state=0))"
ALS_GRID = [(factors, *rest) for factors in (8, 32, 64) for rest in ((10, 1), (30, 3), (100, 10))]
PEERS = [
    "EASE, tuned",
    "item neighbours, tuned",
    "popularity, recent if timed",
    "implicit ALS, tuned",
]
_MEASURED_USERS = 3000
_SESSION = 5
_MARGIN = 0.02


def likes(run, name):
    """Return a set's likes in time order, with ties shuffled and ids numbered from 0."""
    file, liked_from = SETS[name]
    table = pl.read_csv(data.public(file), n_rows=20_000 if run.smoke else None)
    if liked_from:
        table = table.filter(pl.col("rating") >= liked_from).drop("rating")
    table = table.with_columns(pl.col("user_id", "item_id").rank("dense").cast(pl.Int64) - 1)
    table = table.sample(fraction=1, shuffle=True, seed=0)
    return table.sort("timestamp", maintain_order=True) if name in TIMED else table


def hold_out(table, split):
    """Hold out a fifth of the events of each user who has five: the latest, or random ones."""
    place, count = pl.int_range(pl.len()), pl.len().over("user_id")
    place = (place if split == "latest" else place.shuffle(seed=0)).over("user_id")
    is_test = table.select(place >= count - count // 5).to_series()
    return table.filter(~is_test), table.filter(is_test)


def top_ten(item_scores, seen):
    item_scores[seen.tocoo().coords] = -np.inf
    best = np.argpartition(-item_scores, 10)[:, :10]
    order = np.argsort(-np.take_along_axis(item_scores, best, 1))
    return np.take_along_axis(best, order, 1).tolist()


def ranking_problem(train, test):
    wanted = test.group_by("user_id").agg("item_id").sort("user_id")
    wanted = wanted.sample(min(len(wanted), _MEASURED_USERS), seed=0)
    users, truth = wanted["user_id"].to_numpy(), list(map(set, wanted["item_id"].to_list()))
    pairs = train.select("user_id", "item_id").to_numpy()
    return data.Problem(pairs, np.ones(len(train)), users[:, None], truth)


def tuned_peers(run, problem, train):
    """Return the figures of each peer at the best point of its grid."""
    seen, users = sparse.csr_array((problem.y.astype(np.float32), problem.X.T)), problem.test[:, 0]
    days = train["timestamp"].to_numpy() / 86_400 if "timestamp" in train.columns else None
    grids = [
        recommenders.ease(seen, users),
        recommenders.item_neighbors(seen, users),
        recommenders.popularity(problem.X[:, 1], days, (len(users), seen.shape[1])),
    ]
    tried = [[scores.ndcg(problem, top_ten(one, seen[users])) for one in grid] for grid in grids]
    sides = [adapted("implicit", "models", ALS.format(*point)) for point in ALS_GRID]
    tried.append([figures for _, figures, _ in rivals(run, sides, problem, scores.ndcg)])
    if errors := [figures["error"] for figures in tried[-1] if "error" in figures]:
        raise RuntimeError(f"implicit: {errors[0]}")
    return {
        peer: max(grid, key=itemgetter("NDCG@10")) for peer, grid in zip(PEERS, tried, strict=True)
    }


def ranking(name, split, run):
    train, test = hold_out(likes(run, name), split)
    problem = ranking_problem(train, test)
    # A random holdout asks what else a user likes, not what comes next, so it is given no times.
    train = train if split == "latest" else train.select("user_id", "item_id")
    server, model, seconds = trained(run, train, task="recommendation")
    ours = scores.ndcg(problem, rankings(asking(server, model, problem.test[:, 0])))
    wanted, measure = list(filter(run.wants, PEERS)), partial(tuned_peers, run, problem, train)
    best = saved(f"{name}.{split}.recommenders", [train, test], measure) if wanted else {}
    peers = [(peer, best[peer], _MARGIN * best[peer]["NDCG@10"]) for peer in wanted]
    return against(f"the default, {split} events held out", "NDCG@10", ours | seconds, peers)


def next_item_problem(table, is_later):
    """Return the events of four users in five, and runs of the others' items with each next one.

    If `is_later`, the latest fifth of all events are not trained on, and hold every next item.
    """
    is_new = pl.col("user_id") % 5 == 0
    table = table.with_columns(is_late=pl.int_range(pl.len()) >= 0.8 * pl.len())
    visitors = table.filter(is_new)
    runs = [
        items[start : start + _SESSION + 1]
        for items, late in zip(_sequences(visitors), _sequences(visitors, "is_late"), strict=True)
        for start in range(len(items) - _SESSION)
        if late[start + _SESSION] or not is_later
    ]
    runs = np.random.default_rng(0).permutation(runs)[:_MEASURED_USERS]
    train = table.filter(~is_new, ~(pl.col("is_late") & is_later)).drop("is_late")
    return train, runs[:, :-1], runs[:, -1]


def hit_rate(lists, following):
    return {"hit@10": np.mean([item in best for item, best in zip(following, lists, strict=True)])}


def counts_peer(train, sessions, following, item_count):
    places = np.arange(sessions.size) // _SESSION, sessions.ravel()
    seen = sparse.csr_array((np.ones(sessions.size), places))
    grid = recommenders.sequential_counts(_sequences(train), sessions, item_count)
    tried = (hit_rate(top_ten(one, seen), following) for one in grid)
    return max(tried, key=itemgetter("hit@10"))


def next_item(name, is_later, run):
    table = likes(run, name)
    train, sessions, following = next_item_problem(table, is_later)
    server, model, seconds = trained(run, train, task="recommendation")
    bodies = ({"model": model, "history": session} for session in sessions.tolist())
    answers = (server.post("/recommend", json=body).json()["recommendations"] for body in bodies)
    ours = hit_rate([[entry["item"] for entry in answer] for answer in answers], following)
    peers = []
    if run.wants(peer := "decayed sequential counts, tuned"):
        measure = partial(counts_peer, train, sessions, following, table["item_id"].max() + 1)
        peers = [(peer, saved(f"{name}.next.counts", [train, table], measure), 0)]
    return against("the default, a visitor's next item", "hit@10", ours | seconds, peers)


def _sequences(table, column="item_id"):
    return table.group_by("user_id").agg(column).sort("user_id")[column].to_list()


CASES = {
    **{f"quality.ranking.{name}.random": partial(ranking, name, "random") for name in SETS},
    **{f"quality.ranking.{name}.latest": partial(ranking, name, "latest") for name in TIMED},
    **{f"quality.ranking.{name}.next": partial(next_item, name, False) for name in TIMED},
    **{f"quality.ranking.{name}.next_later": partial(next_item, name, True) for name in TIMED},
}
