"""The model of every task whose input is one table of features."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.ensembles.multilabel import MultiLabel
from algorithms.features import Kind
from algorithms.metrics.accumulators import Accumulator
from algorithms.parallel import chunks
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.rows import Block
from service.errors import InvalidError
from service.tables.cells import Block as CellBlock
from service.tables.cells import Cells, FrameCells, Input
from service.tables.images import decoding_bytes
from service.tables.matrix.encoder import Encoder
from service.tables.rows.table import Table
from service.tables.schema import match_name
from service.tasks.base import Predictions
from service.tasks.metrics import Metrics
from service.tasks.model import PLAIN, Model, Options, PredictionSteps
from service.tasks.outputs import SHARED, Declared, Output, Outputs, concatenate
from service.tasks.tabular.explanations import Explainer
from service.tasks.targets import Target
from service.wording import about

# Thresholds and plots need every score at once, so of more outputs than this they take a sample.
_SAMPLED_OUTPUTS = 2_000_000
_PREPARED_CELLS_PER_STEP = 2_000_000
_SECONDS_PER_TOP_CLASS = 1e-6


class FeatureModel(Model, tag="feature_model"):
    """Cells pass through `encoder` and the pipeline's steps, then `answer` calls the estimator."""

    outputs: ClassVar[Declared] = {
        **Model.outputs,
        "contributions": Output("contribution"),
        "base": Output("base"),
        "explained": SHARED,
        "words": Output("words"),
    }
    options: ClassVar[frozenset[str]] = frozenset({"explain"})

    encoder: Encoder
    pipeline: Pipeline
    target: Target

    def answer(self, X: Matrix, options: Options) -> Outputs:
        """The outputs for prepared rows."""
        raise NotImplementedError

    def accumulate(self, X: Matrix, y: Array, weight: Floats) -> Accumulator:
        """Return the sufficient statistics of the metrics for these prepared rows."""
        raise NotImplementedError

    def judge(self, X: Matrix, y: Array, weight: Floats) -> Metrics:
        """The metrics on prepared rows."""
        return self.accumulate(X, y, weight).metrics()

    @property
    def inputs(self) -> list[Input]:
        return self.encoder.inputs

    @property
    def training_inputs(self) -> list[Input]:
        return [*self.encoder.inputs, *self.target.inputs]

    @property
    def optional_inputs(self) -> list[Input]:
        return [self.target.weights.input] if self.target.weights else []

    @property
    def params(self) -> dict[str, Any]:
        estimator = self.pipeline.estimator
        chosen = estimator.base if isinstance(estimator, MultiLabel) else estimator
        params: dict[str, Any] = chosen.get_params()
        return params

    @property
    def learns_online(self) -> bool:
        return bool(self.pipeline.estimator.traits.online)

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        raw = self.encoder.encode(cells, warn_of_extremes=True)
        outputs = self.answer(self.pipeline.prepare(raw), options)
        if options.explain:
            outputs |= self._explain(raw, outputs) | self._words(self._texts(cells), raw, outputs)
        return outputs if options is PLAIN else self._with_options(raw, outputs, options)

    def predict_in_steps(self, cells: Cells, options: Options, rows: int) -> PredictionSteps:
        """All rows are encoded at once, so that a message can say which of them is wrong."""
        raw, parts = self.encoder.encode(cells, warn_of_extremes=True), []
        if isinstance(raw, np.ndarray):
            rows = min(rows, _PREPARED_CELLS_PER_STEP // len(self.pipeline.features) + 1)
        texts = self._texts(cells) if options.explain else []
        for step in chunks(cells.count, rows):
            yield 0
            parts.append(self.answer(self.pipeline.prepare(raw[step]), options))
            if options.explain:
                parts[-1] |= self._explain(raw[step], parts[-1])
                parts[-1] |= self._words([column[step] for column in texts], raw[step], parts[-1])
            parts[-1] = self._with_options(raw[step], parts[-1], options)
        return concatenate(self.outputs, parts)

    def memory(self, cells: Cells, options: Options) -> float:
        """Beside the answer, this counts the encoded rows and the images that are being decoded."""
        size = super().memory(cells, options) + 8 * cells.count * self.dense_width
        for column in self.inputs:
            if column.type == "image":
                size += decoding_bytes(cells.values(column))
        return size

    @cached_property
    def dense_width(self) -> int:
        """How many of the encoded features are dense: all but the counts of tokens."""
        return int(np.count_nonzero(self.encoder.features.kinds != Kind.COUNT))

    @property
    def block(self) -> CellBlock | None:
        return self.encoder.block

    def seconds_with(self, options: Options, count: int) -> float:
        """An explanation's time is known once one has been made, unless it depends on a text."""
        is_timed = "explanation_seconds" in vars(self) and not self.encoder.texts
        if options.reconstruct or (options.explain and not is_timed):
            return math.inf
        each = self.explanation_seconds if options.explain else self.seconds(1)
        return count * (each + _SECONDS_PER_TOP_CLASS * (options.top or 0))

    def max_rows(self, options: Options) -> float:
        return self._explainer.max_rows if options.explain else super().max_rows(options)

    def measure(self, table: Table) -> Metrics:
        metrics: Metrics = self.total(table, self.accumulate).metrics()
        return metrics

    def total(self, table: Table, statistic: Callable[[Matrix, Array, Floats], Any]) -> Any:
        """The sum of `statistic` over the prepared labelled rows, their `y` and their weights."""
        return self._with_target(table).total(lambda part: statistic(*self._prepared(part)))

    def sampled(self, table: Table, output: Callable[[Matrix], Array]) -> Predictions:
        """Apply `output` to the labelled rows, or to a sample of them if there are many."""
        size = _SAMPLED_OUTPUTS // max(2, len(self.target.classes or ()))

        def outputs(part: Table) -> Predictions:
            X, y, weight = self._prepared(part)
            return Predictions(y, output(X), weight)

        parts = self._with_target(table).sample(size).map(outputs)
        return Predictions(*map(np.concatenate, zip(*parts, strict=True)))

    def labelled(self, table: Table) -> Block:
        """The prepared rows that have a target, all at once."""
        return self._prepared(self._with_target(table).whole())

    def scatter(self, train: Table, test: Table) -> float:
        """The summed squared distance of the prepared `test` rows from the mean of `train`."""
        sums, count = self.total(train, lambda X, y, _: (X.sum(axis=0, dtype=float), len(y)))
        center = sums / count

        def squares(X: Matrix, y: Array, weight: Floats) -> float:
            if isinstance(X, np.ndarray):
                return float(np.square(X - center).sum())
            # Subtracting the centre would make a sparse matrix dense.
            along = 2 * X.sum(axis=0, dtype=float) - len(y) * center
            return float((X * X).sum(dtype=float) - center @ along)

        return float(self.total(test, squares))

    def labelled_rows(self, table: Table) -> Array:
        return self.target.known(table)

    def label_warnings(self, table: Table) -> list[str]:
        names = [column.name for column in table.columns]
        return self.target.warnings(table) + [
            about(
                [column.name],
                f"The rows lack the weight {column.name!r}, so each of them counts the same.",
            )
            for column in self.optional_inputs
            if not match_name(column.name, names)
        ]

    def check_feedback(self, cells: Cells) -> None:
        self.target.check(cells)

    def partial_fit_rows(self, cells: FrameCells) -> Metrics:
        X, y = self.pipeline.prepare(self.encoder.encode(cells)), self.target.encode(cells)
        unlabelled = np.isnan(y).reshape(len(y), -1).any(axis=1)
        weight = self.target.weigh(cells)
        block = Block(X, y, weight).take(np.flatnonzero(~unlabelled & (weight > 0)))
        if not len((learnable := self.learnable(block)).y):
            return {}
        metrics = self.judge(*block)
        self.pipeline.estimator.partial_fit_rows(learnable)
        return metrics

    def learnable(self, block: Block) -> Block:
        """The rows of `block` that the estimator should learn from."""
        return block

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = self.pipeline.estimator.summary(self.pipeline.features)
        return summary

    def example(self) -> dict[str, Any]:
        return self.encoder.example()

    def _with_target(self, table: Table) -> Table:
        table = table.reading([*self.inputs, *self.target.columns]).where(self.target.known(table))
        if not len(table):
            weighted = " and a weight above 0" if self.target.weights else ""
            raise InvalidError(f"None of the rows has a value in the target column{weighted}.")
        return table

    def _prepared(self, part: Table) -> Block:
        X, cells = self.pipeline.prepare(part.encoded(self.encoder)), part.cells()
        return Block(X, self.target.encode(cells), self.target.weigh(cells))

    def _with_options(self, raw: Matrix, outputs: Outputs, options: Options) -> Outputs:
        """Apply the options that need the raw rows, or that take outputs away."""
        return outputs

    def _explain(self, raw: Matrix, outputs: Outputs) -> Outputs:
        return self._explainer.explain(raw, self._explained_outputs(outputs))

    def _texts(self, cells: Cells) -> list[list[str | None]]:
        return [list(cells.values(encoder.input)) for encoder, _ in self.encoder.texts]

    def _words(self, texts: list[list[str | None]], raw: Matrix, outputs: Outputs) -> Outputs:
        if not texts:
            return {}
        return {
            "words": self._explainer.telling_words(texts, raw, self._explained_outputs(outputs))
        }

    def _explained_outputs(self, outputs: Outputs) -> Ints:
        """For each row, which of the estimator's outputs to explain."""
        return np.zeros(len(outputs["predictions"]), int)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.encoder, self.pipeline, partial(self.answer, options=PLAIN))
