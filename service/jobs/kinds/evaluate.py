"""The job of `POST /evaluate`."""

import numpy as np

from service.errors import InvalidError
from service.jobs.context import JobContext, JobOutcome
from service.jobs.kinds.reading import read_table
from service.jobs.kinds.results import plain_json
from service.jobs.opening import open_model, training_rows
from service.jobs.payloads import EvaluatePayload
from service.tasks.columns import columns_to_read
from service.tasks.registry import task_class
from service.wording import warning_fields


def evaluate(job: JobContext, payload: EvaluatePayload) -> JobOutcome:
    """Measure every version on the same rows: by default, those that none was trained on."""
    versions = [open_model(job, pinned) for pinned in (payload.model, *payload.others)]
    models = [version.model for version in versions]
    used = [input.name for model in models for input in model.training_inputs]
    used += [input.name for model in models for input in model.optional_inputs]
    columns = columns_to_read(job.store.datasets.get(payload.dataset).info.columns, used)
    table = read_table(job, payload.dataset, columns, as_written=True)
    if not all(task_class(model.task).streams for model in models):
        table = table.whole()
    seen = np.logical_or.reduce([training_rows(job, version, table) for version in versions])
    labelled = np.logical_and.reduce([model.labelled_rows(table) for model in models])
    if not labelled.any():
        raise InvalidError("None of the rows has a value in the target column.")
    rows = table.where(labelled & (payload.all_rows | ~seen))

    warnings = [warning for model in models for warning in model.label_warnings(table)]
    if not labelled.all():
        has_weights = any(model.optional_inputs and model.task != "forecast" for model in models)
        weighted = " or a weight of 0" * has_weights
        warnings.append(
            f"Rows with an empty target{weighted} were left out: {(~labelled).sum():,}."
        )
    if not rows:
        warnings.append(
            'These are all training rows: give new ones, or measure them with "rows": "all".'
        )
    elif payload.all_rows and seen.any():
        warnings.append(f"{seen.sum():,} of the rows are training rows, which flatter a model.")
    false_share = max(m.fingerprints.false_share if m.fingerprints else 0 for m in models)
    if false_share and seen.any():
        warnings.append(
            f"The model was trained on so many rows that about {false_share:.3%} of new ones, at "
            "random, are counted among them."
        )
    measured = [
        version.identity()
        | {"metrics": version.model.measure_within(rows, table) if rows else None}
        for version in versions
    ]
    counts = {"rows": len(rows), "trained_rows": int(seen.sum())}
    said = warning_fields(warnings)
    return JobOutcome(plain_json(measured[0] | {"models": measured} | counts | said))
