"""The job of `POST /diagnose`."""

from service.jobs.context import JobContext, JobOutcome
from service.jobs.kinds.reading import read_table, read_task
from service.jobs.kinds.results import plain_json
from service.jobs.payloads import DiagnosePayload
from service.tasks.tabular.supervised import SupervisedTask
from service.training import diagnosis


def diagnose(job: JobContext, payload: DiagnosePayload) -> JobOutcome:
    task = read_task(job, payload.train)
    assert isinstance(task, SupervisedTask)
    result = diagnosis.diagnose(task, read_table(job, payload.train.dataset), job.progress)
    return JobOutcome(plain_json({"model": payload.model, **result}))
