"""What the tasks that learn from one table of features have in common."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from algorithms import memory
from algorithms.base import Progress
from algorithms.preprocessing.pipeline import Pipeline, Preparation, Selection
from algorithms.rows import Block, Rows
from service.errors import InvalidError
from service.tables.matrix.column_encoders import DateEncoder
from service.tables.matrix.encoder import Encoder
from service.tables.rows.streamed_table import StreamedTable
from service.tables.rows.table import Table, find_column
from service.tables.schema import Column
from service.tasks.base import Candidate, Task, TrainingContext
from service.tasks.columns import columns_to_read, input_columns, related_rows, repeats_are_natural
from service.tasks.data import PreparedData, UsableRows
from service.tasks.event_time import date_uses
from service.tasks.request import SplitRule
from service.tasks.splits import SPLIT_BYTES_PER_ROW, Split, split_table
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.monotone import monotone_directions
from service.tasks.targets import Target
from service.tasks.weights import RowWeights, weight_column
from service.wording import about

Fitted = TypeVar("Fitted", bound=FeatureModel)

# A cell is held three times: in the raw matrix, in the prepared one and by the algorithm.
_BYTES_PER_HELD_CELL = 24


class _Inputs(NamedTuple):
    """The input columns, and the choices of `Preprocess` that their encoder is fitted with."""

    features: list[Column]
    trend: bool
    ngrams: bool


class FeatureTask(Task[Fitted]):
    """Fits an encoder and a pipeline. A subclass defines the target and the model class."""

    accepts: ClassVar[frozenset[str]] = frozenset({"features", "ignore", "preprocess"})
    streams: ClassVar[bool] = True
    splits_by_event_time: ClassVar[bool] = True
    needs_target: ClassVar[bool] = False
    model: type[Fitted]

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.targets = self._find_targets()
        name = self.request.weight
        self.weight = [] if name is None else [weight_column(context.columns, name, self.targets)]
        """The column of the rows' weights, if there is one."""
        taken = [column.name for column in (*self.targets, *self.weight)]
        self.features, self.warnings = input_columns(self, taken)
        if not self.features:
            raise InvalidError("No column is left to learn from: name the inputs in `features`.")
        self.monotone = monotone_directions(context, self.features)
        self.warnings += [
            about(
                [column.name],
                f"Rows with an empty {column.name!r} count as an average row does:"
                f" {column.missing:,}.",
            )
            for column in self.weight
            if column.missing
        ]
        self.warnings += [
            about(
                [column.name],
                f"In {column.name!r}, {column.sentinel} seems to stand for no value but is used as"
                f" a number: if so, upload the file again with missing={column.sentinel}.",
            )
            for column in (*self.targets, *self.features)
            if column.sentinel is not None
        ]

    @property
    def target(self) -> str | list[str] | None:
        return self.targets[0].name if self.targets else None

    @property
    def natural_repeats(self) -> bool:
        return repeats_are_natural([*self.features, *self.targets], self.context.rows)

    @property
    def columns_read(self) -> list[str]:
        grouping = [self.rule.group] if self.rule and self.rule.group else []
        used = [column.name for column in (*self.features, *self.targets, *self.weight)]
        return columns_to_read(self.context.columns, used + grouping)

    def build(self, candidate: Candidate) -> Any:
        estimator = super().build(candidate)
        return estimator.with_monotone(self.monotone) if self.monotone else estimator

    def learns_online(self, algorithm: Any) -> bool:
        return bool(algorithm.traits.online)

    def require_room(self, candidate: Candidate, table: Table) -> None:
        if isinstance(table, StreamedTable) and not self.build(candidate).traits.streams:
            memory.require(
                len(table) * (_BYTES_PER_HELD_CELL * len(self.features) + 2 * SPLIT_BYTES_PER_ROW),
                f"Holding {len(table):,} rows at once for {candidate.algorithm}",
                f"choose an algorithm that streams, {memory.MORE_ROOM}",
            )

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> Fitted:
        wanted = candidate.preprocess
        select = Selection(**dict(wanted.select)) if wanted.select else None
        steps = wanted.model_dump(exclude={"select", "trend", "ngrams"})
        preparation = Preparation(select=select, **steps)
        pipeline = Pipeline(estimator=self.build(candidate), preparation=preparation)
        # Without later rows to check it on, a trend is trusted only if the rows are not in time.
        usual = self.needs_target and not data.split.in_time_order
        trend = usual if wanted.trend is None else wanted.trend
        inputs = _Inputs(self.features, trend, bool(wanted.ngrams))
        model = self._fit(data.target, pipeline, inputs, train, validation, progress)
        self._choose_threshold(model, train, validation)
        return model

    def refit(self, data: PreparedData, model: Fitted, table: Table, progress: Progress) -> Fitted:
        kept = {column.name for column in model.inputs}
        features = [column for column in self.features if column.name in kept]
        ngrams = any(text.with_ngrams for text, _ in model.encoder.texts)
        inputs = _Inputs(features, _has_trend(model.encoder, features), ngrams)
        refitted = self._fit(
            data.target, model.pipeline.clone_for_refit(), inputs, table, None, progress
        )
        self._carry_over_threshold(data, model, refitted, table)
        return refitted

    def _target(self, table: Table) -> Target:
        """How the target columns of these rows become `y`."""
        return Target(inputs=[])

    def _usable(self, table: Table) -> UsableRows:
        target = self._target(table)
        for column in self.weight:
            target.weights = RowWeights.of(column, table)
        known = target.known(table)
        if not known.any():
            weighted = " and a weight above 0" if self.weight else ""
            raise InvalidError(f"No row has a value in the target {self.target!r}{weighted}.")
        unweighted = " or a weight of 0" if self.weight else ""
        warning = f"Rows with an empty target{unweighted} were left out: {(~known).sum():,}."
        return UsableRows(table.where(known), [] if known.all() else [warning], target)

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        rows, seed = len(data.table), self.request.seed
        if rule is None:
            # The positions only let a large table be measured on a sample.
            position = np.random.default_rng(seed).random(rows, np.float32)
            return replace(Split.none(rows), position=position)
        memory.require(SPLIT_BYTES_PER_ROW * rows, f"Splitting {rows:,} rows", memory.MORE_ROOM)
        related = related_rows(data.table, [*self.features, *self.targets])
        return split_table(data.table, rule, seed, strata=self._strata(data), related=related)

    def _learnable(self, target: Target, table: Table) -> Table:
        """The rows that the estimator is fitted on."""
        return table

    def _directions(self, target: Target) -> dict[str, int]:
        """The request's `monotone`, as the estimator is to be told it."""
        return self.monotone

    def _model(self, encoder: Encoder, pipeline: Pipeline, target: Target) -> Fitted:
        return self.model(encoder=encoder, pipeline=pipeline, target=target)

    def _choose_threshold(self, model: Fitted, train: Table, validation: Table | None) -> None:
        """Set the threshold of a model that has just been fitted, if it has one."""

    def _carry_over_threshold(
        self, data: PreparedData, measured: Fitted, refitted: Fitted, table: Table
    ) -> None:
        """Give a model refitted on `table` a threshold that means what the measured one's did."""

    def _fit(
        self,
        target: Target,
        pipeline: Pipeline,
        inputs: _Inputs,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> Fitted:
        train, traits = self._learnable(target, train), pipeline.estimator.traits
        if not len(train):
            raise InvalidError("None of the training rows can be learned from: check the `target`.")
        features, trend, ngrams = inputs
        dates = date_uses(features, trend)
        encoder = train.encoder(features, self.request.online, traits.image_size, dates, ngrams)
        block, held_out = partial(_block, encoder, target), None
        if validation is not None:
            validation = validation.excerpt()
            validation = self._learnable(target, validation.where(target.known(validation)))
            held_out = block(validation) if validation else None
        classes = None if target.classes is None else np.array(target.classes, object)
        rows = train.reading([*features, *target.columns]).rows(block, encoder.features, held_out)
        if not traits.streams:
            rows = Rows(rows.whole(), rows.features, held_out)
        if self.monotone:
            # An input that selection has dropped cannot move the prediction at all.
            wanted, kept = self._directions(target), encoder.features.inputs
            directions = {name: wanted[name] for name in kept if name in wanted}
            pipeline = replace(pipeline, estimator=pipeline.estimator.with_monotone(directions))
        pipeline.fit_rows(rows, classes, progress)
        if keep := pipeline.selection():
            names = [encoder.features.inputs[at] for at in np.unique(keep.features.sources)]
            encoder, positions = encoder.narrowed(names)
            keep.positions, keep.width = np.searchsorted(positions, keep.positions), len(positions)
        return self._model(encoder, pipeline, target)

    def _find_targets(self) -> list[Column]:
        target = self.request.target
        if target is None and self.needs_target:
            raise InvalidError(f"Name the column to predict in `target`: {self.name} needs one.")
        names = [target] if isinstance(target, str) else dict.fromkeys(target or ())
        return [find_column(self.context.columns, name, "target") for name in names]


def _block(encoder: Encoder, target: Target, table: Table) -> Block:
    cells = table.cells()
    return Block(table.encoded(encoder), target.encode(cells), target.weigh(cells))


def _has_trend(encoder: Encoder, features: list[Column]) -> bool:
    moving = date_uses(features, trend=False)
    return any(
        isinstance(one, DateEncoder) and one.input.name in moving and "days" in one.parts
        for one in encoder.encoders
    )
