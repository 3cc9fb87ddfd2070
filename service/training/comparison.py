"""Compares a new version with the live one, on rows that neither was fitted on.

Two sets of rows are used. The new dataset's held-out rows show which version suits the present.
The rows that the live version was measured on show whether the new one still agrees with the
past, which matters because a damaged export agrees with itself. The new version's choices are
fitted once more without both sets, so that it has about as many rows as the version it faces.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from algorithms.arrays import Array, Floats
from algorithms.base import silent
from algorithms.errors import FitError
from service.errors import InvalidError
from service.store.cards import Comparison, RowsCompared
from service.store.models import ModelVersion
from service.tables.cells import Input
from service.tables.rows.table import Table, find_column
from service.tasks.base import Task
from service.tasks.data import PreparedData
from service.tasks.fingerprints import Fingerprints
from service.tasks.metrics import Metric, Metrics
from service.tasks.model import Model
from service.tasks.splits import TRAIN
from service.tasks.tabular.supervised import SupervisedTask
from service.training.loop import Trained

Measure = Callable[[Model, Table], Metrics]

_MIN_ROWS = 5
_MIN_HISTORY_ROWS = 30
_MAX_ROWS = 100_000
# Noise is estimated from how the gap varies over this many blocks of rows. Under a split by time a
# block is a period, so that one bad day counts as one piece of evidence and not as many.
_BLOCKS = 10
_CONFIDENCE = 0.975
# A gap matters only if it is this share of the live version's figure, and this share of that
# figure's distance from the baseline's.
_SHARE_OF_FIGURE = 0.03
_SHARE_OF_SKILL = 0.02


class LiveVersion(NamedTuple):
    """The live version, with the task and the rows that trained it if its dataset still exists."""

    version: ModelVersion
    model: Model
    training: tuple[Task[Model], PreparedData] | None


OpenLive = Callable[[ModelVersion], LiveVersion | None]
"""Loads the live version, and returns None if it is damaged."""


def compare(trained: Trained, live: LiveVersion) -> Comparison:
    """Measure both versions on the new held-out rows and the old ones, where these exist."""
    task, data, card = trained.task, trained.data, live.version.card
    is_new, is_old = _new_rows(trained, live.model), np.zeros(len(data.table), bool)
    old_rows = None
    if live.training and card.metrics.held_out:
        old_task, old_data = live.training
        old_rows = _in_blocks(old_task, old_data, old_data.split.sides == old_data.held_out_side)
        if not task.natural_repeats:
            inputs = trained.model.training_inputs
            with suppress(InvalidError):
                is_old = Fingerprints.of(old_data.held_out, inputs).equal_rows(data.table, inputs)
    challenger = _fitted_without(trained, is_new, is_old)
    metrics, baseline = task.comparison_metrics(challenger), card.metrics.baseline or {}
    judge = partial(_compared, live.model, challenger, metrics, baseline)

    compared = {}
    # Either version may be unable to read the other's rows, as when a column has been dropped.
    with suppress(InvalidError, FitError):
        if is_new.any():
            rows = _in_blocks(task, data, is_new)
            compared["new_rows"] = judge(partial(task.measure, data), rows, None)
    with suppress(InvalidError, FitError):
        if old_rows and len(old_rows) >= _MIN_ROWS:
            measure, recorded = partial(old_task.measure, old_data), card.metrics.held_out or {}
            if isinstance(task, SupervisedTask) and not _records_goal(old_task, task, recorded):
                # The live version's choices are fitted again, to be measured by the new metric.
                measure = partial(task.measure, old_data)
                earlier = old_task.refit(old_data, live.model, old_data.train, silent)
                recorded = measure(earlier, old_rows)
            compared["live_held_out_rows"] = judge(measure, old_rows, recorded)
    kept = _history_kept(trained, old_rows) if old_rows else None
    return Comparison(live=live.version.ref, history_kept=kept, **compared)


def _history_kept(trained: Trained, old_rows: Table) -> float | None:
    """Return the share of `old_rows` that the new dataset still holds unchanged.

    Only rows within the new dataset's period count. The result is None if it cannot be measured.
    """
    model, table, rule = trained.model, trained.data.table, trained.data.rule
    if not (rule and rule.time and model.fingerprints and trained.served_rows.all()):
        return None
    time = Input.of(find_column(table.columns, rule.time, "split.time"))
    times = table.reading([time]).gather(lambda part: part.cells().numbers(time))
    try:
        covered = old_rows.where(old_rows.cells().numbers(time) >= np.nanmin(times))
        if len(covered) < _MIN_HISTORY_ROWS:
            return None
        return float(model.fingerprints.equal_rows(covered, model.training_inputs).mean())
    except InvalidError:
        return None


def compare_imported(
    model: Model, metrics: Sequence[Metric], rows: Table | None, live: LiveVersion
) -> Comparison:
    """Compare a model that cannot be fitted again: on `rows`, and on the live one's held-out rows.

    It may have been trained on the latter, so only its being worse on them shows anything.
    """
    card, compared = live.version.card, {}
    judge = partial(_compared, live.model, model, metrics, card.metrics.baseline or {})
    with suppress(InvalidError, FitError):
        if rows and len(unseen := rows.where(~live.model.trained_on(rows))) >= _MIN_ROWS:
            compared["new_rows"] = judge(lambda one, part: one.measure(part), unseen, None)
    with suppress(InvalidError, FitError):
        if live.training and isinstance(task := live.training[0], SupervisedTask):
            data = live.training[1]
            old_rows = _in_blocks(task, data, data.split.sides == data.held_out_side)
            if len(old_rows) >= _MIN_ROWS:
                measure = partial(task.measure, data)
                compared["live_held_out_rows"] = judge(measure, old_rows, card.metrics.held_out)
    return Comparison(live=live.version.ref, **compared)


def _records_goal(old: Task[Model], new: SupervisedTask[Any], recorded: Metrics) -> bool:
    """Say whether the `recorded` metrics of the `old` task include the goal of the `new` one."""
    if new.goal.name == "pinball_loss":
        return isinstance(old, SupervisedTask) and old.numeric_loss == new.numeric_loss
    return new.goal.name in recorded


def _new_rows(trained: Trained, live: Model) -> Array:
    """The mask of the held-out rows that the live version was not trained on.

    It takes at most half of all such rows, so that the challenger learns from the rest and shows
    what they do to a model.
    """
    data = trained.data
    try:
        unseen = ~live.trained_on(data.table)
    except InvalidError:
        return np.zeros(len(data.table), bool)
    chosen: Array = unseen & (data.split.sides == data.held_out_side)
    excess = np.count_nonzero(chosen) - np.count_nonzero(unseen) // 2
    if excess > 0 and (position := data.split.position) is not None:
        chosen &= position > np.partition(position[chosen], excess - 1)[excess - 1]
    return chosen & (np.count_nonzero(chosen) >= _MIN_ROWS)


def _fitted_without(trained: Trained, is_new: Array, is_old: Array) -> Model:
    """A model with the new version's choices that has seen neither set of rows."""
    data, kept = trained.data, trained.served_rows & ~is_new & ~is_old
    has_seen_old = (is_old & (data.split.sides == TRAIN)).any()
    if not kept.any() or not (is_new.any() or has_seen_old):
        return trained.measured
    try:
        return trained.task.refit(data, trained.measured, data.table.where(kept), silent)
    except (FitError, InvalidError):
        return trained.measured


