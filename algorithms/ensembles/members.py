"""What the algorithms that are made of other algorithms have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.catalogue import Member, member
from algorithms.errors import ParameterError
from algorithms.estimator import Explanation
from algorithms.parallel import chunks, distribute
from algorithms.roles import Classifier, Regressor

_ROLES = {"classification": Classifier, "regression": Regressor}
_MAX_NESTING = 12
_PROGRESS_STEPS = 5
_MIN_WAVE = 32


def build_member(spec: Member, task: str, seed: int) -> Any:
    """Build the unfitted estimator that `spec` describes, and check that it suits `task`."""
    if _deeper_than(_MAX_NESTING, spec):
        raise ParameterError("These algorithms are nested too deeply inside one another.")
    if not isinstance(estimator := member(spec, task, seed), _ROLES[task]):
        raise ParameterError(f"{type(estimator).__name__} is not for {task}.")
    return estimator


def fit_all(fit: Callable[[int], Any], count: int, progress: Progress) -> list[Any]:
    """Call `fit` with each number below `count`, on all cores or machines, reporting progress."""
    fitted: list[Any] = []
    for wave in chunks(count, max(_MIN_WAVE, count // _PROGRESS_STEPS)):
        fitted += distribute(fit, range(count)[wave])
        progress(len(fitted) / count)
    return fitted


def mean_explanation(members: Sequence[Any], shares: Floats, X: Matrix) -> Explanation | None:
    """Average the members' explanations, or return None if that would not explain their mean.

    A mean of log-odds, for example, is not the log-odds of the mean probability.
    """
    base, contributions = np.zeros(1), np.zeros(1)
    for estimator, share in zip(members, shares, strict=True):
        part = estimator.explain(X)
        if part is None or part.scale not in ("prediction", "probability"):
            return None
        base, contributions = base + share * part.base, contributions + share * part.contributions
    return Explanation(base, contributions, part.scale)


def total_parameters(members: Sequence[Any]) -> int | None:
    """Return how many numbers the members learned, or None if one of them cannot tell."""
    counts = [estimator.parameter_count() for estimator in members]
    return None if None in counts else sum(counts)


def _deeper_than(levels: int, value: Any) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return False
    inner = value.values() if isinstance(value, Mapping) else value
    return levels == 0 or any(_deeper_than(levels - 1, item) for item in inner)
