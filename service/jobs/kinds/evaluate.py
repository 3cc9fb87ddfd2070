"""The job of `POST /evaluate`."""

from service.jobs.context import JobContext, Outcome
from service.jobs.kinds.reading import read_model, read_table
from service.jobs.kinds.train import plain_json


def evaluate(job: JobContext) -> Outcome:
    model, table = read_model(job, job.request["model"]), read_table(job, job.request["dataset"])
    seen = model.trained_on(table)
    unseen = table.where(~seen)
    result = {
        "model": job.request["model"],
        "metrics": model.measure(unseen) if unseen else None,
        "rows": len(unseen),
        "trained_rows": int(seen.sum()),
        "warnings": []
        if unseen
        else ["The model was trained on all of these rows: give it new ones."],
    }
    return Outcome(plain_json(result))
