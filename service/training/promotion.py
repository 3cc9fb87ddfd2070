"""Decides whether a new version takes the place of the live one."""

from service.store.cards import Comparison, ModelCard, RowsCompared
from service.store.models import ModelVersion, Promotion
from service.tables.rows.table import Table
from service.tasks.metrics import LOG_LOSS, ROC_AUC, Metric
from service.tasks.model import Model
from service.tasks.registry import task_class
from service.tasks.tabular.probabilistic import ProbabilityTask
from service.training.comparison import OpenLive, compare, compare_imported
from service.training.loop import Trained
from service.wording import listed

# A version with less than this share of the live one's rows must prove to be better.
_MIN_ROW_SHARE = 0.25
# Drift only adds rows. A dataset that keeps less than this share of the old rows has rewritten
# them.
_MIN_HISTORY_KEPT = 0.9


def judge(
    trained: Trained,
    card: ModelCard,
    live: ModelVersion | None,
    open_live: OpenLive,
) -> Promotion:
    """Decide whether the new version goes live, as the request's `promote` directs."""
    if settled := _without_judging(trained.task.request.promote, live):
        return settled
    assert live
    opened = open_live(live) if card.metrics.held_out else None
    comparison = compare(trained, opened) if opened else None
    objection = (
        _breaking_change(trained, card, live)
        or (trained.task.objection(trained.data, trained.model, opened.model) if opened else None)
        or _quality_objection(trained, card, live, comparison)
    )
    return _verdict(live, objection, comparison)


def judge_imported(
    model: Model,
    card: ModelCard,
    rows: Table | None,
    live: ModelVersion | None,
    open_live: OpenLive,
) -> Promotion:
    """Do what `judge` does for a model from outside. `rows` are new ones, if any were given."""
    if settled := _without_judging(card.request["promote"], live):
        return settled
    assert live
    task, opened = task_class(model.task), open_live(live)
    if objection := _changed_interface(model, card, live) or (
        task.objection_to_import(model, opened.model) if opened else None
    ):
        return _verdict(live, objection, None)
    main = task.metrics[0]
    metrics = [ROC_AUC, LOG_LOSS] if main == LOG_LOSS else [main]
    if opened and opened.training:
        metrics = list(opened.training[0].comparison_metrics(opened.model))
    comparison = compare_imported(model, metrics, rows, opened) if opened else None
    new, old = (comparison.new_rows, comparison.live_held_out_rows) if comparison else (None, None)
    objection = _worse_figures(new, old)
    if not (new or old):
        own, trivial = (
            main.loss(one or {}) for one in (card.metrics.held_out, card.metrics.baseline)
        )
        if not (card.metrics.held_out and card.metrics.baseline):
            objection = "there are no rows to judge the new version by, so give a `dataset`"
        elif own is not None and trivial is not None and own >= trivial:
            objection = _near_baseline(card, main)
    return _verdict(live, objection, comparison)


def _without_judging(promote: bool | str, live: ModelVersion | None) -> Promotion | None:
    """The outcome if the request, or the lack of a live version, settles it."""
    if promote is False:
        stays = f"{live.ref} stays live" if live else "No version is live yet"
        return Promotion(False, f"{stays}, as asked.")
    if live is None:
        return Promotion(True, "It is live, since no other version was.")
    if promote is True:
        return Promotion(True, f"It is live, in place of {live.ref}, as asked.")
    return None


def _verdict(live: ModelVersion, objection: str | None, comparison: Comparison | None) -> Promotion:
    if objection:
        return Promotion(False, f"{live.ref} stays live: {objection}.", comparison)
    return Promotion(
        True, f"It is live, in place of {live.ref}{_promotion_reason(comparison)}.", comparison
    )


def _promotion_reason(comparison: Comparison | None) -> str:
    """The end of the sentence that announces a safe promotion."""
    if not comparison or not (comparison.new_rows or comparison.live_held_out_rows):
        return ", with which it could not be compared"
    if comparison.live_held_out_rows and comparison.live_held_out_rows.worse:
        return ": it is worse on the old rows but better on the new ones, which was taken for drift"
    return ", and is not clearly worse on any rows that were compared"


