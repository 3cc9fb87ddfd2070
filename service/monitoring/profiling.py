"""Makes a version's profile: as it is trained or, for an older version, from its dataset."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from algorithms.arrays import Floats, Matrix
from algorithms.features import Kind
from service.errors import InvalidError, NotFoundError
from service.monitoring.distributions import Distribution
from service.monitoring.performance import Scorer
from service.monitoring.profile import (
    Profile,
    WatchedInput,
    column_values,
    main_output,
    prediction_values,
)
from service.store.blobs import DamagedBlobError
from service.store.cards import ModelCard
from service.store.store import Store
from service.tables.matrix.column_encoders import (
    ColumnEncoder,
    DateEncoder,
    TextEncoder,
    TimeEncoder,
)
from service.tables.names import name_matches
from service.tables.rows.table import Table
from service.tasks import model_file
from service.tasks.forecast.model import ForecastModel
from service.tasks.model import PLAIN, Model
from service.tasks.tabular.classification import ClassificationModel
from service.tasks.tabular.feature_model import FeatureModel

_MAX_ROWS, _MAX_CELLS = 20_000, 4_000_000
_MAX_PREDICTED_ROWS = 4_000
_PERMUTED_ROWS, _MAX_PERMUTED_INPUTS = 128, 200
_MIN_WORD_ROWS = 10
_CLOCK_CORRELATION = 0.95
# A column is a part of the calendar if it has such a name, and no number above the limit.
_CALENDAR_PARTS = {
    r"\b(month|mnth|mon|monat|mois|mes|quarter|season|weekday|dow|dayofweek|weekend)$": 12,
    r"\b(day|week|hour|hr|minute)$": 60,
    r"\b(day ?of ?year|doy|week ?of ?year)$": 366,
    r"^(year|yr|fiscal year)$": 2100,
}


class HeldOut(NamedTuple):
    """The rows that a training measured, and the fit that had not seen them."""

    model: Model
    table: Table


def make_profile(model: Model, table: Table, card: ModelCard, held_out: HeldOut | None) -> Profile:
    """Describe the rows that a model was fitted on, and its answers to them."""
    if not isinstance(model, FeatureModel | ForecastModel):
        return Profile()
    profile = Profile(scorer=_scorer(model))
    if figures := card.metrics.held_out:
        sizes = card.summary.get("rows", {})
        profile.expected = {"rows": sizes.get("test") or sizes.get("validation", 0), **figures}
    if not len(table) or isinstance(model, ForecastModel):
        return profile
    sample = table.sample(_sample_size(model)).whole()
    cells = sample.cells()
    encoded = model.encoder.encode(cells)
    profile.inputs = _watch_inputs(model, encoded, dict(cells.unseen), _times(sample, card))
    some = np.random.default_rng(0).permutation(len(sample))[:_MAX_PREDICTED_ROWS]
    shares = card.summary.get("importances") or _reliance(model, encoded[some[:_PERMUTED_ROWS]])
    for name, watched in profile.inputs.items():
        watched.importance = shares.get(name, 0.0) if shares else None
    if model.task in ("classification", "regression", "clustering", "anomaly"):
        _watch_predictions(profile, model, encoded[some], held_out)
    return profile


def stored_profile(store: Store, name: str, number: int) -> Profile:
    """Return a version's profile. One that was stored without gets it now, from its dataset."""
    if (stored := store.monitoring.profile(name, number)) is not None:
        return Profile.model_validate(stored)
    version = store.models.get(f"{name}:{number}")
    model = model_file.load(store.blobs.verified(version.blob))
    profile = make_profile(model, Table(pl.DataFrame(), []), version.card, None)
    with suppress(NotFoundError, DamagedBlobError, InvalidError):
        if isinstance(model, FeatureModel) and version.card.dataset:
            source = store.datasets.open(store.datasets.get(version.card.dataset))
            rows = source.info.rows
            chosen = np.random.default_rng(0).choice(rows, min(rows, _sample_size(model)), False)
            numbered = source.scan().with_row_index(position := "\0")
            is_chosen = pl.col(position).is_in(chosen.tolist())
            frame = numbered.filter(is_chosen).drop(position).collect(engine="streaming")
            profile = make_profile(model, Table(frame, source.info.columns), version.card, None)
    kept = store.monitoring.keep_profile(name, number, profile.model_dump(mode="json"))
    return Profile.model_validate(kept)


