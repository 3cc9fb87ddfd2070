"""Decides what a new version will do with feedback. The choice is stored with the version."""

from service.store.models import FeedbackPolicy
from service.tasks.forecast.model import ForecastModel
from service.tasks.model import Model
from service.tasks.recommendation.model import RecommendationModel


def feedback_policy(model: Model, online: bool) -> FeedbackPolicy:
    """Return the policy of a model whose training request did or did not ask for `online`.

    Feedback changes live answers only when that was asked for. Choosing a recommender, a bandit
    or a forecaster is such a request, since none is of much use without feedback.
    """
    if isinstance(model, RecommendationModel | ForecastModel):
        return "overlay"
    if model.learns_online and (online or model.task == "policy"):
        return "learn_online"
    return "keep"
