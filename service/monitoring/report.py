"""What the monitor says of a model name over a period: in all, by version and by window."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, reduce
from typing import Literal

from pydantic import BaseModel, ConfigDict
from scipy.special import stdtrit

from algorithms.arrays import Floats
from service.monitoring.distributions import Drift, DriftChange
from service.monitoring.performance import Figures, loss_sums, mean_gap, mean_loss
from service.monitoring.profile import Findings, Profile
from service.store.monitoring import NO_SUMS, Stream, Window, added
from service.store.store import Store

_MIN_OUTCOMES = 30
# Performance has dropped when the mean loss is this much higher, and by this many standard errors.
_DROP_RATIO, _DROP_ERRORS = 1.2, 3


class _Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ColumnDrift(_Part):
    """How a column compares with the rows that the model was trained on."""

    distance: float
    """Cohen's h of the share that moved most: 0 for none, 0.2 for a small change, at most π."""
    drifted: bool
    """Whether a share has moved by 0.2 or more, and by more than chance explains."""
    change: DriftChange | None
    """What has moved most, if it has drifted."""


class InputDrift(ColumnDrift):
    missing: float
    """The share of rows with no value."""
    unseen: float
    """The share of rows with a category that training never saw."""
    importance: float | None
    """Its share of what the model relies on; null for a key that may not read its dataset."""


class PredictionDrift(ColumnDrift):
    mean: float | None = None
    """The mean prediction, if predictions are numbers."""
    shares: dict[str, float] | None = None
    """The share of each class, cluster or flag among the predictions."""


class Observed(_Part):
    """Traffic, drift and performance."""

    rows: int
    """How many rows, or users, were answered."""
    drifted: list[str]
    """The inputs that have drifted, with those that the model relies on most first."""
    inputs: dict[str, InputDrift]
    """Each input that is watched."""
    predictions: PredictionDrift | None
    """The same for the answers."""
    performance: Figures | None
    """The number of `rows` that have an outcome, and their metrics."""
    estimated: Figures | None
    """For a classifier, the metrics that its probabilities imply. This is an estimate: it cannot
    see a change in how the target follows from the inputs."""


class ObservedVersion(Observed):
    shadow_rows: int
    """How many of the rows it answered as a shadow."""
    expected: Figures | None
    """What its training measured on held-out rows."""
    performance_dropped: bool
    """Whether its loss is over 20% above the expected one, and by more than chance explains."""
    calibrated: bool
    """Whether `estimated` uses probabilities that were calibrated on held-out rows."""


class ObservedWindow(Observed):
    start: datetime
    """When the window begins."""
    versions: dict[str, Observed]
    """The same for each version that answered in it."""


class VersionComparison(_Part):
    """One version's loss beside another's, in the windows in which both have outcomes."""

    version: int
    """The version that is judged."""
    against: int
    """The version that answered callers most."""
    metric: str
    """`log_loss`, `mase`, or `mse` for the mean squared error."""
    rows: int
    """How many outcomes of `version` were compared."""
    paired: bool
    """Whether they were compared on the same rows, as for a shadow or a forecaster."""
    difference: float
    """Its loss less the other's, so below 0 is better."""
    interval: tuple[float, float]
    """The 95% confidence interval of the difference."""
    verdict: Literal["better", "worse", "undecided"]
    """`undecided` while the interval holds 0."""


class MonitorReport(Observed):
    """A model name's answers in a period. Shadows count only under `versions`."""

    since: datetime
    """The start of the period."""
    until: datetime
    """The end of the period."""
    every: int
    """The length of a window, in seconds."""
    versions: dict[str, ObservedVersion]
    """The same for each version that answered."""
    comparisons: list[VersionComparison]
    """Each other version beside the main one, once both have 30 outcomes."""
    windows: list[ObservedWindow]
    """The same for each window that had traffic, oldest first. Outcomes count in the window of
    their prediction."""