def _sample_size(model: FeatureModel) -> int:
    return min(_MAX_ROWS, max(_MAX_CELLS // max(model.dense_width, 1), 500))


def _scorer(model: Model) -> Scorer | None:
    if isinstance(model, ForecastModel):
        return Scorer(forecasts=True)
    if isinstance(model, ClassificationModel):
        return Scorer(classes=model.target.classes, positive=model.target.positive)
    return Scorer() if model.task == "regression" else None


def _times(sample: Table, card: ModelCard) -> Floats | None:
    """Rank the rows by when they happened, if the training was split by time."""
    name = (card.request.get("split") or {}).get("time")
    if name not in sample.frame.columns:
        return None
    return np.asarray(sample.frame[name].rank().to_numpy(), float)


def _watch_inputs(
    model: FeatureModel, encoded: Matrix, unseen: dict[str, int], times: Floats | None
) -> dict[str, WatchedInput]:
    columns = encoded if isinstance(encoded, np.ndarray) else encoded.tocsc()
    watched = {}
    for encoder, span in model.encoder.spans.items():
        name, start, stop = encoder.input.name, span.start, span.stop
        if start == stop:
            continue
        if isinstance(encoder, TextEncoder) and encoder.vocabulary:
            # Only common words count, since rare ones are known more often in training rows.
            holders = (columns[:, start:stop] != 0).sum(axis=0)
            stop = start + int(np.count_nonzero(holders >= _MIN_WORD_ROWS))
        values = column_values(columns, start, stop)
        if _follows_the_clock(encoder, values, times):
            distribution = Distribution(kind="presence").fitted(values, unseen.get(name, 0))
        elif encoder.kind == Kind.CATEGORY:
            distribution = Distribution.of_codes(values, unseen.get(name, 0))
        else:
            distribution = Distribution.of_numbers(values)
        watched[name] = WatchedInput(start=start, stop=stop, distribution=distribution)
    return watched


def _follows_the_clock(encoder: ColumnEncoder, values: Floats, times: Floats | None) -> bool:
    """Say whether a column changes just because time moves on, which is no drift."""
    if isinstance(encoder, DateEncoder | TimeEncoder):
        return True
    name, known = encoder.input.name, values[~np.isnan(values)]
    if encoder.kind in (Kind.COUNT, Kind.PIXEL) or not len(known):
        return False
    if (known % 1 == 0).all() and not name_matches(r"\b(per|a|by|last)\b", name):
        highest = known.max()
        if any(
            highest <= top and name_matches(part, name) for part, top in _CALENDAR_PARTS.items()
        ):
            return True
        is_hhmm = 1200 <= highest <= 2400 and (known % 100 < 60).all()
        if is_hhmm and name_matches(r"\b(time|hhmm)$", name):
            return True
    if times is None or encoder.kind != Kind.NUMBER:
        return False
    both = ~np.isnan(values + times)
    if not both.any() or not np.ptp(values[both]) or not np.ptp(times[both]):
        return False
    ranks = pl.Series(values[both]).rank().to_numpy()
    return bool(abs(np.corrcoef(ranks, times[both])[0, 1]) >= _CLOCK_CORRELATION)


def _watch_predictions(
    profile: Profile, model: FeatureModel, encoded: Matrix, held_out: HeldOut | None
) -> None:
    values = prediction_values(model, main_output(model, encoded))
    if model.task == "regression":
        distribution = Distribution.of_numbers(values)
        profile.scorer = Scorer(center=float(np.nan_to_num(np.median(values))))
    else:
        labels: Any = [False, True] if model.task == "anomaly" else model.target.classes
        profile.labels = list(
            range(int(values.max()) + 1) if model.task == "clustering" else labels
        )
        distribution = Distribution(kind="category", levels=len(profile.labels)).fitted(values)
    profile.predictions = distribution
    # A model is surer of the rows that it was fitted on than it will be of new ones.
    if held_out and len(held_out.table) and isinstance(measured := held_out.model, FeatureModel):
        cells = held_out.table.sample(min(_MAX_PREDICTED_ROWS, _sample_size(model))).whole().cells()
        output = main_output(measured, measured.encoder.encode(cells))
        distribution.held_out = distribution.count(prediction_values(measured, output)).tolist()
        if profile.scorer and profile.scorer.classes:
            codes = measured.target.encode(cells)
            profile.scorer.calibrate(codes[codes >= 0], output[codes >= 0])


def _reliance(model: FeatureModel, encoded: Matrix) -> dict[str, float]:
    """Measure each input's share of how far the answers move when that input is shuffled."""
    if len(model.inputs) > _MAX_PERMUTED_INPUTS:
        return {}

    def output(rows: Matrix) -> Floats:
        answer = model.answer(model.pipeline.prepare(rows), PLAIN)
        return np.asarray(answer.get("scores", main_output(model, rows, answer)), float)

    join = np.hstack if isinstance(encoded, np.ndarray) else partial(sparse.hstack, format="csr")
    usual, others, moves = output(encoded), encoded[np.roll(np.arange(encoded.shape[0]), 1)], {}
    for encoder, span in model.encoder.spans.items():
        rows = join([encoded[:, : span.start], others[:, span], encoded[:, span.stop :]])
        gaps = output(rows) != usual if model.task == "clustering" else output(rows) - usual
        moves[encoder.input.name] = float(np.nan_to_num(np.abs(gaps).mean()))
    total = sum(moves.values())
    return {name: move / total for name, move in moves.items()} if 0 < total < np.inf else {}
