"""How a model that learns online is doing."""

from fastapi import APIRouter

from service.api.auth.permissions import requires
from service.api.backend import BackendOf
from service.api.common.schemas import ModelRef, Schema
from service.api.http.checked_route import CheckedRoute
from service.errors import InvalidError
from service.store import checkpoints

router = APIRouter(tags=["Feedback"], route_class=CheckedRoute)

_NO_PROGRESS = {
    "overlay": "uses feedback at once, so it has no progress to show: the `feedback` in each of "
    "its answers is the last entry that the answer reflects.",
    "keep": "keeps its feedback for the next training. A classifier or a regressor learns while it "
    'serves if it is trained with "online": true.',
}


class Learning(Schema):
    """What a version behind an alias has learned since it was trained."""

    model: str
    """The exact version."""
    feedback: int
    """The last entry of the feedback log that it has taken in."""
    rows: int = 0
    """How many rows that is."""
    metrics: dict[str, float] = {}
    """Its metrics on those rows, each of which it predicted before it learned from it."""


@router.get("/models/{ref}/learning")
@requires("any", "model")
def get_learning(ref: ModelRef, backend: BackendOf) -> Learning:
    """Show the progress and metrics of a model that learns from `/feedback` as it serves."""
    model = backend.store.models.get(ref)
    with backend.store.database.read() as connection:
        last = checkpoints.latest(connection, model.name).get((model.name, model.version))
    if last is None and model.feedback_policy != "learn_online":
        raise InvalidError(f"{model.ref} {_NO_PROGRESS[model.feedback_policy]}")
    if last is None:
        return Learning(model=model.ref, feedback=model.card.feedback)
    rows, metrics = last.state["rows"], last.state["metrics"]
    return Learning(model=model.ref, feedback=last.position, rows=rows, metrics=metrics)
