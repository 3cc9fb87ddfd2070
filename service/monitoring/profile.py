"""A version's profile: its reference distributions, and how traffic is summarised against them.

Inputs are taken from the matrix that the model's encoder made for the prediction. No cell is read
twice, and the monitor sees exactly what the model saw.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from algorithms.arrays import Array, Floats, Matrix
from service.monitoring.distributions import Distribution, Drift
from service.monitoring.performance import Scorer
from service.store.monitoring import NO_SUMS
from service.store.store import Store
from service.tasks.model import PLAIN, Model
from service.tasks.outputs import Outputs
from service.tasks.tabular.classification import ClassificationModel
from service.tasks.tabular.feature_model import FeatureModel


class WatchedInput(BaseModel):
    """One input column, and where its features are in the encoded matrix."""

    start: int
    stop: int
    distribution: Distribution
    importance: float | None = None
    """Its share of what the model relies on."""

    def values(self, encoded: Matrix) -> Floats:
        return column_values(encoded, self.start, self.stop)


class Findings(NamedTuple):
    """What a summary of traffic shows."""

    inputs: dict[str, Drift]
    predictions: Drift | None
    prediction_counts: Floats
    prediction_total: float
    estimated: Floats
    """The sums of estimated performance."""


class Profile(BaseModel):
    """All that is needed to read a version's summaries, even after the version is deleted.

    A summary is one vector: each input's counts, the predictions' counts and their total, and the
    sums of estimated performance. A profile with no parts watches only the amount of traffic.
    """

    inputs: dict[str, WatchedInput] = {}
    predictions: Distribution | None = None
    labels: list[Any] | None = None
    """What the predictions' codes stand for, if they are categories."""
    scorer: Scorer | None = None
    expected: dict[str, Any] | None = None
    """The held-out `rows` of the training, and the metrics that it reported on them."""

    @classmethod
    def kept(cls, store: Store, name: str, version: int) -> Self:
        """Return the profile that the store has for a version, or else an empty one."""
        return cls.model_validate(store.monitoring.profile(name, version) or {})

    def summarise(
        self, model: Model, encoded: Matrix, unseen: Mapping[str, int], output: Array
    ) -> Floats:
        """Summarise some encoded rows, and their `main_output`."""
        columns = encoded if isinstance(encoded, np.ndarray) else encoded.tocsc()
        parts: list[Any] = [
            watched.distribution.count(watched.values(columns), unseen.get(name, 0))
            for name, watched in self.inputs.items()
        ]
        if self.predictions:
            values = prediction_values(model, output)
            parts += self.predictions.count(values), [values[np.isfinite(values)].sum()]
            if self.scorer and self.scorer.classes:
                usable = np.isfinite(output).all(axis=1)
                codes = values[usable].astype(np.intp)
                parts.append(self.scorer.estimated_sums(output[usable], codes))
        return np.concatenate(parts) if parts else NO_SUMS

    def read(self, summary: Floats) -> Findings:
        """Compare a summary with the reference."""
        if not len(summary):
            return Findings({}, None, NO_SUMS, 0.0, NO_SUMS)
        *counts, rest = np.split(summary, np.cumsum([len(one.counts) for one in self._watched]))
        drifts = [
            distribution.compare(own, self._tests)
            for distribution, own in zip(self._watched, counts, strict=True)
        ]
        inputs = dict(zip(self.inputs, drifts, strict=False))
        if not self.predictions:
            return Findings(inputs, None, NO_SUMS, 0.0, NO_SUMS)
        return Findings(inputs, drifts[-1], counts[-1][2:], float(rest[0]), rest[1:])

    @cached_property
    def _watched(self) -> list[Distribution]:
        inputs = [watched.distribution for watched in self.inputs.values()]
        return [*inputs, self.predictions] if self.predictions else inputs

    @cached_property
    def _tests(self) -> int:
        return sum(distribution.tests for distribution in self._watched)


def column_values(encoded: Matrix, start: int, stop: int) -> Floats:
    """Reduce an input's features to one number a row: a count of words, or a total brightness."""
    features = encoded[:, start:stop]
    if stop - start == 1 and isinstance(features, np.ndarray):
        return np.array(features[:, 0], float)
    return np.asarray(features.sum(axis=1), float).ravel()


def main_output(model: FeatureModel, encoded: Matrix, outputs: Outputs | None = None) -> Any:
    """Return the rows' probabilities or, if the model gives none, their predictions.

    They are computed if `outputs` lacks them, as it does when a caller asks only for the `top`.
    """
    name = "probabilities" if "probabilities" in model.outputs else "predictions"
    if outputs is None or name not in outputs:
        outputs = model.answer(model.pipeline.prepare(encoded), PLAIN)
    return outputs[name]


def prediction_values(model: Model, output: Array) -> Floats:
    """Return each prediction as one number, which for a class is its code."""
    decided = model.decide(output) if isinstance(model, ClassificationModel) else output
    return np.asarray(decided, float)
