"""Splits rows into train, validation and test sets, which the code calls sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np
import polars as pl

from algorithms.arrays import Array, Floats, Ints
from algorithms.holdout.grouping_kernels import lay_out, link_equal_keys
from service.errors import InvalidError
from service.tables.rows.table import Table, find_column
from service.tables.schema import Column
from service.tasks.request import SplitRule

TRAIN, VALIDATION, TEST = 0, 1, 2
SIDES = {"train": TRAIN, "validation": VALIDATION, "valid": VALIDATION, "test": TEST}
# At its peak, a split holds each row's hash, its slot in a hash table, and its group twice.
SPLIT_BYTES_PER_ROW = 22
# Related rows are kept together only in groups of up to this share of the table, or this size.
_MAX_GROUP_SHARE = 0.1
_MAX_SMALL_GROUP = 5


@dataclass(frozen=True)
class Split:
    """Divides rows into train, validation and test sets. `sides` holds each row's set."""

    sides: Ints
    position: Floats | None = None
    """Each row's place from 0 to 1. Any interval of places holds whole groups of related rows and
    every class in proportion, so it can serve as a fold or a subsample. None allows neither."""
    in_time_order: bool = False
    reserves_test: bool = False
    """Whether the user set the test rows aside, so that not even a refit may see them."""

    @classmethod
    def none(cls, rows: int) -> "Split":
        """The split that holds no row out."""
        return cls(np.full(rows, TRAIN, np.int8))

    @property
    def train(self) -> Ints:
        return np.flatnonzero(self.sides == TRAIN)

    @property
    def validation(self) -> Ints:
        return np.flatnonzero(self.sides == VALIDATION)

    @property
    def test(self) -> Ints:
        return np.flatnonzero(self.sides == TEST)

    @property
    def refit(self) -> Array:
        """Which rows the served model may be fitted on."""
        mask: Array = (self.sides != TEST) | (not self.reserves_test)
        return mask

    def count(self, side: int) -> int:
        return int(np.count_nonzero(self.sides == side))

    def folds(self, count: int) -> list["Split"]:
        """Return one split for each fold of cross-validation.

        No fold uses the test rows. In time order, a fold trains only on rows before its validation
        rows.
        """
        if (place := self.position) is None:
            raise InvalidError("This task cannot be split into `folds`: give `validation` instead.")
        used = self.sides != TEST
        shares = np.linspace(0, 1, count + 1 + self.in_time_order)
        edges = np.quantile(place[used], shares, overwrite_input=True)
        edges[-1] = np.inf
        folds = []
        for start, stop in pairwise(edges):
            sides = np.full(len(used), TEST, np.int8)
            sides[used & (place < start) if self.in_time_order else used] = TRAIN
            sides[used & (start <= place) & (place < stop)] = VALIDATION
            if (fold := replace(self, sides=sides)).count(TRAIN) and fold.count(VALIDATION):
                folds.append(fold)
        return folds

    def thinned(self, share: float) -> Array:
        """Return a mask of about this share of the training rows: in time order, the latest."""
        kept: Array = self.sides == TRAIN
        if self.position is not None and share < 1:
            latest = self.in_time_order
            edge = np.quantile(
                self.position[kept], 1 - share if latest else share, overwrite_input=True
            )
            kept &= self.position >= edge if latest else self.position <= edge
        return kept


def split_columns(
    rule: SplitRule | None, columns: list[Column]
) -> tuple[SplitRule | None, str | None]:
    """The rule with exact column names, and the name of the column that holds the sides."""
    found = next((column.name for column in columns if _holds_sides(column)), None)
    if rule is None:
        return None, found
    named = {
        key: find_column(columns, name, f"split.{key}")
        for key in ("time", "group", "column")
        if (name := getattr(rule, key)) is not None
    }
    if "time" in named and named["time"].type not in ("datetime", "integer", "number"):
        raise InvalidError(
            f"`split.time` needs dates or numbers, which {rule.time!r} does not hold."
        )
    names = {key: column.name for key, column in named.items()}
    if found and not names and rule.test is None:
        names["column"] = found
    return rule.model_copy(update=names), names.get("column", found)


def _holds_sides(column: Column) -> bool:
    values = {str(value).casefold() for value in column.commonest_values}
    return 1 < column.distinct == len(column.commonest_values) and "train" in values <= SIDES.keys()


def given_sides(table: Table, name: str) -> Ints:
    """Read from a split column whether each row is a train, validation or test row."""
    return table.reading([name]).gather(lambda part: _read_sides(part, name))


