"""The job of `POST /evaluate`."""

from service.jobs.context import JobContext, Outcome
from service.jobs.kinds.reading import read_model, read_table
from service.jobs.kinds.results import plain_json
from service.tasks.registry import task_class


def evaluate(job: JobContext) -> Outcome:
    model, table = read_model(job, job.request["model"]), read_table(job, job.request["dataset"])
    if not task_class(model.task).streams:
        table = table.whole()
    seen = model.trained_on(table)
    unseen = table.where(~seen)
    warnings = [] if unseen else ["The model was trained on all of these rows: give it new ones."]
    if model.fingerprints and (share := model.fingerprints.false_share) and seen.any():
        warnings.append(
            f"The model was trained on so many rows that about {share:.3%} of new ones, at random, "
            "are counted among them."
        )
    result = {
        "model": job.request["model"],
        "metrics": model.measure(unseen) if unseen else None,
        "rows": len(unseen),
        "trained_rows": int(seen.sum()),
        "warnings": warnings,
    }
    return Outcome(plain_json(result))
