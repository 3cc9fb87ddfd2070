"""The capacity of a family of classifiers, in the theory of Vapnik and Chervonenkis."""

import math
from itertools import product
from typing import Any

import numpy as np

from algorithms.errors import FitError
from algorithms.roles import Classifier

_MAX_POINTS = 12


def generalisation_bound(vc_dimension: int, rows: int, confidence: float = 0.95) -> float:
    """Bound the gap between the true and the training error rate, with this confidence.

    It is √(8/m · ln(4 Π(2m)/δ)) for m rows, with the growth function Π(n) ≤ (en/d)ᵈ of Sauer's
    lemma. It holds for any distribution, so it is loose: a bound of 1 or more says nothing.
    """
    points, dimension = 2 * rows, max(vc_dimension, 1)
    if points > dimension:
        log_growth = dimension * math.log(math.e * points / dimension)
    else:
        log_growth = points * math.log(2)
    return math.sqrt(8 / rows * (log_growth + math.log(4 / (1 - confidence))))


def shatters(classifier: Classifier, points: Any) -> bool:
    """Test whether `classifier` learns every two-class labelling of `points` without error.

    This tests the fit, not only its family: a strong penalty can fail where the family would not.
    """
    if len(points) > _MAX_POINTS:
        raise FitError(f"Give at most {_MAX_POINTS} points: each doubles the number of fits.")
    return all(
        np.array_equal(classifier.clone().fit(points, labels).predict(points), labels)
        for labels in product((0, 1), repeat=len(points))
    )
