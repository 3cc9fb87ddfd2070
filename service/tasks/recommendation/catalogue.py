"""The items that can be recommended, what is known of them, and changes to both."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from algorithms.arrays import Array, Matrix
from algorithms.errors import suggestion
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Input, bad_cell
from service.tables.rows.table import Table
from service.tables.rules import Rule, folded
from service.tables.schema import match_name
from service.tables.series import is_int64
from service.tasks.identifiers import Id, Identifiers
from service.tasks.recommendation.attributes import AttributeEncoder, ItemAttribute

AVAILABLE = Input(name="available", type="boolean", rule=Rule(type="boolean"))
_NOT_AVAILABLE = ["false", "0", "no", "n"]
_MAX_TERMS, _MIN_TERMS_PER_ATTRIBUTE = 768, 32
_MAX_ATTRIBUTES = 1000
_MAX_CACHED_MASK_BYTES = 1 << 25

ItemChange = dict[str, Any]
"""A change is `{"item": id, "attributes": {name: cell}}`, with `"available"` if that changes."""


class ItemCatalogue(Stored, tag="item_catalogue"):
    """The items and their attributes, numbered as the algorithm has them: most popular first."""

    items: Identifiers
    available: Array
    attributes: dict[str, ItemAttribute] = field(default_factory=dict)
    key: str | None = None
    """The id column of the items dataset, if there was one."""
    encoders: list[AttributeEncoder] = field(default_factory=list, metadata={"key": "codings"})

    @classmethod
    def of(cls, items: Identifiers, table: Table | None, key: str | None) -> Self:
        """List `items`, and after them those that only the items dataset `table` has."""
        if table is None or key is None:
            return cls(items=items, available=np.ones(len(items), bool))
        table = table.where(table.frame[key].is_not_null().to_numpy())
        cells = table.cells()
        ids = cells.values(replace(items.input, name=key))
        items = items.including(ids)
        numbers, available = list(map(items.number, ids)), np.ones(len(items), bool)
        attributes = {}
        for column in table.columns:
            if folded(column.name) == AVAILABLE.name:
                words = table.frame[column.name].cast(pl.String).str.to_lowercase()
                available[numbers] = ~words.is_in(_NOT_AVAILABLE).fill_null(False).to_numpy()
            elif column.name != key and column.type != "image":
                blank = ItemAttribute.blank(Input.of(column))
                values, codes = cells.distinct(blank.input)
                levels = list(map(blank.read, values))
                each = (levels[code] for code in codes)
                attributes[column.name] = blank.changed(len(items), numbers, each)
        return cls(items=items, available=available, attributes=attributes, key=key)

    def with_encoders(self) -> Self:
        """Return a copy with the attributes' encoders fitted, which `features` needs."""
        max_terms = max(_MAX_TERMS // max(len(self.attributes), 1), _MIN_TERMS_PER_ATTRIBUTE)
        encoders = (
            AttributeEncoder.fit(attribute, max_terms) for attribute in self.attributes.values()
        )
        return replace(self, encoders=[encoder for encoder in encoders if encoder])

    def features(self) -> Matrix | None:
        """Return the matrix of items by features, or None if no attribute gives any."""
        parts = [encoder.features(self.attributes[encoder.name]) for encoder in self.encoders]
        return sparse.hstack(parts, format="csr") if parts else None

    def matching(self, where: dict[str, Any]) -> Array:
        """Return the mask of the available items that pass every filter in `where`."""
        if (mask := self._masks.get(question := repr(where))) is None:
            mask = self.available.copy()
            for name, wanted in where.items():
                attribute = self._attribute(name, "`where`")
                try:
                    mask &= attribute.passing(wanted)
                except ValueError as error:
                    raise InvalidError(f"In `where`, for {name!r}, {error}.") from None
            if len(self._masks) * (len(mask) + len(question) + 10_000) > _MAX_CACHED_MASK_BYTES:
                self._masks.clear()
            self._masks[question] = mask
        return mask

    def new_id(self, cell: Any) -> Id:
        """Read the id of an item that may be new. It must be of the same type as the others."""
        id = self.items.read(cell)
        if id is None:
            raise ValueError("an item's id is needed")
        if self.items.input.type == "integer" and not is_int64(id):
            raise ValueError(f"{cell!r:.60} is not a whole number, as this model's items are")
        return id

    def read_change(self, row: dict[str, Any], number: int) -> ItemChange:
        """Check row `number` of a request that changes items, and return it as it is logged."""
        names = list(row)
        keys = filter(None, (self.items.input.name, self.key, "item"))
        if not (key := next(filter(None, (match_name(key, names) for key in keys)), None)):
            raise InvalidError(f"Row {number} lacks the column {self.items.input.name!r}.")
        change: ItemChange = {"attributes": {}}
        for name, cell in row.items():
            try:
                if name == key:
                    change["item"] = self.new_id(cell)
                elif folded(name) == AVAILABLE.name:
                    change["available"] = AVAILABLE.rule.read(cell)
                else:
                    attribute = self._changeable(name, number)
                    attribute.read(cell)
                    change["attributes"][attribute.input.name] = cell
            except ValueError as error:
                raise bad_cell(number, replace(AVAILABLE, name=name), error) from None
        return change

    def changed(self, changes: Iterable[ItemChange]) -> Self:
        """Return a copy with `changes` applied in order, less any that this version cannot read."""
        cells: dict[str, dict[Id, Any]] = {}
        availability: dict[Id, bool | None] = {}
        for change in changes:
            with suppress(ValueError):
                id = self.new_id(change["item"])
                stated = change.get("available")
                availability[id] = availability.get(id) if stated is None else stated
                for name, cell in change["attributes"].items():
                    cells.setdefault(name, {})[id] = cell
        items = self.items.including(availability)
        available = np.append(self.available, np.ones(len(items) - len(self.items), bool))
        for id, is_available in availability.items():
            if is_available is not None:
                available[items.number(id)] = is_available
        attributes = self.attributes
        if cells or items is not self.items:
            attributes = {name: _category(name) for name in cells} | attributes
            for name, attribute in attributes.items():
                values = {}
                for id, cell in cells.get(name, {}).items():
                    with suppress(ValueError):
                        values[items.number(id)] = attribute.read(cell)
                attributes[name] = attribute.changed(len(items), list(values), values.values())
        return replace(self, items=items, available=available, attributes=attributes)

    def _attribute(self, name: str, subject: str) -> ItemAttribute:
        if match := match_name(name, list(self.attributes)):
            return self.attributes[match]
        hint = suggestion(name, self.attributes) if self.attributes else ": train with `items`."
        raise InvalidError(f"{subject} names {name[:200]!r}, which the items do not have{hint}")

    def _changeable(self, name: str, number: int) -> ItemAttribute:
        """Find an attribute. Without an items dataset, any name but a typo makes a new one."""
        if get_close_matches(folded(name)[:200], [AVAILABLE.name], cutoff=0.7) and not match_name(
            name, list(self.attributes)
        ):
            raise InvalidError(f"Row {number} names {name!r}; did you mean {AVAILABLE.name!r}?")
        is_open = self.key is None and len(self.attributes) < _MAX_ATTRIBUTES
        if is_open and not match_name(name, list(self.attributes)):
            return _category(name)
        return self._attribute(name, f"Row {number}")

    @cached_property
    def _masks(self) -> dict[str, Array]:
        return {}


def _category(name: str) -> ItemAttribute:
    return ItemAttribute.blank(Input(name=name, type="category", rule=Rule(type="category")))