def _read_sides(table: Table, name: str) -> Ints:
    words = table.frame[name].cast(pl.String).str.to_lowercase()
    sides = words.replace_strict(SIDES, default=None, return_dtype=pl.Int8)
    if sides.has_nulls():
        value = table.frame[name].filter(sides.is_null())[0]
        held = "an empty cell" if value is None else repr(value)
        raise InvalidError(
            f"The split column {name!r} holds {held}: use only train, validation and test."
        )
    return sides.to_numpy(writable=True)


def split_table(
    table: Table,
    rule: SplitRule | None,
    seed: int,
    *,
    held_out: float = 0.2,
    strata: Ints | None = None,
    together: Sequence[Sequence[str]] = (),
    related: Sequence[Sequence[str]] = (),
) -> Split:
    """Split by `rule`.

    Rows that agree on all the columns of an entry of `together` stay on one side. So do those of
    an entry of `related`, unless that would chain too many rows together to leave any to hold out.
    """
    if rule is None:
        return Split.none(len(table))
    sides = np.full(len(table), TRAIN, np.int8)
    validation, test = rule.shares(held_out)
    if rule.folds:
        validation = (1 - test) / rule.folds
    if rule.time:
        position = _positions_in_time(table.reading([rule.time]), rule.time)
    else:
        relations = [*together, *([[rule.group]] if rule.group else [])]
        position = _positions(_group_roots(table, relations, related), strata, seed)
    if rule.column:
        sides = given_sides(table, rule.column)
        if not (sides == VALIDATION).any():
            sides[(sides == TRAIN) & (position >= 1 - validation)] = VALIDATION
    else:
        sides[position >= 1 - test - validation] = VALIDATION
        sides[position >= 1 - test] = TEST
    if not (sides == TRAIN).any():
        raise InvalidError("The split leaves no rows for training: hold out fewer, or set it null.")
    return Split(sides, position, rule.time is not None, reserves_test=rule.column is not None)


def _group_roots(
    table: Table, together: Sequence[Sequence[str]], related: Sequence[Sequence[str]]
) -> Ints:
    """Return, for each row, the index of the first row of the group that it must stay with."""
    rows = len(table)

    def linked(roots: Ints, names: Sequence[str]) -> Ints:
        link_equal_keys(_keys(table, names), np.full(rows * 3 // 2 + 1, -1, np.int32), roots)
        return roots

    roots = reduce(linked, together, np.arange(rows, dtype=np.int32))
    for names in related:
        merged, sizes = linked(roots.copy(), names), np.zeros(rows, np.int32)
        np.add.at(sizes, merged, np.int32(1))
        is_small = sizes <= max(_MAX_GROUP_SHARE * rows, _MAX_SMALL_GROUP)
        np.copyto(roots, merged, where=is_small[merged])
    return roots


def _keys(table: Table, names: Sequence[str]) -> Array:
    """A hash of each row's cells in these columns; 0 where they are all empty."""

    def hashed(part: Table) -> Array:
        cells = part.frame[list(names)]
        filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        keys: Array = cells.hash_rows().to_numpy() * filled.to_numpy()
        return keys

    return table.reading(names).gather(hashed)


def _positions(roots: Ints, strata: Ints | None, seed: int) -> Floats:
    """Give each row a random position from 0 to 1, which the rows of its group share.

    Each stratum is spread evenly, so any interval of positions is a stratified sample.
    """
    count = len(roots)
    codes = np.zeros(count, np.int16)
    if strata is not None:
        np.subtract(strata, strata.min(), out=codes, casting="unsafe")
    order, position = np.arange(count, dtype=np.int32), np.zeros(count, np.float32)
    # Without a salt, data that was generated from the same seed would line up with the sides.
    np.random.default_rng([seed, 0x5917]).shuffle(order)
    sums = np.zeros((codes.max(initial=0) + 1, 2))
    lay_out(roots, codes, order, sums, position.view(np.int32), position)
    return position


def _positions_in_time(table: Table, name: str) -> Floats:
    """Give each row its time's rank, from 0 to 1. Equal times tie, and missing ones come first."""

    def times(part: Table) -> Floats:
        return part.frame[name].to_physical().cast(pl.Float64).fill_null(-np.inf).to_numpy()

    def place(part: Table) -> Floats:
        distinct, rows = np.unique(times(part), return_inverse=True)
        ranks = np.searchsorted(ordered, distinct) + np.searchsorted(ordered, distinct, "right")
        places: Floats = np.where(distinct > -np.inf, ranks / (2 * len(ordered)), 0)
        return places.astype(np.float32)[rows]

    ordered = np.sort(table.gather(times))
    return table.gather(place)
