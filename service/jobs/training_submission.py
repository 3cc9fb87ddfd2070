"""Turns a request to train into the job to queue, for a route or for a schedule."""

from service.jobs.payloads import TrainPayload
from service.store.feedback import FeedbackLog
from service.store.jobs import Submission
from service.store.models import Purpose
from service.store.store import Store
from service.tasks.request import TrainRequest
from service.training.planning import plan_training
from service.wording import columns_of


def training_submission(store: Store, request: TrainRequest) -> Submission:
    """Plan a training on the datasets and the feedback that there are now."""
    plan = plan_training(store, request)
    payload = TrainPayload(
        train=plan.task.request,
        feedback_end=FeedbackLog(store, plan.name).end(),
        submitted=request.model_dump(mode="json", exclude_unset=True),
        warnings=plan.warnings,
        warning_columns=columns_of(plan.warnings),
    )
    purpose = Purpose(plan.task.name, plan.task.target)
    return payload.submission(plan.name, plan.datasets, trains=purpose)
