"""How much each input column moved each answer of a model that reads one table of features."""

import math
from collections.abc import Callable
from heapq import nlargest
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit

from algorithms.arrays import Floats, Ints, Matrix, as_matrix
from algorithms.numerics.shapley import orders, sampled_shapley
from algorithms.parallel import chunks
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.preprocessing.steps import attribution_to
from service.tables.cells import RowCells
from service.tables.matrix.encoder import Encoder
from service.tasks.outputs import Outputs

# Explanations are dense in rows, features and outputs, so they are made a piece at a time.
_PIECE_CELLS = 1_000_000
# A request's work is limited to this many cells. One prediction counts as the number of features
# plus `_PREDICTION_CELLS`.
_REQUEST_CELLS = 500_000_000
_PREDICTION_CELLS = 2000
# Finding the most influential words of one text costs as much as this many cells.
_TEXT_CELLS = 50_000
_SHOWN_WORDS = 10
# Each word that is removed costs a prediction, so the later words of a long text are not tried.
_MAX_REMOVED_WORDS = 256
_MIN_PROBABILITY = 1e-15
# A change below this share of the output is taken for rounding error.
_MIN_EFFECT = 1e-9
_SCALES = {"probabilities": "probability", "scores": "score", "predictions": "prediction"}


class Explainer:
    """Computes how much each input column contributed to each prediction.

    It uses the estimator's own explanation if there is one. Otherwise it samples Shapley values,
    with a typical row as the reference.
    """

    def __init__(
        self, encoder: Encoder, pipeline: Pipeline, answer: Callable[[Matrix], Outputs]
    ) -> None:
        self._features, self._pipeline, self._answer = encoder.features, pipeline, answer
        self._texts = encoder.texts
        self._to_inputs = attribution_to(self._features.sources, len(encoder.inputs)).T.tocsr()
        self._typical = encoder.encode(RowCells([encoder.example()]))
        self._is_sampled = pipeline.explain(self._typical) is None
        outputs = answer(pipeline.prepare(self._typical))
        self._output = next(name for name in _SCALES if name in outputs)
        self._width = max(len(self._features), len(pipeline.features))
        self._piece_rows = max(1, _PIECE_CELLS // (self._width * np.size(outputs[self._output])))

    @property
    def max_rows(self) -> float:
        """The most rows that one request may explain, since a row can cost many predictions."""
        steps = orders(len(self._features.inputs)).size if self._is_sampled else 0
        row_cells = steps * (self._width + _PREDICTION_CELLS) + len(self._texts) * _TEXT_CELLS
        return max(1, _REQUEST_CELLS // row_cells) if row_cells else math.inf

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

    def telling_words(
        self, texts: list[list[str | None]], raw: Matrix, chosen: Ints
    ) -> list[list[dict[str, Any]]]:
        """For each row, find the words whose removal would most change its output.

        `texts` has the cells of each text column, and `raw` the same rows once encoded.
        """
        found: list[list[dict[str, Any]]] = [[] for _ in chosen]
        for (encoder, span), column in zip(self._texts, texts, strict=True):
            for row, text in enumerate(column):
                words, counts = encoder.counts_by_word(text or "", _MAX_REMOVED_WORDS)
                # The first version of the row loses nothing, and each other loses one word.
                parts = counts.data, counts.indices + span.start, np.append(0, counts.indptr)
                removed = sparse.csr_array(parts, shape=(len(words) + 1, raw.shape[1]))
                versions = raw[np.full(len(words) + 1, row)] - removed
                values = self._outputs(as_matrix(versions, keep_sparse=True))[:, chosen[row]]
                if self._output == "probabilities":
                    values = logit(values.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
                found[row] += [
                    {"column": encoder.input.name, "word": word, "effect": effect}
                    for word, effect in zip(words, (values[0] - values[1:]).tolist(), strict=True)
                    if abs(effect) > _MIN_EFFECT * abs(values[0])
                ]
        return [nlargest(_SHOWN_WORDS, row, lambda word: abs(word["effect"])) for row in found]

    def _outputs(self, raw: Matrix) -> Floats:
        """The output that is explained, as rows by classes, or in one column."""
        values = self._answer(self._pipeline.prepare(raw))[self._output]
        return np.reshape(values, (raw.shape[0], -1))

    def _exact(self, raw: Matrix, chosen: Ints) -> tuple[Floats, Floats, str]:
        explanation = self._pipeline.explain(raw)
        assert explanation
        base, parts, scale = explanation
        rows, outputs = np.arange(len(parts)), np.minimum(chosen, parts.shape[2] - 1)
        bases = base[outputs] if base.ndim == 1 else base[rows, outputs]
        return bases, (self._to_inputs @ parts[rows, :, outputs].T).T, scale

    def _sampled(self, raw: Matrix, chosen: Ints) -> tuple[Floats, Floats, str]:
        rows, features = np.arange(len(chosen)), self._features

        def output(X: Matrix) -> Floats:
            by_version = self._outputs(X).reshape(X.shape[0] // len(rows), len(rows), -1)
            return by_version[:, rows, chosen].ravel()

        found = sampled_shapley(output, raw, self._typical, features.sources, len(features.inputs))
        return *found, _SCALES[self._output]