def _breaking_change(trained: Trained, card: ModelCard, live: ModelVersion) -> str | None:
    """Describe a new leak, input, class or empty column that blocks promotion, if there is one."""
    if leaks := [name for name in card.leaks if name not in live.card.leaks]:
        return f"in the new version, {listed(leaks)} alone gives the target away"
    if changed := _changed_interface(trained.model, card, live):
        return changed
    request = trained.task.request
    empty = [column.name for column in trained.data.table.columns if not column.distinct]
    wanted = set(request.features or live.needs) - set(request.ignore)
    if emptied := [name for name in empty if name in live.needs and name in wanted]:
        return (
            f"it uses {listed(emptied)}, which the new rows leave empty. If so meant, `ignore` it"
        )
    return None


def _changed_interface(model: Model, card: ModelCard, live: ModelVersion) -> str | None:
    if extra := [one.name for one in model.inputs if one.name not in live.needs]:
        return f"its callers may not be sending {listed(extra)}"
    old, new = live.card.classes or [], card.classes or []
    if changed := [label for label in (*new, *old) if (label in old) != (label in new)]:
        return f"the two versions do not share the classes {listed(changed)}"
    return None


def _quality_objection(
    trained: Trained, card: ModelCard, live: ModelVersion, comparison: Comparison | None
) -> str | None:
    """Why the new version's figures are not good enough, if they are not."""
    if not card.metrics.held_out:
        is_stated = card.dataset is None and live.card.dataset is None
        return None if is_stated else "the new version has no held-out figures to judge it by"
    if not trained.beats_baseline:
        task = trained.task
        return _near_baseline(card, next(iter(task.comparison_metrics(trained.model)), task.goal))
    new, old = (comparison.new_rows, comparison.live_held_out_rows) if comparison else (None, None)
    if worse := _worse_figures(new, old):
        return worse
    kept = comparison.history_kept if comparison else None
    if old and old.worse and kept is not None and kept < _MIN_HISTORY_KEPT:
        worse = _worse(old, old.worse[0], "rows that the live version was measured on")
        return f"{worse}, and the new dataset has changed or lost {1 - kept:.0%} of those rows"
    if doubt := _suspected_damage(trained, live.card, new, old):
        return f"{doubt}. If the world has changed, promote the new version yourself"
    if card.rows < _MIN_ROW_SHARE * live.card.rows and not (new and new.better):
        return (
            f"the new version was trained on only {card.rows:,} rows, against {live.card.rows:,}, "
            "and is not shown to be better"
        )
    return None


def _near_baseline(card: ModelCard, metric: Metric) -> str:
    objection = "the new version does not clearly beat its baseline"
    own, trivial = (
        (one or {}).get(metric.name) for one in (card.metrics.held_out, card.metrics.baseline)
    )
    if own is None or trivial is None:
        return objection
    return f"{objection}, with a held-out {metric.name} of {own:.4g} against {trivial:.4g}"


def _worse_figures(new: RowsCompared | None, old: RowsCompared | None) -> str | None:
    # A version that is better on the new rows may be worse on the old ones: that is drift.
    gained = new.better if new else []
    if new and new.worse:
        return _worse(new, new.worse[0], "new rows that neither is known to have trained on")
    if old and (lost := [name for name in old.worse if name not in gained]):
        return _worse(old, lost[0], "rows that the live version was measured on")
    return None


def _worse(rows: RowsCompared, metric: str, which: str) -> str:
    return (
        f"on {rows.rows:,} {which}, the new version's {metric} is {rows.new[metric]:.4g}, "
        f"against {rows.live[metric]:.4g}"
    )


def _suspected_damage(
    trained: Trained, live: ModelCard, new: RowsCompared | None, old: RowsCompared | None
) -> str | None:
    if _datasets_conflict(trained, live, new, old):
        return "the new rows contradict the old ones, as swapped labels or another unit would"
    if new and live.metrics.baseline and isinstance(trained.task, ProbabilityTask):
        return trained.task.doubts_drift(new, old, live.metrics.baseline)
    return None


def _datasets_conflict(
    trained: Trained, live: ModelCard, new: RowsCompared | None, old: RowsCompared | None
) -> bool:
    """Whether either version does far worse than a trivial model on the other's rows."""
    if live.metrics.baseline is None:
        return False
    task, baseline, own = trained.task, live.metrics.baseline, live.metrics.held_out or {}
    # An overconfident model may be sound and yet have a higher loss than the baseline.
    reference = baseline | {
        metric.name: own[metric.name]
        for metric in task.metrics
        if (metric.loss(own) or 0) > (metric.loss(baseline) or 0)
    }
    if new and new.better and task.contradicts(new.live, reference):
        return True
    is_judged = old and (old.worse or not task.comparison_metrics(trained.model))
    return bool(old and is_judged and task.contradicts(old.new, reference))
