"""Turns the request's `threshold` into a number."""

from typing import Literal

from algorithms.arrays import Array, Floats
from algorithms.metrics import thresholds
from service.errors import InvalidError
from service.tasks.request import ThresholdGoal

Wanted = float | Literal["f1"] | ThresholdGoal


def needs_labels(wanted: Wanted | None) -> bool:
    return wanted == "f1" or (isinstance(wanted, ThresholdGoal) and wanted.share is None)


def require_probability(wanted: Wanted | None) -> None:
    if isinstance(wanted, float) and not 0 <= wanted <= 1:
        raise InvalidError(f"`threshold` is a probability from 0 to 1, not {wanted}.")


def from_scores(wanted: Wanted, training_scores: Floats) -> float:
    """A threshold that needs no labels."""
    if isinstance(wanted, ThresholdGoal):
        return thresholds.for_share(training_scores, wanted.share or 0)
    return float(wanted)


def from_labels(wanted: Wanted, truth: Array, scores: Floats) -> float:
    """The threshold that meets the goal on these labelled rows."""
    if not truth.any():
        raise InvalidError("No row that chooses the `threshold` is positive: give it as a number.")
    match wanted:
        case ThresholdGoal(precision=float(precision)):
            found = thresholds.for_precision(truth, scores, precision)
        case ThresholdGoal(recall=float(recall)):
            found = thresholds.for_recall(truth, scores, recall)
        case _:
            found = thresholds.best_f1(truth, scores)
    if found is None:
        raise InvalidError(
            "No `threshold` reaches that precision on the validation rows: lower it."
        )
    return found
