"""How much each input column moved each answer of a model that reads one table of features."""

import math
from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.numerics.shapley import orders, sampled_shapley
from algorithms.parallel import chunks
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.preprocessing.steps import attribution_to
from service.tables.cells import RowCells
from service.tables.matrix.encoder import Encoder
from service.tasks.outputs import Outputs

# Explanations are dense in rows, features and outputs, so they are made a piece at a time.
_PIECE_CELLS = 1_000_000
# A request may cost this many cells, where a prediction costs its width and `_PREDICTION_CELLS`.
_REQUEST_CELLS = 500_000_000
_PREDICTION_CELLS = 2000
_SCALES = {"probabilities": "probability", "scores": "score", "predictions": "prediction"}


class Explainer:
    """Asks the estimator or, if it cannot tell, compares each row with the typical one."""

    def __init__(
        self, encoder: Encoder, pipeline: Pipeline, answer: Callable[[Matrix], Outputs]
    ) -> None:
        self._features, self._pipeline, self._answer = encoder.features, pipeline, answer
        self._typical = encoder.encode(RowCells([encoder.example()]))
        self._is_sampled = pipeline.explain(self._typical) is None
        outputs = answer(pipeline.prepare(self._typical))
        self._output = next(name for name in _SCALES if name in outputs)
        self._width = max(len(self._features), len(pipeline.features))
        self._piece_rows = max(1, _PIECE_CELLS // (self._width * np.size(outputs[self._output])))

    @property
    def max_rows(self) -> float:
        """In one request: sampling takes many predictions a row."""
        if not self._is_sampled:
            return math.inf
        row_cells = orders(len(self._features.inputs)).size * (self._width + _PREDICTION_CELLS)
        return max(1, _REQUEST_CELLS // row_cells)

    def explain(self, raw: Matrix, chosen: Ints) -> Outputs:
        """Explain, for each raw row, the output at its position in `chosen`."""
        method = self._sampled if self._is_sampled else self._exact
        pieces = [method(raw[part], chosen[part]) for part in chunks(len(chosen), self._piece_rows)]
        bases, contributions, scales = zip(*pieces, strict=True)
        rows = np.concatenate(contributions).tolist()
        return {
            "contributions": [dict(zip(self._features.inputs, row, strict=True)) for row in rows],
            "base": np.concatenate(bases).tolist(),
            "explained": scales[0],
        }

    def _exact(self, raw: Matrix, chosen: Ints) -> tuple[Floats, Floats, str]:
        explanation = self._pipeline.explain(raw)
        assert explanation
        base, parts, scale = explanation
        rows, outputs = np.arange(len(parts)), np.minimum(chosen, parts.shape[2] - 1)
        by_input = attribution_to(self._features.sources, len(self._features.inputs))
        bases = np.broadcast_to(base, parts.shape[::2])[rows, outputs]
        return bases, parts[rows, :, outputs] @ by_input, scale

    def _sampled(self, raw: Matrix, chosen: Ints) -> tuple[Floats, Floats, str]:
        rows, features = np.arange(len(chosen)), self._features

        def output(X: Matrix) -> Floats:
            values = self._answer(self._pipeline.prepare(X))[self._output]
            picked: Floats = np.reshape(values, (len(rows), -1))[rows, chosen]
            return picked

        found = sampled_shapley(output, raw, self._typical, features.sources, len(features.inputs))
        return *found, _SCALES[self._output]
