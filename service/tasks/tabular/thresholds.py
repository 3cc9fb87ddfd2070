"""Chooses the threshold above which a score becomes a yes, and carries it over to a refit."""

from dataclasses import replace
from typing import Literal, NamedTuple, Protocol

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.metrics import thresholds
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.data import PreparedData
from service.tasks.request import ThresholdGoal
from service.tasks.splits import TRAIN

Wanted = float | Literal["f1"] | ThresholdGoal

_RECENT_ROWS = 20_000


class Scores(NamedTuple):
    """Whether each labelled row is truly a yes, with its score and its weight."""

    truth: Array
    scores: Floats
    weight: Floats

    def scored(self, table: Table) -> "Scores":
        """Return these scores, so that ones computed in advance can serve as a `ScoringModel`."""
        return self


class ScoringModel(Protocol):
    """A model that compares a score with a threshold."""

    def scored(self, table: Table) -> Scores: ...


def needs_labels(wanted: Wanted | None) -> bool:
    return wanted == "f1" or (isinstance(wanted, ThresholdGoal) and wanted.share is None)


def require_probability(wanted: Wanted | None) -> None:
    if isinstance(wanted, float) and not 0 <= wanted <= 1:
        raise InvalidError(f"`threshold` is a probability from 0 to 1, not {wanted}.")


def choose(wanted: Wanted, model: ScoringModel, train: Table, validation: Table | None) -> float:
    """Choose the threshold that `wanted` asks for.

    A number is used as it is, and a share to flag is measured on the training rows. A goal for F1,
    precision or recall uses the validation rows, or the training rows if no validation row is
    positive.
    """
    if isinstance(wanted, float | int):
        return float(wanted)
    if isinstance(wanted, ThresholdGoal) and wanted.share:
        return thresholds.for_share(model.scored(train).scores, wanted.share)
    truth, scores, weight = model.scored(validation or train)
    if validation and not truth.any():
        truth, scores, weight = model.scored(train)
    if not truth.any():
        raise InvalidError("No row that chooses the `threshold` is positive: give it as a number.")
    match wanted:
        case ThresholdGoal(precision=float(precision)):
            found = thresholds.for_precision(truth, scores, precision, weight)
        case ThresholdGoal(recall=float(recall)):
            found = thresholds.for_recall(truth, scores, recall, weight)
        case _:
            found = thresholds.best_f1(truth, scores, weight)
    if found is None:
        raise InvalidError(
            "No `threshold` reaches that precision on the validation rows: lower it."
        )
    return found


def flagging_alike(
    threshold: float, measured: ScoringModel, refitted: ScoringModel, rows: Table
) -> float:
    """The threshold at which `refitted` flags as many of `rows` as `measured` does."""
    share = float(np.mean(measured.scored(rows).scores > threshold))
    return thresholds.for_share(refitted.scored(rows).scores, share)


def carry_over_probability(
    threshold: float, measured: ScoringModel, refitted: ScoringModel, data: PreparedData
) -> float:
    """The probability that means to `refitted` what `threshold` meant to `measured`.

    More rows of the same kind leave probabilities where they were. Later rows move them, since the
    rate of the positive class changes, and then the share of rows flagged is what stays the same.
    """
    if not data.split.in_time_order or not data.held_out:
        return threshold
    recent = data.table.where(data.split.sides != TRAIN).sample(_RECENT_ROWS).whole()
    # The refit may have memorised these rows. Shuffling each column gives rows new to both.
    columns = [column.shuffle(seed) for seed, column in enumerate(recent.frame)]
    shuffled = replace(recent, frame=recent.frame.with_columns(columns))
    return flagging_alike(threshold, measured, refitted, shuffled)
