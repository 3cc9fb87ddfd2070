"""The job of `POST /diagnose`."""

from service.jobs.context import JobContext, Outcome
from service.jobs.kinds.reading import read_table, read_task
from service.jobs.kinds.results import plain_json
from service.jobs.payloads import DiagnosePayload
from service.training import diagnosis


def diagnose(job: JobContext, payload: DiagnosePayload) -> Outcome:
    request = payload.train
    table = read_table(job, request.dataset)
    result = diagnosis.diagnose(read_task(job, request, table), table, job.progress)
    return Outcome(plain_json({"model": payload.model, **result}))
