"""The prediction service, through which every route gets its answers from a model."""

import asyncio
import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from service.admission import Ticket
from service.errors import TooLargeError, UnavailableError
from service.serving.cache import ModelCache, Served, Shadow
from service.serving.capabilities import require
from service.serving.pool import Steps, WorkPool
from service.serving.resolution import goes_to_canary
from service.serving.shadows import STEP_SECONDS, ShadowResult, Shadows
from service.store.references import Reference
from service.store.store import Store
from service.tables.cells import Cells
from service.tasks.identifiers import Id
from service.tasks.model import PLAIN, Options
from service.tasks.outputs import Outputs
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.view import RecommenderView, read_ids
from service.wording import warning_fields

Rendered = TypeVar("Rendered")

INLINE_BYTES = 64 * 1024
"""A request with less text than this may be answered on the event loop."""
# Up to this size, so may a request whose cells need no rule to be read.
_MAX_INLINE_BYTES = 2**20
# Handing work to a thread costs about 0.1 ms, and holding the loop for longer delays others.
_INLINE_SECONDS = 0.002
_QUICK_ROW_SECONDS = _INLINE_SECONDS / 10
_INLINE_MEMORY = 2**20
_STEP_SECONDS = 0.05
_MIN_ROWS_PER_STEP = 32


class Observer(Protocol):
    """Is told of each answer, on the event loop. It must be quick, and must change nothing."""

    def __call__(self, served: Served, rows: int, cells: Cells | None, answer: Outputs) -> None:
        """Note an answer for `rows` rows or users. `cells` are the inputs of a prediction."""


