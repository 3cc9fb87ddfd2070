"""The job of `POST /recommend/batch`, which writes every user's best items as a dataset."""

import polars as pl

from algorithms.parallel import chunks
from service.errors import InvalidError
from service.jobs.context import JobContext, JobOutcome, NewDataset
from service.jobs.opening import open_model
from service.jobs.payloads import RecommendPayload
from service.tables.ingest import store_frame
from service.tables.series import is_int64
from service.tables.stored import StoredTable
from service.tasks.recommendation.boosts import Multipliers
from service.tasks.recommendation.model import RecommendationModel

_ROWS_PER_SHARD = 200_000


def recommend_to_all(job: JobContext, payload: RecommendPayload) -> JobOutcome:
    """Write a row for each user and rank. Users with no history are left out."""
    opened = open_model(job, payload.model)
    model = opened.model
    assert isinstance(model, RecommendationModel)
    view, users = model.view, model.view.all_users()
    allowed = view.allowed(payload.where, payload.candidates, payload.exclude)
    boosts = Multipliers.of(payload.boost, view.catalogue)
    # Feedback may have brought users with words for ids to a model of numbered ones.
    user_type = int if all(map(is_int64, users)) else str
    types = user_type, int, int if model.columns.item.type == "integer" else str, float
    names = model.columns.user.name, "rank", model.columns.item.name, "score"
    if len(set(names)) < len(names):
        names = "user", "rank", "item", "score"
    parts, ranked_users = [], 0
    for shard in chunks(len(users), max(_ROWS_PER_SHARD // payload.n, 1)):
        rows = []
        for user in users[shard]:
            source, best = view.recommend(
                user, payload.n, allowed, (), payload.include_seen, boosts
            )
            if source == "personal":
                ranked_users += 1
                rows += [(user_type(user), rank, *pair) for rank, pair in enumerate(best, 1)]
        if rows:
            parts.append(job.scratch / f"{shard.start}.parquet")
            frame = pl.DataFrame(rows, dict(zip(names, types, strict=True)), orient="row")
            frame.write_parquet(parts[-1], compression="lz4")
        job.progress(0.9 * shard.stop / len(users))
    if not parts:
        raise InvalidError("No user has an item left to be recommended: loosen the filters.")
    path = job.scratch / "recommendations.parquet"
    stored = store_frame(pl.scan_parquet(parts, glob=False), path)
    return JobOutcome(
        opened.identity() | {"users": ranked_users, "rows": stored.rows},
        dataset=NewDataset(payload.name, StoredTable.from_file(path, stored)),
    )
