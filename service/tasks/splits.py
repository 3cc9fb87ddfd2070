"""Decides which rows fit a model, which choose between models and which only measure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from algorithms.arrays import Floats, Ints
from service.errors import InvalidError
from service.tables.schema import Column
from service.tasks.request import SplitRule
from service.tasks.table import Table, find_column

TRAIN, VALIDATION, TEST = 0, 1, 2
SIDES = {"train": TRAIN, "validation": VALIDATION, "valid": VALIDATION, "test": TEST}


@dataclass(frozen=True)
class Split:
    """`sides` holds TRAIN, VALIDATION or TEST for each row."""

    sides: Ints
    position: Floats | None = None
    """Each row's place from 0 to 1. Any interval holds whole groups and every class in
    proportion, so folds and subsamples are intervals. None allows neither."""
    in_time_order: bool = False
    reserves_test: bool = False
    """Whether the user set the test rows aside, so that not even a refit may see them."""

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
    def refit(self) -> Ints:
        return np.flatnonzero((self.sides != TEST) | (not self.reserves_test))

    def folds(self, count: int) -> list[tuple[Ints, Ints]]:
        """Training and validation rows for each fold. In time order, none trains on its future."""
        rows = np.flatnonzero(self.sides != TEST)
        if self.position is None:
            raise InvalidError("This task cannot be split into `folds`: give `validation` instead.")
        place = self.position[rows]
        edges = np.quantile(place, np.linspace(0, 1, count + 1 + self.in_time_order))
        edges[-1] = np.inf
        folds = []
        for start, stop in pairwise(edges):
            inside = (start <= place) & (place < stop)
            others = place < start if self.in_time_order else ~inside
            if inside.any() and others.any():
                folds.append((rows[others], rows[inside]))
        return folds

    def thinned(self, rows: Ints, share: float) -> Ints:
        """About this share of `rows`; in time order, the latest."""
        if self.position is None or share >= 1:
            return rows
        place = self.position[rows] * (-1 if self.in_time_order else 1)
        kept: Ints = rows[place <= np.quantile(place, share)]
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
    """The sides that a split column states."""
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
) -> Split:
    """Split by `rule`. Rows that agree on all columns of an entry of `together` stay together."""
    sides = np.full(len(table), TRAIN, np.int8)
    if rule is None:
        return Split(sides)
    validation, test = rule.shares(held_out)
    if rule.folds:
        validation = (1 - test) / rule.folds
    if rule.time:
        rank = table.frame[rule.time].rank("average").fill_null(0.5)
        position = (rank.to_numpy() - 0.5) / len(table)
    else:
        groups = _groups(table.frame, [*together, *([[rule.group]] if rule.group else [])])
        position = _positions(groups, strata, seed)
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


def repeats_are_natural(columns: Sequence[Column], rows: int) -> bool:
    """Whether the columns allow so few different rows that equal ones are not copies."""
    measured = any(column.type in ("number", "text") and column.distinct > 32 for column in columns)
    return not measured and math.prod(max(column.distinct, 1) for column in columns) < 10 * rows


def _groups(frame: pl.DataFrame, together: Sequence[Sequence[str]]) -> Ints:
    """A number for each row, shared by rows that any chain of the relations links."""
    rows = np.arange(frame.height)
    links = []
    for names in together:
        keys = frame.select(names).hash_rows()
        if keys.n_unique() < frame.height:
            blank = frame.select(pl.all_horizontal(pl.col(names).is_null())).to_series()
            table = pl.DataFrame({"key": keys, "row": rows})
            first = pl.when(blank).then("row").otherwise(pl.col("row").min().over("key"))
            links.append(table.select(first).to_series().to_numpy())
    if not links:
        return rows
    ends = np.tile(rows, len(links)), np.concatenate(links)
    graph = sparse.coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(rows), len(rows)))
    groups: Ints = connected_components(graph, directed=False)[1]
    return groups


def _positions(groups: Ints, strata: Ints | None, seed: int) -> Floats:
    """Shuffle the groups, then lay each stratum's along the interval from 0 to 1."""
    sizes = np.bincount(groups)
    stratum = np.zeros(len(sizes), np.int16)
    if strata is not None:
        stratum[groups] = strata - strata.min()
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(stratum[order], kind="stable")]
    totals = np.bincount(stratum, sizes)
    middles = (
        np.cumsum(sizes[order]) - sizes[order] / 2 - (np.cumsum(totals) - totals)[stratum[order]]
    )
    position = np.empty(len(sizes))
    position[order] = middles / totals[stratum[order]]
    placed: Floats = position[groups]
    return placed