@dataclass
class Totals:
    """The sum of some windows of one version."""

    profile: Profile
    rows: int = 0
    shadow_rows: int = 0
    traffic: Floats = field(default_factory=NO_SUMS.copy)
    outcomes: Floats = field(default_factory=NO_SUMS.copy)

    def add(self, window: Window) -> None:
        self.rows += window.rows
        self.shadow_rows += window.rows * window.stream.shadow
        self.traffic = added(self.traffic, window.traffic)
        self.outcomes = added(self.outcomes, window.outcomes)

    @cached_property
    def findings(self) -> Findings:
        return self.profile.read(self.traffic)

    def has_dropped(self) -> bool:
        """Say whether the real loss is clearly above the one that training measured."""
        expected, real = self.profile.expected or {}, mean_loss(self.outcomes)
        loss = expected["rmse"] ** 2 if expected.get("rmse") else expected.get("log_loss")
        loss = expected.get("mase", loss)
        if loss is None or real.rows < _MIN_OUTCOMES or not expected["rows"]:
            return False
        error = math.sqrt(real.variance * (1 / real.rows + 1 / expected["rows"]))
        return bool(real.value > max(_DROP_RATIO * loss, loss + _DROP_ERRORS * error))


class _Period:
    """The totals of each version in a period, and those of the answers that callers got."""

    def __init__(self) -> None:
        self.versions: dict[int, Totals] = {}
        self._answered: dict[int, Totals] = {}
        self._shadows: set[int] = set()

    def add(self, window: Window, profile: Profile) -> None:
        if window.stream.shadow:
            self._shadows.add(window.stream.version)
        for totals in [self.versions] if window.stream.shadow else [self.versions, self._answered]:
            totals.setdefault(window.stream.version, Totals(profile)).add(window)

    def answered(self) -> list[Totals]:
        # Where a version was never a shadow, its findings are then computed only once.
        return [
            totals if version in self._shadows else self.versions[version]
            for version, totals in self._answered.items()
        ]


