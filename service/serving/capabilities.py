"""Finds out whether a served model can do what a route asks, and refuses if it cannot."""

from typing import TypeVar

from service.errors import InvalidError
from service.serving.cache import Served
from service.tasks.capabilities import FactStore, Sampler, SimilaritySearch
from service.tasks.forecast.model import ForecastModel
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.tabular.feature_model import FeatureModel

Capability = TypeVar("Capability")

_REFUSALS: dict[type, str] = {
    RecommendationModel: (
        ", but this needs a recommender: ask it with /predict, or train one on a table of users "
        "and items."
    ),
    Sampler: ": only sequence and inference ones have samples.",
    ForecastModel: ', but this needs a forecaster: train one with "task": "forecast".',
    FactStore: ", which stores no facts.",
    SimilaritySearch: ", which has no similar items.",
    FeatureModel: ", but labels can be chosen only for a classifier.",
}


def require(served: Served, capability: type[Capability], *tasks: str) -> Capability:
    """Return the served model as a `capability`. If `tasks` are given, it must do one of them."""
    model = served.model
    if (not tasks or model.task in tasks) and isinstance(model, capability):
        return model
    raise InvalidError(f"{served.ref} is a {model.task} model{_REFUSALS[capability]}")
