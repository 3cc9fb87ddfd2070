"""What each kind of job does."""

from service.jobs.context import Kind
from service.jobs.kinds.batch import predict_batch
from service.jobs.kinds.diagnose import diagnose
from service.jobs.kinds.evaluate import evaluate
from service.jobs.kinds.learn import learn
from service.jobs.kinds.recommendations import recommend_to_all
from service.jobs.kinds.train import train
from service.tasks.model_file import import_model_classes

# A job process imports this while it waits, so its first job has nothing left to import.
import_model_classes()

KINDS: dict[str, Kind] = {
    "train": train,
    "batch": predict_batch,
    "evaluate": evaluate,
    "diagnose": diagnose,
    "learn": learn,
    "recommend": recommend_to_all,
}
