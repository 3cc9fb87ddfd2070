"""What each kind of job does."""

from collections.abc import Callable
from typing import TypeVar

from service.jobs import payloads
from service.jobs.context import JobContext, JobFunction, JobOutcome
from service.jobs.import_submission import DatasetImportPayload
from service.jobs.kinds.batch import predict_batch
from service.jobs.kinds.diagnose import diagnose
from service.jobs.kinds.evaluate import evaluate
from service.jobs.kinds.import_dataset import import_dataset
from service.jobs.kinds.import_model import import_model
from service.jobs.kinds.learn import learn
from service.jobs.kinds.recommendations import recommend_to_all
from service.jobs.kinds.train import train
from service.tasks.model_file import import_model_classes

# A job process imports this while it waits, so its first job has nothing left to import.
import_model_classes()

_Payload = TypeVar("_Payload", bound=payloads.Payload)


def _kind(
    payload: type[_Payload], run: Callable[[JobContext, _Payload], JobOutcome]
) -> dict[str, JobFunction]:
    """Pair a kind's name with its function, which is handed the job's payload in typed form."""
    return {payload.kind: lambda job: run(job, payload.read(job.request))}


KINDS: dict[str, JobFunction] = {
    **_kind(payloads.TrainPayload, train),
    **_kind(payloads.BatchPayload, predict_batch),
    **_kind(payloads.EvaluatePayload, evaluate),
    **_kind(payloads.DiagnosePayload, diagnose),
    **_kind(DatasetImportPayload, import_dataset),
    **_kind(payloads.ImportModelPayload, import_model),
    **_kind(payloads.LearnPayload, learn),
    **_kind(payloads.RecommendPayload, recommend_to_all),
}
