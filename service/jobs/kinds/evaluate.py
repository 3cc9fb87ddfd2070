"""The job of `POST /evaluate`."""

from service.jobs.context import JobContext, Outcome
from service.jobs.kinds.reading import read_table
from service.jobs.kinds.results import plain_json
from service.jobs.opening import open_model
from service.jobs.payloads import EvaluatePayload
from service.tasks.registry import task_class


def evaluate(job: JobContext, payload: EvaluatePayload) -> Outcome:
    opened = open_model(job, payload.model)
    model, table = opened.model, read_table(job, payload.dataset)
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
        **opened.identity(),
        "metrics": model.measure(unseen) if unseen else None,
        "rows": len(unseen),
        "trained_rows": int(seen.sum()),
        "warnings": warnings,
    }
    return Outcome(plain_json(result))
