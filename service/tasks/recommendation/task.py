"""Training a recommender: its roles, its split, and popularity as the baseline."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from algorithms.base import Progress
from algorithms.recommend import quality
from algorithms.recommend.base import Recommender
from algorithms.recommend.events import Events, look_like_amounts
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC, WORDS
from service.tables.schema import match_name
from service.tasks.base import Candidate, Report, Task, TrainingContext
from service.tasks.columns import filled_rows
from service.tasks.data import PreparedData, UsableRows
from service.tasks.identifiers import Identifiers
from service.tasks.metrics import (
    MAE,
    RMSE,
    Metrics,
    scores,
)
from service.tasks.recommendation.catalogue import ItemCatalogue
from service.tasks.recommendation.event_columns import EventColumns
from service.tasks.recommendation.event_kinds import EventKinds
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.split import MIN_EVENTS, split_events
from service.tasks.request import SplitRule
from service.tasks.roles import Role, assign_roles
from service.tasks.splits import TEST, Split, given_sides
from service.wording import listed

_ITEM = Role(("product", "movie", "sku", "article", "book", "song", "track", "video"))
_EVENT = Role(("eventtype", "eventname", "action", "interaction", "behavior"), required=False)
_ID_TYPES = ("integer", *WORDS)
_TYPES = {
    "user": (_ID_TYPES, "whole numbers or words", "category"),
    "item": (_ID_TYPES, "whole numbers or words", "category"),
    "rating": ((*NUMERIC, "boolean"), "numbers", "number"),
    "event": (_ID_TYPES, "words or whole numbers", "category"),
    "time": ((*NUMERIC, "datetime"), "dates or numbers", "datetime"),
}
# Fewer held-out events than this cannot show that a model is no better than popularity.
_MIN_TO_JUDGE = 200


class Recommendation(Task[RecommendationModel]):
    name = "recommendation"
    metrics = (*scores("ndcg_at_10", "recall_at_10", "coverage"), RMSE, MAE)
    roles: ClassVar[dict[str, Role]] = {
        "user": Role(("customer", "visitor", "member", "uid")),
        "item": _ITEM,
        "rating": Role(("stars", "score"), required=False, is_target=True),
        "time": Role(("timestamp", "date", "datetime", "createdat", "ts"), required=False),
        "event": _EVENT,
    }
    task_params: ClassVar[dict[str, dict[str, Any]]] = {
        "event_weights": {
            "description": "How much each kind of event counts, such as "
            '`{"view": 1, "purchase": 5}`.',
            "anyOf": [
                {"type": "object", "additionalProperties": {"type": "number"}},
                {"type": "null"},
            ],
            "default": None,
        }
    }
    accepts = frozenset({"items", "target", "ignore"})
    held_out_share = 0.1

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        if self.rule and self.rule.group:
            raise InvalidError("Events are split within each user: remove `split.group`.")
        if self.rule and self.rule.time:
            column = next(one for one in context.columns if one.name == self.rule.time)
            self.assigned.setdefault("time", column)
        weights = self.request.params.get("event_weights")
        if "event" not in self.request.columns:
            self._find_event_column(is_wanted=weights is not None)
        for role, column in self.assigned.items():
            types, wanted, cure = _TYPES[role]
            if column.type not in types:
                raise InvalidError(
                    f"The role {role!r} needs {wanted}, which {column.name!r} does not hold: "
                    f"upload it with types={column.name}:{cure}, or choose another in `columns`."
                )
        inputs = {role: Input.of(column) for role, column in self.assigned.items()}
        kinds = EventKinds.of(inputs.pop("event"), weights) if "event" in inputs else None
        self.columns = EventColumns(**inputs, event=kinds)
        self._key = self._item_key() if self.request.items else None

    def build(self, candidate: Candidate) -> Recommender:
        params = dict(candidate.params)
        self._refuse_unused(params)
        if self.columns.event:
            params["rating_type"] = "implicit"
        recommender: Recommender = super().build(replace(candidate, params=params))
        if recommender.needs_ratings and not self.columns.rating:
            raise InvalidError(
                f'{candidate.algorithm} needs ratings: name them with "columns": {{"rating": "…"}},'
                " or for clicks and purchases leave `algorithm` out."
            )
        if recommender.needs_ratings and self.columns.event:
            raise InvalidError(f"{candidate.algorithm} predicts ratings, so it takes no `event`.")
        if recommender.needs_attributes and not self.request.items:
            raise InvalidError(f"{candidate.algorithm} needs `items`, a dataset of attributes.")
        return recommender

    def learns_online(self, algorithm: Recommender) -> bool:
        return True

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        """The first is also what is taken when there is nothing to choose by.

        The hybrid's own members are left out. It has weighed them on the same validation events,
        and one that beat it there would mostly have done so by chance.
        """
        candidates = [Candidate("hybrid"), Candidate("item_neighbors")]
        if self.columns.rating and not self.columns.event:
            candidates.append(Candidate("collaborative_filtering"))
        return candidates

    def repeats_add_up(self, table: Table) -> bool:
        params, rating = self.request.params, self.columns.rating
        if self.columns.event or not rating or params.get("rating_type") == "implicit":
            return True
        if _is_explicit(params) or rating.name not in table.frame:
            return False
        ratings = table.cells().numbers(rating)
        return bool(len(given := ratings[~np.isnan(ratings)])) and look_like_amounts(given)

    def _usable(self, table: Table) -> UsableRows:
        needed = [column for role, column in self.assigned.items() if role not in ("time", "event")]
        return filled_rows(table, needed)

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        if rule is None or rule.time:
            split = super()._split(data, rule)
            return split if rule and rule.folds else replace(split, position=None)
        events = self.columns.events(data.table, *self._identifiers(data.table))
        given = given_sides(data.table, rule.column) if rule.column else None
        split = split_events(events, rule, self.held_out_share, self.request.seed, given)
        if not len(split.train):
            raise InvalidError("The split leaves no rows for training: hold out fewer.")
        return split

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> RecommendationModel:
        return self._fit(self.build(candidate), train, validation, progress)

    def refit(
        self, data: PreparedData, model: RecommendationModel, table: Table, progress: Progress
    ) -> RecommendationModel:
        return self._fit(model.recommender.clone_for_refit(), table, None, progress)

    def measure(self, data: PreparedData, model: RecommendationModel, table: Table) -> Metrics:
        ranking = quality.measure_ranking(model.recommender, *self._ranked(data, model, table))
        return ranking | model.rating_errors(model.events(table))

    def baseline(
        self, data: PreparedData, model: RecommendationModel, train: Table, test: Table
    ) -> Metrics:
        """The most popular unseen items, lately if events have times; and the mean rating."""
        figures = quality.measure_popularity(model.recommender, *self._ranked(data, model, test))
        if model.recommender.predicts_ratings:
            mean = float(model.recommender.seen_.data.mean())
            figures |= quality.rating_errors(model.events(test).values, mean)
        return figures

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """It may win by its ranking, or else by its ratings."""
        losses = [(metric.loss(metrics), metric.loss(baseline)) for metric in (self.goal, RMSE)]
        wins = [ours < theirs for ours, theirs in losses if ours is not None and theirs is not None]
        return rows < _MIN_TO_JUDGE or not wins or any(wins)

    def report(self, data: PreparedData, model: RecommendationModel) -> Report:
        warnings = []
        if data.rule and self._regulars(data).is_empty():
            warnings.append(f"No user has {MIN_EVENTS} items, so no ranking was measured.")
        if (kinds := self.columns.event) and (unknown := kinds.unknown(data.table.cells())):
            warnings.append(
                f"In {kinds.input.name!r}, {listed(unknown)} each count as much as a view: "
                "weigh them in `params.event_weights`."
            )
        return Report(warnings=warnings)

    def _find_event_column(self, *, is_wanted: bool) -> None:
        """Find the role `event` by name among columns of words, since `event_id` is no kind.

        Weights would turn ratings into amounts, so beside ratings the role must be asked for.
        """
        self.assigned.pop("event", None)
        free = [one for one in self.context.columns if one not in self.assigned.values()]
        words = [one for one in free if one.type in WORDS and not one.identifier]
        if is_wanted or "rating" not in self.assigned:
            plain = self.request.model_copy(update={"columns": {}})
            self.assigned |= assign_roles({"event": _EVENT}, plain, words)
        if is_wanted and "event" not in self.assigned:
            raise InvalidError(
                '`params.event_weights` needs a column of kinds: give "columns": {"event": "…"}.'
            )

    def _refuse_unused(self, params: dict[str, Any]) -> None:
        """Refuse a parameter that could have no effect on these columns."""
        if params.get("half_life") is not None and not self.columns.time:
            raise InvalidError('`half_life` needs times: give "columns": {"time": "…"}.')
        if _is_explicit(params) and (self.columns.event or not self.columns.rating):
            raise InvalidError(
                "`liked_from` and an explicit `rating_type` need a `rating` and no `event`."
            )

    def _fit(
        self, recommender: Recommender, train: Table, validation: Table | None, progress: Progress
    ) -> RecommendationModel:
        users, items = self._identifiers(train)
        catalogue = ItemCatalogue.of(items, self.context.items, self._key)
        if recommender.uses_attributes:
            catalogue = catalogue.with_encoders()
            if recommender.needs_attributes and not catalogue.encoders:
                raise InvalidError(
                    "No attribute in `items` is shared by some items but not by all."
                )
        events = self.columns.events(train, users, catalogue.items)
        held_out = self.columns.events(validation, users, catalogue.items) if validation else None
        recommender.fit(
            events, validation=held_out, attributes=catalogue.features(), progress=progress
        )
        latest = None if events.times is None else float(events.times.max())
        kinds = self.columns.event and self.columns.event.including(train.cells())
        return RecommendationModel(
            recommender=recommender,
            columns=replace(self.columns, event=kinds),
            users=users,
            catalogue=catalogue,
            latest=latest,
        )

    def _identifiers(self, table: Table) -> tuple[Identifiers, Identifiers]:
        cells, user, item = table.cells(), self.columns.user, self.columns.item
        return Identifiers.of(user, cells.series(user)), Identifiers.of(item, cells.series(item))

    def _regulars(self, data: PreparedData) -> pl.Series:
        """The users who have met enough different items to be measured."""
        frame = data.table.frame
        pairs = pl.DataFrame(
            {"user": frame[self.columns.user.name], "item": frame[self.columns.item.name]}
        )
        counts = pairs.group_by("user").agg(pl.col("item").n_unique())
        return counts.filter(pl.col("item") >= MIN_EVENTS)["user"]

    def _ranked(
        self, data: PreparedData, model: RecommendationModel, table: Table
    ) -> tuple[Events, Events | None]:
        """The events of the users who are measured and, for the test, the validation events."""
        if data.rule is None:
            return model.events(table), None
        is_test = len(table) == data.split.count(TEST) and table.frame.equals(data.test.frame)
        users = table.frame[self.columns.user.name]
        table = table.where(users.is_in(self._regulars(data).implode()).to_numpy())
        if not is_test:
            return model.events(table), None
        # They are read together, so that a user whom the fit never saw has one number in both.
        both = replace(table, frame=pl.concat([table.frame, data.validation.frame]))
        events, rows = model.events(both), np.arange(len(both))
        return events.take(rows[: len(table)]), events.take(rows[len(table) :])

    def _item_key(self) -> str:
        """The column of the items dataset that holds their ids."""
        columns, name = self.context.item_columns, self.columns.item.name
        if match := match_name(name, [column.name for column in columns]):
            return match
        role: dict[str, Any] = {
            "item": replace(_ITEM, aliases=(*_ITEM.aliases, ""), required=False)
        }
        plain = self.request.model_copy(update={"columns": {}})
        if found := assign_roles(role, plain, columns).get("item"):
            return found.name
        raise InvalidError(f"`items` needs a column named {name!r} that holds the items' ids.")


def _is_explicit(params: dict[str, Any]) -> bool:
    return params.get("liked_from") is not None or params.get("rating_type") == "explicit"