def _in_blocks(task: Task[Model], data: PreparedData, mask: Array) -> Table:
    """Return the masked rows, sorted so that each period or group is contiguous."""
    rows = np.flatnonzero(mask)
    if task.streams and len(rows) > _MAX_ROWS:
        rows = rows[np.linspace(0, len(rows) - 1, _MAX_ROWS).astype(int)]
    if (position := data.split.position) is not None:
        rows = rows[np.argsort(position[rows], kind="stable")]
    return data.table.take(rows).whole()


def _compared(
    live: Model,
    challenger: Model,
    metrics: Sequence[Metric],
    baseline: Metrics,
    measure: Measure,
    rows: Table,
    recorded: Metrics | None,
) -> RowsCompared:
    """Compare the two on `rows`.

    If the live version was refitted on them, `recorded` holds its figures from before that, and
    the live model serves only to show which blocks are hard.
    """
    served, new = measure(live, rows), measure(challenger, rows)
    figures = recorded or served
    parts = np.array_split(np.arange(len(rows)), min(_BLOCKS, len(rows))) if metrics else []
    blocks = [(measure(live, part), measure(challenger, part)) for part in map(rows.take, parts)]
    worse, better = [], []
    for metric in metrics:
        ours, theirs, in_sample = metric.loss(new), metric.loss(figures), metric.loss(served)
        if ours is None or theirs is None or in_sample is None:
            continue
        gaps = np.array([[metric.loss(b), metric.loss(a)] for a, b in blocks], float) @ [1, -1]
        low, high = _interval(ours - theirs, gaps[np.isfinite(gaps)] + in_sample - theirs)
        skill = abs(theirs - (metric.loss(baseline) or theirs))
        margin = max(_SHARE_OF_FIGURE * abs(theirs), _SHARE_OF_SKILL * skill)
        if low > 0 and ours - theirs > margin:
            worse.append(metric.name)
        elif high < 0 and theirs - ours > margin:
            better.append(metric.name)
    return RowsCompared(rows=len(rows), live=figures, new=new, worse=worse, better=better)


def _interval(gap: float, by_block: Floats) -> tuple[float, float]:
    """A confidence interval for the true gap between two losses."""
    count = len(by_block)
    if count < 3:
        return -math.inf, math.inf
    half_width = special.stdtrit(count - 1, _CONFIDENCE) * by_block.std(ddof=1) / math.sqrt(count)
    if count < _BLOCKS:
        return gap - half_width, gap + half_width
    # A few huge errors widen Student's interval so much that it would hide a ruined model. Ten
    # blocks that all fall on one side are evidence enough.
    return max(gap - half_width, by_block.min()), min(gap + half_width, by_block.max())
