"""The role `event`: a column that says what a user did, and how much each kind of event counts."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from algorithms.arrays import Floats
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Cells, Input
from service.tables.rules import spelling
from service.tasks.roles import plain_name
from service.wording import listed

# A return outweighs the view, the cart and the purchase before it.
_USUAL_WEIGHTS = {
    **dict.fromkeys(("view", "click"), 1.0),
    **dict.fromkeys(("cart", "add_to_cart"), 3.0),
    **dict.fromkeys(("purchase", "buy", "order", "transaction"), 5.0),
    **dict.fromkeys(("return", "refund"), -10.0),
}
_Weight = Annotated[float, Field(ge=-1e6, le=1e6, strict=True)]
_WEIGHTS = TypeAdapter(dict[str, _Weight])


class EventKinds(Stored, tag="event_kinds"):
    """Weighs events by their kind, whatever its case and separators. A blank kind counts 1."""

    input: Input
    weights: dict[str, float]
    is_complete: bool
    """Whether the request gave the weights. If not, a dataset's other kinds count 1."""

    @classmethod
    def of(cls, input: Input, given: Any) -> Self:
        """Check the request's `event_weights`, or take the usual ones if there are none."""
        if given is None:
            return cls(input=input, weights=_USUAL_WEIGHTS, is_complete=False)
        try:
            weights = _WEIGHTS.validate_python(given)
        except ValidationError:
            weights = {}
        if max(weights.values(), default=0) <= 0 or len(set(map(_key, weights))) < len(weights):
            raise InvalidError(
                "`params.event_weights` needs one number within ±1,000,000 for each kind of event, "
                'at least one of them above 0, such as {"view": 1, "purchase": 5}.'
            )
        return cls(input=input, weights=weights, is_complete=True)

    def including(self, cells: Cells) -> Self:
        """Return a copy that also knows these rows' kinds, so that new events may have them."""
        others = {_key(kind): 1.0 for kind in self.unknown(cells)}
        return replace(self, weights=self.weights | others)

    def unknown(self, cells: Cells) -> list[Any]:
        """List the kinds in these rows that have no weight."""
        return sorted(kind for kind in cells.distinct(self.input)[0] if not self.knows(kind))

    def weight(self, kind: Any) -> float:
        """Return the weight of one kind. An unknown one is a `ValueError`, as it may be a typo."""
        if not self.knows(kind):
            known = "the `event_weights`" if self.is_complete else "the known kinds of event"
            raise ValueError(f"{kind!r:.60} is not among {known}, {listed(list(self.weights))}")
        return self._by_key.get(_key(kind), 1.0)

    def knows(self, kind: Any) -> bool:
        return not (key := _key(kind)) or key in self._by_key

    def read(self, cell: Any) -> Any:
        """Read and check the kind of a new event."""
        self.weight(kind := self.input.rule.read(cell))
        return kind

    def column(self, cells: Cells) -> Floats:
        """Return the weight of each row of a table, which may lack the column."""
        if not cells.has(self.input.name):
            return np.ones(cells.count)
        kinds, codes = cells.distinct(self.input)
        weigh = self.weight if self.is_complete else lambda kind: self._by_key.get(_key(kind), 1.0)
        try:
            weights: Floats = np.array(list(map(weigh, kinds)))[codes]
        except ValueError as error:
            raise InvalidError(
                f"In the column {self.input.name!r}, {error}: give it a weight."
            ) from None
        return weights

    @cached_property
    def _by_key(self) -> dict[str, float]:
        return {_key(kind): weight for kind, weight in self.weights.items()}


def _key(kind: Any) -> str:
    word = spelling(kind) or ""
    return plain_name(word) or word
