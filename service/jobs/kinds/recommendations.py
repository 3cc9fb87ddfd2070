"""The job of `POST /recommend/batch`: every user's best items, as a dataset."""

import numpy as np
import polars as pl

from algorithms.parallel import chunks
from service.errors import InvalidError
from service.jobs.context import JobContext, NewDataset, Outcome
from service.jobs.kinds.reading import read_model
from service.store.feedback import FeedbackLog
from service.store.references import name_of
from service.tables.ingest import store_frame
from service.tables.series import is_int64
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.updates import Updates

_ROWS_PER_SHARD = 200_000


def recommend_to_all(job: JobContext) -> Outcome:
    request, model = job.request, read_model(job, job.request["model"])
    assert isinstance(model, RecommendationModel)
    updates = Updates(model, FeedbackLog(job.store, name_of(request["model"])))
    updates.follow(request["feedback_end"] or 0)
    users = [*model.users.ids(np.arange(len(model.users))), *updates.newcomers()]
    allowed = updates.fetch(()).allowed(request["where"], request["candidates"], request["exclude"])
    # Feedback may have brought users with words for ids to a model of numbered ones.
    spell = int if all(map(is_int64, users)) else str
    types = spell, int, int if model.columns.item.type == "integer" else str, float
    names = model.columns.user.name, "rank", model.columns.item.name, "score"
    if len(set(names)) < len(names):
        names = "user", "rank", "item", "score"
    parts, n, served = [], request["n"], 0
    for shard in chunks(len(users), max(_ROWS_PER_SHARD // n, 1)):
        advisor, rows = updates.fetch(users[shard]), []
        for user in users[shard]:
            source, best = advisor.recommend(user, n, allowed, (), request["include_seen"])
            if source == "personal":
                served += 1
                rows += [(spell(user), rank, *pair) for rank, pair in enumerate(best, 1)]
        if rows:
            parts.append(job.scratch / f"{shard.start}.parquet")
            frame = pl.DataFrame(rows, dict(zip(names, types, strict=True)), orient="row")
            frame.write_parquet(parts[-1], compression="lz4")
        job.progress(0.9 * shard.stop / len(users))
    if not parts:
        raise InvalidError("No user has an item left to be recommended: loosen the filters.")
    path = job.scratch / "recommendations.parquet"
    stored = store_frame(pl.scan_parquet(parts, glob=False), path)
    return Outcome(
        {"model": request["model"], "users": served, "rows": stored.rows},
        dataset=NewDataset(request["name"], path, stored.model_dump(mode="json")),
    )
