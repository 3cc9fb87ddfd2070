"""A linear model's outputs, its explanations, and its coefficients in the user's units."""

from typing import Any

import numpy as np

from algorithms.arrays import Floats, Matrix, dense
from algorithms.errors import DamagedModelError
from algorithms.features import Features
from algorithms.linear.links import dense_outputs, sparse_outputs
from algorithms.parallel import chunks, parallel_map

_CHUNK_PRODUCTS = 2**19
_MAX_COEFFICIENTS_SHOWN = 1000


def outputs(X: Matrix, coef: Floats, intercept: Floats, link: int, width: int) -> Floats:
    """Return the `link` of X·coefᵀ + intercept, with `width` columns."""
    out = np.empty((X.shape[0], width))
    if not isinstance(X, np.ndarray):
        sparse_outputs(X.data, X.indices, X.indptr, coef, intercept, link, out)
    elif len(X) * coef.size <= _CHUNK_PRODUCTS:
        dense_outputs(X, coef, intercept, link, out)
    else:
        parts = chunks(len(X), 1 + _CHUNK_PRODUCTS // coef.size)
        parallel_map(lambda part: dense_outputs(X[part], coef, intercept, link, out[part]), parts)
    return out


def contributions(
    X: Matrix, coef: Floats, intercept: Floats, center: Floats
) -> tuple[Floats, Floats]:
    """Return the scores of the row `center`, and what each feature of each row adds to them."""
    return intercept + coef @ center, (dense(X) - center)[:, :, None] * coef.T


def in_user_units(
    coef: Floats, intercept: Floats, features: Features, labels: list[Any]
) -> dict[str, Any]:
    """Return the summary's `intercept` and `coefficients`, keyed by label if there are several.

    If there are very many features, only the most influential ones are listed.
    """
    unscaled = coef / features.scales
    intercepts = (intercept - unscaled @ features.offsets).tolist()
    if len(features) > _MAX_COEFFICIENTS_SHOWN:
        shown = np.argsort(-np.abs(coef).max(axis=0), kind="stable")[:_MAX_COEFFICIENTS_SHOWN]
        features, unscaled = features.take(shown), unscaled[:, shown]
    named = [features.by_name(row) for row in unscaled]
    if len(coef) == 1:
        return {"intercept": intercepts[0], "coefficients": named[0]}
    return {
        "intercept": dict(zip(map(str, labels), intercepts, strict=True)),
        "coefficients": dict(zip(map(str, labels), named, strict=True)),
    }


def require_shapes(*pairs: tuple[Any, tuple[int, ...]]) -> None:
    """Raise `DamagedModelError` unless each array has the shape that it is paired with."""
    if any(np.shape(array) != shape for array, shape in pairs):
        raise DamagedModelError("Its weights do not match its features and classes.")