class PredictionService:
    """Holds one API process's models, the threads for long work, and the observers of answers.

    A route gets its model from `get`. It then calls `predict_inline` and, if that declines,
    `predict`. A route with another kind of question hands its outputs to `answer`, or its work
    to `answer_in_pool`.
    """

    def __init__(
        self,
        store: Store,
        observers: Sequence[Observer],
        count_shadow: Callable[[str, ShadowResult], None],
    ) -> None:
        self.cache = ModelCache(store)
        self.get = self.cache.get
        self.pool = WorkPool()
        self._shadows = Shadows(self.cache, count_shadow)
        self._observers = observers
        self._max_rows = store.settings.max_request_rows

    def close(self) -> None:
        self.cache.close()
        self.pool.close()
        self._shadows.close()

    async def route(self, main: Served, routing_key: object, size: int) -> Served:
        """Choose what answers one request of `size` bytes to an alias with a canary or a shadow."""
        served, name = main, main.name
        if trial := main.resolution.trial:
            if trial.canary and goes_to_canary(name, trial.canary, routing_key):
                served = await self.get(Reference(name, trial.canary.version))
            if trial.shadow:
                return replace(served, shadow=Shadow(Reference(name, trial.shadow), size))
        return served

    def shadow_ranking(
        self,
        served: Served,
        asked: Sequence[object],
        rank: Callable[[RecommenderView, list[Id | None]], Steps[Outputs]],
    ) -> None:
        """Have the shadow of a recommender `rank` for the users `asked` for, in the background."""

        def question(shadow: Served) -> Steps[Callable[[], object]]:
            users = list(map(require(shadow, RecommendationModel).users.read, asked))
            view, feedback = self._fetch_view(shadow, users)
            outputs = (yield from rank(view, users)) | {"shadow": True}
            return partial(self.answer, shadow, len(users) or 1, outputs, feedback)

        self._shadows.submit(served, question)

    def _shadow_prediction(self, asked: Cells, shadow: Served) -> Steps[Callable[[], object]]:
        cells, model, feedback = copy.copy(asked), shadow.model, shadow.resolution.feedback
        cells.warnings = []
        yield model.memory(cells, PLAIN)
        if shadow.overlay:
            view, feedback = self._fetch_view(shadow, _users(shadow, cells))
            model = require(shadow, RecommendationModel).with_view(view)
        rows = max(shadow.model.rows_within(STEP_SECONDS), _MIN_ROWS_PER_STEP)
        outputs = (yield from model.predict_in_steps(cells, PLAIN, rows)) | {"shadow": True}
        return partial(self.answer, shadow, cells.count, outputs, feedback, cells)

    def require_rows(self, count: int, limit: float = math.inf) -> None:
        """Refuse more rows than one request may have."""
        if count > (limit := min(limit, self._max_rows)):
            raise TooLargeError(
                f"The request has {count:,} rows, past the limit of {limit:,}: send fewer at a "
                "time, or upload them as a dataset and use /predict/batch."
            )

    def predict_inline(
        self, served: Served, cells: Cells, options: Options, size: float
    ) -> Outputs | None:
        """Answer on the event loop, or return None if that could take long.

        `size` is how many bytes of text the cells amount to.
        """
        model, count = served.model, cells.count
        seconds = model.seconds(count) if options is PLAIN else model.seconds_with(options, count)
        if (
            count > self._max_rows
            or size >= _MAX_INLINE_BYTES
            or seconds >= _INLINE_SECONDS
            or (size >= INLINE_BYTES and not model.reads_at_once(cells))
            or (served.reads_images and model.memory(cells, options) >= _INLINE_MEMORY)
        ):
            return None
        if options is not PLAIN:
            model.require_options(options)
        if not served.overlay:
            outputs = model.predict(cells, options)
            return self.answer(served, count, outputs, served.resolution.feedback, cells)
        if found := self.cached_view(served, _users(served, cells)):
            return self.answer(served, count, found[0].predict(cells), found[1], cells)
        return None

    async def predict(
        self,
        served: Served,
        cells: Cells,
        options: Options,
        ticket: Ticket,
        render: Callable[[Outputs], Rendered],
    ) -> Rendered:
        """Answer in the pool, where `render` also turns the answer into a response."""
        model, count, feedback = served.model, cells.count, served.resolution.feedback
        self.require_rows(count)
        model.require_options(options)
        if served.overlay:
            view, feedback = await self.view(served, await asyncio.to_thread(_users, served, cells))
            model = require(served, RecommendationModel).with_view(view)
        plain_rows = served.model.rows_within(_STEP_SECONDS)
        heavy = count > (1 if options.explain else plain_rows)

        def work() -> Steps[Outputs]:
            self.require_rows(count, model.max_rows(options))
            yield served.model.memory(cells, options)
            rows = plain_rows
            # Once explanations have been timed, quick ones are given on the event loop.
            if options.explain and (
                count > _MIN_ROWS_PER_STEP or model.seconds(1) < _QUICK_ROW_SECONDS
            ):
                rows = int(_STEP_SECONDS / model.explanation_seconds)
            return (
                yield from model.predict_in_steps(cells, options, max(rows, _MIN_ROWS_PER_STEP))
            )

        return await self.answer_in_pool(
            served, count, work(), ticket, render, feedback, cells, heavy=heavy
        )

    def cached_view(
        self, served: Served, users: Sequence[Id | None]
    ) -> tuple[RecommenderView, int | None] | None:
        """Return what `view` would, or None if that needs a query."""
        if not (overlay := served.overlay):
            return require(served, RecommendationModel).view, None
        if (position := overlay.position) < self.cache.registry.log_ends.get(served.name, 0):
            return None
        view = overlay.cached_view(users)
        return view and (view, position)

    async def view(
        self, served: Served, users: Sequence[Id | None]
    ) -> tuple[RecommenderView, int | None]:
        """Return a recommender's view for these users, and the last entry that it reflects."""
        if not served.overlay:
            return self._fetch_view(served, users)
        return await asyncio.to_thread(self._fetch_view, served, users)

    def _fetch_view(
        self, served: Served, users: Sequence[Id | None]
    ) -> tuple[RecommenderView, int | None]:
        if not (overlay := served.overlay):
            return require(served, RecommendationModel).view, None
        end = self.cache.registry.log_ends.get(served.name, 0)
        try:
            overlay.follow(end)
            position = overlay.position
            return overlay.cached_view(users) or overlay.fetch_view(users), position
        except UnavailableError:
            return overlay.offline_view(users, end), served.model.feedback_end

    def answer(
        self,
        served: Served,
        rows: int,
        outputs: Outputs,
        feedback: int | None = None,
        cells: Cells | None = None,
    ) -> Outputs:
        """Complete outputs that were computed on the event loop, and tell the observers."""
        answer = _completed(served, outputs, feedback, cells)
        for observer in self._observers:
            observer(served, rows, cells, answer)
        if served.shadow and cells:
            self._shadows.submit(served, partial(self._shadow_prediction, cells))
        return answer

    async def answer_in_pool(
        self,
        served: Served,
        rows: int,
        steps: Steps[Outputs],
        ticket: Ticket,
        render: Callable[[Outputs], Rendered],
        feedback: int | None = None,
        cells: Cells | None = None,
        *,
        heavy: bool = True,
    ) -> Rendered:
        """Compute, complete and render an answer in the pool, and tell the observers."""

        def all_steps() -> Steps[tuple[Outputs, Rendered]]:
            answer = _completed(served, (yield from steps), feedback, cells)
            yield 0
            return answer, render(answer)

        answer, rendered = await self.pool.run(all_steps(), ticket, heavy=heavy)
        for observer in self._observers:
            observer(served, rows, cells, answer)
        if served.shadow and cells:
            self._shadows.submit(served, partial(self._shadow_prediction, cells))
        return rendered


def _users(served: Served, cells: Cells) -> list[Id | None]:
    return read_ids(require(served, RecommendationModel).users, cells)


def _completed(
    served: Served, outputs: Outputs, feedback: int | None, cells: Cells | None
) -> Outputs:
    """Add to a model's outputs what answered, and any warnings about the cells."""
    answer = {"model": served.ref, **outputs}
    if feedback is not None:
        answer["feedback"] = feedback
    if cells and cells.warnings:
        answer |= warning_fields(cells.warnings)
    return answer
