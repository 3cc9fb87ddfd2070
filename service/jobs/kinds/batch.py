"""The job of `POST /predict/batch`, which writes a dataset of answers."""

import io
from functools import partial

import polars as pl
from sqlalchemy import Connection

from service.jobs.context import JobContext, JobOutcome, NewDataset, RestartError
from service.jobs.kinds.reading import open_dataset
from service.jobs.opening import open_model
from service.jobs.payloads import BatchPayload
from service.monitoring.batches import BatchRecorder, Observation, ShardObserver
from service.store.prediction_log import LogChangedError
from service.tables.ingest import store_frame
from service.tables.rows.opening import stream_table
from service.tables.rows.table import Table
from service.tables.stored import StoredTable
from service.tasks.model import Model, Options
from service.tasks.outputs import as_frame
from service.wording import warning_fields


def predict_batch(job: JobContext, payload: BatchPayload) -> JobOutcome:
    """Answer a dataset one shard at a time, and store the answers in the order of its rows."""
    opened = open_model(job, payload.model)
    model, options, keep = opened.model, payload.options, payload.keep
    source = open_dataset(job, payload.dataset)
    info = source.info
    warnings, parts, done = dict[str, None](), [], 0
    recorder = BatchRecorder(job.store, opened.ref, payload.dataset, info.rows, payload.id)
    table = stream_table(source, as_written=True)
    answer = partial(_answers, model, options, keep, recorder.observer)
    answered = table.whole().map(answer) if model.needs_whole(table) else table.distribute(answer)
    for observation, content, shard_warnings in answered:
        recorder.add(observation)
        parts.append(job.scratch / f"{done}.parquet")
        parts[-1].write_bytes(content)
        warnings |= dict.fromkeys(shard_warnings)
        job.progress(0.9 * (done := done + observation.rows) / info.rows)
    path = job.scratch / "answers.parquet"
    scans = [pl.scan_parquet(part, glob=False) for part in parts]
    kept = [column for column in info.columns if column.name in keep]
    stored = store_frame(pl.concat(scans, how="vertical_relaxed"), path, like=kept)
    publish_records = recorder.finish()

    def write(connection: Connection) -> None:
        try:
            publish_records(connection)
        except LogChangedError:
            raise RestartError("Logged rows were erased just as the job ended.") from None

    return JobOutcome(
        opened.identity() | {"rows": stored.rows} | warning_fields(list(warnings)[:100]),
        dataset=NewDataset(payload.name, StoredTable.from_file(path, stored)),
        write=write,
    )


def _answers(
    model: Model, options: Options, keep: list[str], observer: ShardObserver, shard: Table
) -> tuple[Observation, bytes, list[str]]:
    """Return what the monitor keeps of the shard, its answers as Parquet, and the warnings."""
    outputs, warnings = model.predict_table(shard, options)
    answers, content = as_frame(model.outputs, outputs), io.BytesIO()
    taken = {name: f"{name}_output" for name in answers.columns if name in keep}
    frame = pl.DataFrame([*map(shard.frame.get_column, keep), *answers.rename(taken)])
    frame.write_parquet(content, compression="lz4")
    return observer.observe(model, shard, outputs), content.getvalue(), warnings
