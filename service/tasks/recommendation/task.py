"""Training a recommender: its roles, its split, and popularity as the baseline."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from algorithms.base import Progress
from algorithms.recommend import quality
from algorithms.recommend.base import Recommender
from algorithms.recommend.events import Events
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC, WORDS
from service.tables.schema import match_name
from service.tasks.base import Candidate, Task, TrainingContext, as_loss
from service.tasks.identifiers import Identifiers
from service.tasks.model import Metrics
from service.tasks.recommendation.catalogue import ItemCatalogue
from service.tasks.recommendation.model import EventColumns, RecommendationModel
from service.tasks.recommendation.split import MIN_EVENTS, split_events
from service.tasks.roles import Role, assign_roles
from service.tasks.selection import filled_rows
from service.tasks.splits import Split, given_sides

_ITEM = Role(("product", "movie", "sku", "article", "book", "song", "track", "video"))
_ID_TYPES = ("integer", *WORDS)
_TYPES = {
    "user": (_ID_TYPES, "whole numbers or words", "category"),
    "item": (_ID_TYPES, "whole numbers or words", "category"),
    "rating": ((*NUMERIC, "boolean"), "numbers", "number"),
    "time": ((*NUMERIC, "datetime"), "dates or numbers", "datetime"),
}
# Fewer held-out events than this cannot show that a model is no better than popularity.
_MIN_TO_JUDGE = 200


class _HeldOut(NamedTuple):
    regulars: pl.Series
    """The users with enough events to be measured."""
    validation: pl.DataFrame
    test: pl.DataFrame


class Recommendation(Task[RecommendationModel]):
    name = "recommendation"
    metrics = ("ndcg_at_10", "recall_at_10", "coverage", "rmse", "mae")
    roles: ClassVar[dict[str, Role]] = {
        "user": Role(("customer", "visitor", "member", "uid")),
        "item": _ITEM,
        "rating": Role(("stars", "score"), required=False, is_target=True),
        "time": Role(("timestamp", "date", "datetime", "createdat", "ts"), required=False),
    }
    accepts = frozenset({"items", "target", "ignore"})
    held_out = 0.1

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        if self.rule and self.rule.group:
            raise InvalidError("Events are split within each user: remove `split.group`.")
        if self.rule and self.rule.time:
            column = next(one for one in setting.columns if one.name == self.rule.time)
            self.assigned.setdefault("time", column)
        for role, column in self.assigned.items():
            types, wanted, cure = _TYPES[role]
            if column.type not in types:
                raise InvalidError(
                    f"The role {role!r} needs {wanted}, which {column.name!r} does not hold: "
                    f"upload it with types={column.name}:{cure}, or choose another in `columns`."
                )
        inputs = {role: Input.of(column) for role, column in self.assigned.items()}
        self.columns = EventColumns(**inputs)
        self._key = self._item_key() if self.request.items else None
        self._held_out: _HeldOut | None = None

    def build(self, candidate: Candidate) -> Recommender:
        recommender: Recommender = super().build(candidate)
        if recommender.needs_ratings and not self.columns.rating:
            raise InvalidError(
                f'{candidate.algorithm} needs ratings: name them with "columns": {{"rating": "…"}},'
                " or for clicks and purchases leave `algorithm` out."
            )
        if recommender.needs_attributes and not self.request.items:
            raise InvalidError(f"{candidate.algorithm} needs `items`, a dataset of attributes.")
        return recommender

    def shortlist(self, table: Table) -> list[Candidate]:
        """The first is also what is taken when there is nothing to choose by."""
        candidates = [
            Candidate("implicit_als"),
            Candidate("item_neighbors"),
            Candidate("implicit_als", {"confidence": 3.0, "factors": 32}),
            Candidate("implicit_als", {"confidence": 30.0, "l2": 200.0}),
            Candidate("implicit_als", {"factors": 8}),
        ]
        candidates += [Candidate("collaborative_filtering")] if self.columns.rating else []
        return candidates + ([Candidate("content_based")] if self.request.items else [])

    def usable(self, table: Table) -> Table:
        needed = [column for role, column in self.assigned.items() if role != "time"]
        return filled_rows(self, table, needed)

    def split(self, table: Table) -> Split:
        rule = self.rule
        if rule is None:
            return super().split(table)
        users, items = self._identifiers(table)
        events = self.columns.events(table, users, items)
        if rule.time:
            split = replace(
                split := super().split(table), position=split.position if rule.folds else None
            )
        else:
            given = given_sides(table, rule.column) if rule.column else None
            split = split_events(events, rule, self.held_out, self.request.seed, given)
        if not len(split.train):
            raise InvalidError("The split leaves no rows for training: hold out fewer.")
        regulars = np.flatnonzero(np.diff(events.matrix().indptr) >= MIN_EVENTS)
        if not len(regulars):
            self.warnings.append(f"No user has {MIN_EVENTS} items, so no ranking was measured.")
        parts = (table.frame[rows] for rows in (split.validation, split.test))
        self._held_out = _HeldOut(pl.Series(users.values).gather(regulars), *parts)
        return split

    def fit(
        self, candidate: Candidate, train: Table, validation: Table | None, progress: Progress
    ) -> RecommendationModel:
        return self._fit(self.build(candidate), train, validation, progress)

    def refit(
        self, model: RecommendationModel, table: Table, progress: Progress
    ) -> RecommendationModel:
        return self._fit(model.recommender.clone_for_refit(), table, None, progress)

    def measure(self, model: RecommendationModel, table: Table) -> Metrics:
        ranking = quality.measure_ranking(model.recommender, *self._ranked(model, table))
        return ranking | model.rating_errors(model.events(table))

    def baseline(self, model: RecommendationModel, train: Table, test: Table) -> Metrics:
        """The most popular unseen items, lately if events have times; and the mean rating."""
        figures = quality.measure_popularity(model.recommender, *self._ranked(model, test))
        if model.recommender.predicts_ratings:
            mean = float(model.recommender.seen_.data.mean())
            figures |= quality.rating_errors(model.events(test).values, mean)
        return figures

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """By its ranking, or else by its ratings."""
        losses = [
            (as_loss(metrics, name), as_loss(baseline, name)) for name in (self.metric, "rmse")
        ]
        wins = [ours < theirs for ours, theirs in losses if ours is not None and theirs is not None]
        return rows < _MIN_TO_JUDGE or not wins or any(wins)

    def _fit(
        self, recommender: Recommender, train: Table, validation: Table | None, progress: Progress
    ) -> RecommendationModel:
        users, items = self._identifiers(train)
        catalogue = ItemCatalogue.of(items, self.setting.items, self._key)
        if recommender.needs_attributes:
            catalogue = catalogue.described()
            if not catalogue.codings:
                raise InvalidError(
                    "No attribute in `items` is shared by some items but not by all."
                )
        events = self.columns.events(train, users, catalogue.items)
        held_out = self.columns.events(validation, users, catalogue.items) if validation else None
        recommender.fit(
            events, validation=held_out, attributes=catalogue.features(), progress=progress
        )
        latest = None if events.times is None else float(events.times.max())
        return RecommendationModel(
            recommender=recommender,
            columns=self.columns,
            users=users,
            catalogue=catalogue,
            latest=latest,
        )

    def _identifiers(self, table: Table) -> tuple[Identifiers, Identifiers]:
        cells, user, item = table.cells(), self.columns.user, self.columns.item
        return Identifiers.of(user, cells.series(user)), Identifiers.of(item, cells.series(item))

    def _ranked(self, model: RecommendationModel, table: Table) -> tuple[Events, Events | None]:
        """The events of the users who are measured and, for the test, the validation events."""
        if (held_out := self._held_out) is None:
            return model.events(table), None
        is_test, users = table.frame.equals(held_out.test), table.frame[self.columns.user.name]
        table = table.where(users.is_in(held_out.regulars.implode()).to_numpy())
        if not is_test:
            return model.events(table), None
        # Together, so that a user whom the fit never saw has one number in both.
        both = replace(table, frame=pl.concat([table.frame, held_out.validation]))
        events, rows = model.events(both), np.arange(len(both))
        return events.take(rows[: len(table)]), events.take(rows[len(table) :])

    def _item_key(self) -> str:
        """The column of the items dataset that holds their ids."""
        columns, name = self.setting.item_columns, self.columns.item.name
        if match := match_name(name, [column.name for column in columns]):
            return match
        role: dict[str, Any] = {
            "item": replace(_ITEM, aliases=(*_ITEM.aliases, ""), required=False)
        }
        plain = self.request.model_copy(update={"columns": {}})
        if found := assign_roles(role, plain, columns).get("item"):
            return found.name
        raise InvalidError(f"`items` needs a column named {name!r} that holds the items' ids.")
