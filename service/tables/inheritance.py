"""Decides what an upload takes over from the previous version of its dataset."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from service.tables.rules import WORDS, Rule
from service.tables.schema import Column, ReadOptions, TableInfo, match_names

_NEVER_INHERITED = {"append", "key", "types"}


class Inheritance:
    """Offers the previous version's options, and records which of them fit the new file.

    An option that the upload gives always applies. One that it gives as None is cleared.
    """

    def __init__(self, given: ReadOptions, previous: TableInfo | None = None) -> None:
        self.given = given
        self.columns = previous.columns if previous else []
        self._earlier = previous.options if previous else ReadOptions()
        own = _NEVER_INHERITED | given.model_fields_set
        self._offered = self._earlier.model_dump(exclude=own, exclude_none=True)
        self._taken: dict[str, Any] = {}

    def offered(self) -> ReadOptions:
        """Return the previous options that this upload neither gives nor clears."""
        return ReadOptions(**self._offered)

    def option(self, name: str, fits: Callable[[Any], Any] = lambda _: True) -> Any:
        """Return the upload's own option, or else the inherited one if it `fits` the file."""
        if name in self._offered and fits(self._offered[name]):
            self._taken[name] = self._offered[name]
        return self._taken.get(name, getattr(self.given, name))

    def lines_above_header(self) -> int:
        """Return how far into the file `header_row` may point."""
        return self.given.header_row or self._earlier.header_row or 0

    def has_names(self, names: list[str]) -> bool:
        """Whether at least half of these names are those of the previous version's columns."""
        known = match_names(names, [column.name for column in self.columns])
        return 2 * len(known) >= max(1, len(set(names) - {""}))

    def rules(self, names: list[str]) -> dict[str, Rule]:
        """Return the previous rule of each of these columns, unless the column was empty."""
        if self._is_cleared("types") and not self.given.append:
            return {}
        matches = match_names([column.name for column in self.columns], names)
        marks = self._earlier.missing_marks([column.name for column in self.columns])
        return {
            matches[column.name]: self._rule(column, marks[column.name])
            for column in self.columns
            if column.name in matches and (column.distinct or column.type != "category")
        }

    def options(self) -> ReadOptions:
        """Return the options that the new version was read with, for the next one to inherit."""
        kept = self._taken | {"append": False, "key": None}
        if self.given.append:
            # How an appended file writes its dates and numbers holds for that file alone.
            kept |= self._earlier.model_dump(include={"day_first", "decimal"})
        return self.given.model_copy(update=kept)

    def notes(self) -> list[str]:
        """Say which of the previous options were kept, and which were dropped."""
        notes = []
        if self._taken:
            notes.append(
                f"Kept from the previous version: {_spelled(self._taken)}. An empty value, as in"
                f" {next(iter(self._taken))}=, clears an option."
            )
        if dropped := {k: value for k, value in self._offered.items() if k not in self._taken}:
            notes.append(
                f"Not kept from the previous version, as this file differs: {_spelled(dropped)}."
            )
        return notes

    def _is_cleared(self, name: str) -> bool:
        return name in self.given.model_fields_set and getattr(self.given, name) is None

    def _rule(self, column: Column, declared: list[str]) -> Rule:
        """Copy a column's rule, without what came from an option that may no longer hold."""
        rule = replace(column.rule, missing=[m for m in column.rule.missing if m not in declared])
        if self._is_cleared("decimal"):
            rule.decimal, rule.grouped = ".", False
        if self._is_cleared("day_first"):
            rule.day_first = None
        # Only appended rows have to match the leading zeros of the old ones.
        rule.digits = (_padded_length(column) or rule.digits) if self.given.append else 0
        return rule


def _padded_length(column: Column) -> int:
    """Return the length to which a column's commonest values are filled with zeros, or else 0."""
    codes = list(map(str, column.commonest_values)) if column.rule.type in WORDS else []
    is_padded = all(map(str.isdigit, codes)) and any(code[0] == "0" for code in codes)
    lengths = set(map(len, codes))
    return max(lengths) if is_padded and len(lengths) == 1 and max(lengths) > 1 else 0


def _spelled(options: dict[str, Any]) -> str:
    values = (str(value).lower() if type(value) is bool else value for value in options.values())
    return " and ".join(f"{name}={value}" for name, value in zip(options, values, strict=True))
