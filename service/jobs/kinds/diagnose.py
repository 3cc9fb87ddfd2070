"""The job of `POST /diagnose`."""

from service.jobs.context import JobContext, Outcome
from service.jobs.kinds.reading import read_table, read_task
from service.jobs.kinds.results import plain_json
from service.tasks.request import TrainRequest
from service.training import diagnosis


def diagnose(job: JobContext) -> Outcome:
    request = TrainRequest.model_validate(job.request["train"])
    table = read_table(job, request.dataset)
    result = diagnosis.diagnose(read_task(job, request, table), table, job.progress)
    return Outcome(plain_json({"model": job.request["model"], **result}))