def report(
    store: Store,
    name: str,
    since: float,
    until: float,
    every: int,
    shows_importance: Callable[[int], bool] = lambda _: True,
) -> MonitorReport:
    """Describe a period, in windows of `every` seconds that count from 1970 in UTC.

    `shows_importance` says whether the reader may know what a version relies on.
    """
    profiles: dict[int, Profile] = {}
    whole, periods = _Period(), defaultdict[int, _Period](_Period)
    losses = defaultdict[Stream, dict[int, Floats]](dict)
    for window in store.monitoring.windows(name, since, until):
        if (version := window.stream.version) not in profiles:
            profiles[version] = Profile.kept(store, name, version)
            if not shows_importance(version):
                for watched in profiles[version].inputs.values():
                    watched.importance = None
        whole.add(window, profiles[version])
        periods[window.start // every * every].add(window, profiles[version])
        if len(window.outcomes):
            losses[window.stream][window.start] = loss_sums(window.outcomes)
    windows = [
        ObservedWindow(
            **vars(observed(period.answered())),
            start=datetime.fromtimestamp(start, UTC),
            versions={str(at): observed([one]) for at, one in sorted(period.versions.items())},
        )
        for start, period in periods.items()
    ]
    return MonitorReport(
        **vars(observed(whole.answered())),
        since=datetime.fromtimestamp(store.monitoring.window_of(since), UTC),
        until=datetime.fromtimestamp(until, UTC),
        every=every,
        versions={str(at): _observed_version(one) for at, one in sorted(whole.versions.items())},
        comparisons=_comparisons(losses, whole.versions),
        windows=windows,
    )


def observed(versions: list[Totals]) -> Observed:
    """Describe the answers of some versions together. Each is held to its own reference."""
    drifts = defaultdict[str, list[tuple[int, Drift]]](list)
    importances = {}
    versions = sorted(versions, key=lambda totals: totals.rows)
    for totals in versions:
        for name, drift in totals.findings.inputs.items():
            drifts[name].append((totals.rows, drift))
            importances[name] = totals.profile.inputs[name].importance
    inputs = {
        name: InputDrift(**_merged(own)._asdict(), importance=importances[name])
        for name, own in drifts.items()
    }
    drifted = [name for name, drift in inputs.items() if drift.drifted]
    drifted.sort(key=lambda name: (-(inputs[name].importance or 0), -inputs[name].distance))
    return Observed(
        rows=sum(totals.rows for totals in versions),
        drifted=drifted,
        inputs=inputs,
        predictions=_predictions([one for one in versions if one.findings.predictions]),
        performance=_metrics([(one.profile, one.outcomes) for one in versions]),
        estimated=_metrics([(one.profile, one.findings.estimated) for one in versions]),
    )


def _observed_version(totals: Totals) -> ObservedVersion:
    return ObservedVersion(
        **vars(observed([totals])),
        shadow_rows=totals.shadow_rows,
        expected=totals.profile.expected,
        performance_dropped=totals.has_dropped(),
        calibrated=bool(totals.profile.scorer and totals.profile.scorer.calibration),
    )


def _merged(drifts: list[tuple[int, Drift]]) -> Drift:
    """Average the shares by rows. The rest is that of the busiest version that has drifted."""
    total = sum(rows for rows, _ in drifts)
    _, main = max(drifts, key=lambda pair: (pair[1].drifted, pair[0]))
    return main._replace(
        missing=sum(rows * drift.missing for rows, drift in drifts) / total,
        unseen=sum(rows * drift.unseen for rows, drift in drifts) / total,
    )


def _predictions(versions: list[Totals]) -> PredictionDrift | None:
    drifts = [(one.rows, drift) for one in versions if (drift := one.findings.predictions)]
    if not drifts:
        return None
    result = PredictionDrift(**_merged(drifts)._asdict())
    rows = max(sum(float(one.findings.prediction_counts.sum()) for one in versions), 1)
    shares = defaultdict[str, float](float)
    for one in versions:
        for label, count in zip(
            one.profile.labels or (), one.findings.prediction_counts, strict=False
        ):
            shares[label if isinstance(label, str) else json.dumps(label)] += float(count) / rows
    if shares:
        result.shares = dict(shares)
    else:
        result.mean = sum(one.findings.prediction_total for one in versions) / rows
    return result


def _metrics(versions: list[tuple[Profile, Floats]]) -> Figures | None:
    """Return the metrics of the last version together with those that have the same classes."""
    scored = [(profile.scorer, sums) for profile, sums in versions if profile.scorer and len(sums)]
    if not scored:
        return None
    main = scored[-1][0]
    return main.metrics(_total(main.adopt(sums, scorer) for scorer, sums in scored))


def _comparisons(
    losses: dict[Stream, dict[int, Floats]], versions: dict[int, Totals]
) -> list[VersionComparison]:
    answered = {at: one.rows - one.shadow_rows for at, one in versions.items()}
    served = [stream for stream in losses if not stream.shadow]
    main = max(served, key=lambda stream: answered[stream.version], default=None)
    if main is None or not (scorer := versions[main.version].profile.scorer):
        return []
    comparisons = []
    for stream in sorted(losses):
        if stream.version == main.version:
            continue
        if stream.shadow:
            means = [mean_gap(_total(losses[stream].values()))]
        else:
            shared = losses[stream].keys() & losses[main].keys()
            means = [mean_loss(_total(losses[one][at] for at in shared)) for one in (stream, main)]
        if (rows := min(mean.rows for mean in means)) < _MIN_OUTCOMES:
            continue
        difference = means[0].value - sum(mean.value for mean in means[1:])
        error = math.sqrt(sum(mean.variance / mean.rows for mean in means))
        margin = float(stdtrit(rows - 1, 0.975)) * error
        low, high = difference - margin, difference + margin
        comparisons.append(
            VersionComparison(
                version=stream.version,
                against=main.version,
                metric=scorer.loss_name,
                rows=round(means[0].rows),
                paired=stream.shadow,
                difference=difference,
                interval=(low, high),
                verdict="better" if high < 0 else "worse" if low > 0 else "undecided",
            )
        )
    return comparisons


def _total(sums: Iterable[Floats]) -> Floats:
    return reduce(added, sums, NO_SUMS)
