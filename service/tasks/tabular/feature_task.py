"""What the tasks that learn from one table of features have in common."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from algorithms import memory
from algorithms.arrays import Ints
from algorithms.base import Progress
from algorithms.preprocessing.pipeline import Pipeline, Preparation, Selection
from algorithms.rows import Block, Rows
from service.errors import InvalidError
from service.tables.matrix.encoder import Encoder
from service.tables.rows.streamed_table import StreamedTable
from service.tables.rows.table import Table, find_column
from service.tables.schema import Column
from service.tasks.base import Candidate, Task, TrainingContext
from service.tasks.selection import input_columns, kept_together
from service.tasks.splits import SPLIT_BYTES_PER_ROW, Split, repeats_are_natural, split_table
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.targets import Target

Fitted = TypeVar("Fitted", bound=FeatureModel)

# The raw matrix, the prepared one, and what the algorithm makes of that.
_BYTES_PER_HELD_CELL = 24


class FeatureTask(Task[Fitted]):
    """A subclass says what its target is and wraps a fitted pipeline as its own model."""

    accepts: ClassVar[frozenset[str]] = frozenset({"features", "ignore", "preprocess"})
    streams: ClassVar[bool] = True
    needs_target: ClassVar[bool] = False
    model: type[Fitted]

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        self.targets = self._find_targets()
        self.features = self._find_features()
        self.coding = Target(inputs=[])
        """How the target becomes `y`. A subclass has set it by the end of `usable`."""

    @property
    def target(self) -> str | list[str] | None:
        return self.targets[0].name if self.targets else None

    @property
    def natural_repeats(self) -> bool:
        return repeats_are_natural([*self.features, *self.targets], self.setting.rows)

    def strata(self, table: Table) -> Ints | None:
        """The kinds of row that each side of the split should hold in proportion."""
        return None

    def learnable(self, table: Table) -> Table:
        """The rows that the estimator is fitted on."""
        return table

    def finish(self, model: Fitted, train: Table, validation: Table | None) -> None:
        """Choose what is left to choose once the pipeline is fitted, such as a threshold."""

    def carry_over(self, measured: Fitted, model: Fitted, table: Table) -> None:
        """Give a refitted model what `finish` chose for the measured one."""

    def learns_online(self, algorithm: Any) -> bool:
        return bool(algorithm.traits.online)

    def require_room(self, candidate: Candidate, table: Table) -> None:
        if isinstance(table, StreamedTable) and not self.build(candidate).traits.streams:
            memory.require(
                len(table) * (_BYTES_PER_HELD_CELL * len(self.features) + 2 * SPLIT_BYTES_PER_ROW),
                f"Holding {len(table):,} rows at once for {candidate.algorithm}",
                f"choose an algorithm that streams, {memory.MORE_ROOM}",
            )

    def usable(self, table: Table) -> Table:
        known = self.coding.known(table)
        if not known.any():
            raise InvalidError(f"No row has a value in the target {self.target!r}.")
        if not known.all():
            self.warnings.append(f"Rows with an empty target were left out: {(~known).sum():,}.")
        return table.where(known)

    def split(self, table: Table) -> Split:
        rows, seed = len(table), self.request.seed
        if self.rule is None:
            # The positions only let a large table be measured on a sample.
            position = np.random.default_rng(seed).random(rows, np.float32)
            return replace(super().split(table), position=position)
        memory.require(SPLIT_BYTES_PER_ROW * rows, f"Splitting {rows:,} rows", memory.MORE_ROOM)
        together = kept_together(self, table, [*self.features, *self.targets])
        return split_table(table, self.rule, seed, strata=self.strata(table), together=together)

    def fit(
        self, candidate: Candidate, train: Table, validation: Table | None, progress: Progress
    ) -> Fitted:
        wanted = candidate.preprocess
        select = Selection(**dict(wanted.select)) if wanted.select else None
        preparation = Preparation(select=select, **wanted.model_dump(exclude={"select"}))
        pipeline = Pipeline(estimator=self.build(candidate), preparation=preparation)
        model = self._fit(pipeline, self.features, train, validation, progress)
        self.finish(model, train, validation)
        return model

    def refit(self, model: Fitted, table: Table, progress: Progress) -> Fitted:
        kept = {column.name for column in model.inputs}
        features = [column for column in self.features if column.name in kept]
        refitted = self._fit(model.pipeline.clone_for_refit(), features, table, None, progress)
        self.carry_over(model, refitted, table)
        return refitted

    def _fit(
        self,
        pipeline: Pipeline,
        features: list[Column],
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> Fitted:
        train = self.learnable(train)
        if not len(train):
            raise InvalidError("None of the training rows can be learned from: check the `target`.")
        encoder = train.encoder(features, self.request.online, pipeline.estimator.traits.image_size)
        block, held_out = partial(self._block, encoder), None
        if validation is not None:
            validation = validation.excerpt()
            validation = self.learnable(validation.where(self.coding.known(validation)))
            held_out = block(validation) if validation else None
        classes = None if self.coding.classes is None else np.array(self.coding.classes, object)
        rows = train.reading([*features, *self.targets]).rows(block, encoder.features, held_out)
        if not pipeline.estimator.traits.streams:
            rows = Rows(rows.whole(), rows.features, held_out)
        pipeline.fit_rows(rows, classes, progress)
        if keep := pipeline.selection():
            names = [encoder.features.inputs[at] for at in np.unique(keep.features.sources)]
            encoder, positions = encoder.narrowed(names)
            keep.positions, keep.width = np.searchsorted(positions, keep.positions), len(positions)
        return self.model(encoder=encoder, pipeline=pipeline, target=self.coding)

    def _block(self, encoder: Encoder, table: Table) -> Block:
        y = self.coding.encode(table.cells())
        return Block(table.encoded(encoder), y, np.ones(len(table)))

    def _find_targets(self) -> list[Column]:
        target = self.request.target
        if target is None and self.needs_target:
            raise InvalidError(f"Name the column to predict in `target`: {self.name} needs one.")
        names = [target] if isinstance(target, str) else dict.fromkeys(target or ())
        return [find_column(self.setting.columns, name, "target") for name in names]

    def _find_features(self) -> list[Column]:
        features = input_columns(self, [column.name for column in self.targets])
        if not features:
            raise InvalidError("No column is left to learn from: name the inputs in `features`.")
        self.warnings += [
            f"In {column.name!r}, {column.sentinel} seems to stand for no value but is used as a "
            f"number: if so, upload the file again with missing={column.sentinel}."
            for column in (*self.targets, *features)
            if column.sentinel is not None
        ]
        return features
