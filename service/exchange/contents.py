"""Looks through a model for the parts that hold training rows, or that do not fit together."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from algorithms.ensembles.averaging import AveragingClassifier, AveragingRegressor
from algorithms.errors import DamagedModelError
from algorithms.estimator import Estimator
from algorithms.features import Features
from algorithms.knowledge.graph import KnowledgeGraph
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.preprocessing.steps import PCAStep, PolynomialFeatures, SelectColumns, Step
from algorithms.preprocessing.tabular import TabularPreprocessor
from algorithms.recommend.base import Recommender
from algorithms.semisupervised.label_spreading import LabelSpreading
from algorithms.stored import Stored, stored_keys
from algorithms.svm.classifier import SupportVectorMachine
from service.tasks.forecast.model import ForecastModel
from service.tasks.model import Model
from service.tasks.tabular.feature_model import FeatureModel


def parts(value: Any) -> Iterator[Stored]:
    """Yield every stored object in `value`, outermost first."""
    if isinstance(value, Stored):
        yield value
        value = [vars(value).get(name) for name in stored_keys(type(value)).values()]
    if isinstance(value, dict):
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from parts(item)


def held_rows(model: Model) -> str | None:
    """Describe the training rows that a model needs in order to answer, if it needs any."""
    for part in parts(model):
        match part:
            case SupportVectorMachine() if vars(part).get("points_") is not None:
                return "its support vectors or landmarks, which are training rows"
            case LabelSpreading():
                return "the training rows that make up its graph"
            case Recommender():
                return "each user's id and history"
            case ForecastModel():
                return "the latest values of each series"
            case KnowledgeGraph():
                return "the facts that it was trained on"
    return None


def verify_whole(model: Model) -> None:
    """Check what `Stored.verify` leaves to trust in our own files.

    A kernel trusts the width of its input, and SciPy trusts the indices of a sparse matrix.
    """
    for part in parts(model):
        values = list(vars(part).values())
        if isinstance(part, Step):
            values.append(part.attribution())
        for matrix in filter(sparse.issparse, values):
            matrix.copy().check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise DamagedModelError("The rows of a sparse matrix in it are out of order.")
        if isinstance(part, Features):
            arrays = part.kinds, part.sources, part.offsets, part.scales
            sizes = {len(part.names), *map(len, arrays)}
            if len(sizes) > 1 or not np.isin(part.sources, range(-1, len(part.inputs))).all():
                raise DamagedModelError("Its features do not match its inputs.")
    if isinstance(model, FeatureModel):
        _verify_width(model.pipeline, len(model.encoder.features))


def _verify_width(stage: Pipeline | Step | Estimator, width: int) -> None:
    match stage:
        case Pipeline():
            for step in stage.steps_:
                _verify_width(step, width)
                width = len(step.features)
            _verify_width(stage.estimator, width)
            fits = len(stage.features) == width
        case SelectColumns():
            fits = (stage.width, len(stage.positions)) == (width, len(stage.features))
        case PolynomialFeatures():
            added = sum(map(len, stage.products)) + stage.roots * len(stage.numbers)
            fits = (stage.width, width + added) == (width, len(stage.features))
        case TabularPreprocessor():
            read = sorted([*stage.cells, *stage.wide, *stage.tokens])
            written = stage.dense_width + sum(stage.wide.values()) + len(stage.tokens)
            fits = (read, written) == (list(range(width)), len(stage.features))
        case PCAStep():
            fits = stage.projector.n_features_in_ == width
        case AveragingClassifier() | AveragingRegressor():
            for member in stage.members_:
                _verify_width(member, width)
            fits = stage.n_features_in_ == width
        case _:
            fits = isinstance(stage, Estimator) and stage.n_features_in_ == width
    if not fits:
        raise DamagedModelError("Its stages were fitted on different features.")
