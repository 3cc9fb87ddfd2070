"""The job of `POST /predict/batch`: a dataset of answers, row for row, a shard at a time."""

import polars as pl

from algorithms.parallel import chunks
from service.jobs.context import JobContext, NewDataset, Outcome
from service.jobs.kinds.reading import locate_table, read_model
from service.tables.cells import FrameCells
from service.tables.ingest import store_frame
from service.tasks.model import Options
from service.tasks.outputs import as_frame

_SHARD_CELLS = 4_000_000


def predict_batch(job: JobContext) -> Outcome:
    model, options = read_model(job, job.request["model"]), Options(**job.request["options"])
    source, info = locate_table(job, job.request["dataset"])
    keep, warnings, parts = job.request["keep"], {}, []
    for rows in chunks(info.rows, _SHARD_CELLS // len(info.columns)):
        frame = pl.scan_parquet(source, glob=False)[rows].collect()
        cells = FrameCells(frame, info.columns, rows.start)
        answers = as_frame(model, model.predict(cells, options))
        taken = {name: f"{name}_output" for name in answers.columns if name in keep}
        parts.append(job.scratch / f"{rows.start}.parquet")
        pl.DataFrame([*frame[keep], *answers.rename(taken)]).write_parquet(
            parts[-1], compression="lz4"
        )
        warnings |= dict.fromkeys(cells.warnings)
        job.progress(0.9 * rows.stop / info.rows)
    path = job.scratch / "answers.parquet"
    scans = [pl.scan_parquet(part, glob=False) for part in parts]
    kept = [column for column in info.columns if column.name in keep]
    stored = store_frame(pl.concat(scans, how="vertical_relaxed"), path, like=kept)
    return Outcome(
        {"model": job.request["model"], "rows": stored.rows, "warnings": list(warnings)[:100]},
        dataset=NewDataset(job.request["name"], path, stored.model_dump(mode="json")),
    )
