"""An attribute of items, which is one column of the items dataset, for filters and for learning."""

import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Array, Floats, Ints, Sparse
from algorithms.stored import Stored
from service.tables.cells import Input
from service.tables.rules import NUMERIC, SPACES, WORDS, spelling
from service.tables.tokens import tokens
from service.tables.vocabulary import Vocabulary

_LIST_SEPARATOR = "|"
# Standard scores are scaled so that a number counts about as much as a category does.
_NUMBER_SCALE = 0.5
_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class ItemAttribute(Stored, tag="item_attribute"):
    """The values that items have for one attribute. A cell such as `Drama|Comedy` holds two.

    `levels` lists the distinct values, and `cells` is a sparse 0/1 matrix of items by levels.
    """

    input: Input
    levels: list[str]
    cells: Sparse
    listed: bool = False
    """Whether any item has several values."""

    @classmethod
    def blank(cls, input: Input) -> Self:
        return cls(input=input, levels=[], cells=sparse.csr_array((0, 0), dtype=np.float32))

    def read(self, cell: Any) -> list[str]:
        """Return the levels in a cell or in a list of cells, or raise a `ValueError`."""
        values = map(self.input.rule.read, cell if isinstance(cell, list) else [cell])
        words = [spelling(value) or "" for value in values]
        if self.input.type in WORDS:
            words = [part.strip(SPACES) for word in words for part in word.split(_LIST_SEPARATOR)]
        return [word for word in words if word]

    def changed(self, item_count: int, items: list[int], values: Iterable[list[str]]) -> Self:
        """Return a copy for `item_count` items, in which `items` have these new `values`."""
        codes, rows, columns = dict(self._codes), [], []
        for item, levels in zip(items, values, strict=True):
            rows += [item] * len(levels)
            columns += [codes.setdefault(level, len(codes)) for level in levels]
        old_rows, old_columns = self.cells.tocoo().coords
        kept = ~np.isin(old_rows, items)
        coords = _joined(old_rows[kept], rows), _joined(old_columns[kept], columns)
        marks = np.ones(len(coords[0]), np.float32)
        cells = sparse.csr_array((marks, coords), shape=(item_count, len(codes)))
        listed = bool(np.diff(cells.indptr).max(initial=0) > 1)
        return replace(self, levels=list(codes), cells=cells, listed=listed)

    def passing(self, test: Any) -> Array:
        """Return the mask of the items that pass one test of a `where`, or raise a `ValueError`."""
        if not isinstance(test, dict):
            return self._having(self.read(test))
        if not test or test.keys() - {*_COMPARISONS, "not"}:
            raise ValueError(
                "give a single value, a list, or an object with some of gt, gte, lt, lte and not"
            )
        mask = np.ones(self.cells.shape[0], bool)
        if bounds := {name: test[name] for name in test if name != "not"}:
            mask = self._within(bounds)
        return mask & ~self._having(self.read(test["not"])) if "not" in test else mask

    def _within(self, bounds: dict[str, Any]) -> Array:
        """Return the mask of the items that have a value within all of the bounds."""
        inside = np.ones(len(self.levels), np.float32)
        for name, cell in bounds.items():
            if len(bound := self.read(cell)) != 1:
                raise ValueError(f"`{name}` needs one number or date")
            inside *= _COMPARISONS[name](self._comparable_levels, self._comparable(bound))
        mask: Array = self.cells @ inside > 0
        return mask

    def _comparable(self, levels: list[str]) -> Array:
        try:
            return np.array(levels, "datetime64[us]" if self.input.type == "datetime" else float)
        except ValueError:
            raise ValueError("a range needs an attribute and bounds of numbers or dates") from None

    @cached_property
    def _comparable_levels(self) -> Array:
        return self._comparable(self.levels)

    def _having(self, levels: list[str]) -> Array:
        """Return the mask of the items that have any of `levels`."""
        wanted = np.zeros(len(self.levels), np.float32)
        levels = [one if one in self._codes else self._vocabulary.respell(one) for one in levels]
        wanted[[self._codes[level] for level in levels if level in self._codes]] = 1
        mask: Array = self.cells @ wanted > 0
        return mask

    def verify(self) -> None:
        self.cells.check_format()

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.levels, exact=self.input.identifier)


class AttributeEncoder(Stored, tag="attribute_coding"):
    """Turns an attribute into features: one standard score, or TF-IDF weights of its terms."""

    name: str
    terms: list[str]
    weights: Floats
    by_word: bool = False
    mean: float = 0.0
    deviation: float | None = None

    @classmethod
    def fit(cls, attribute: ItemAttribute, max_terms: int) -> Self | None:
        """Fit an encoder, or return None if the attribute cannot tell items apart."""
        name, kind, cells = attribute.input.name, attribute.input.type, attribute.cells
        if kind in NUMERIC:
            numbers = _numbers(attribute.levels)[cells.indices]
            if not len(numbers) or not (deviation := float(numbers.std())):
                return None
            mean = float(numbers.mean())
            return cls(name=name, terms=[], weights=np.empty(0), mean=mean, deviation=deviation)
        by_word, items = kind == "text" and not attribute.listed, cells.shape[0]
        counts: Counter[str] = Counter()
        sizes = np.bincount(cells.indices, minlength=len(attribute.levels)).tolist()
        for level, size in zip(attribute.levels, sizes, strict=True):
            counts.update(dict.fromkeys(_terms(level, by_word), size))
        # A term that only one item has, or that all have, says nothing of which are alike.
        shared = {term: count for term, count in counts.most_common(max_terms) if 1 < count < items}
        if not shared or kind == "datetime":
            return None
        weights = np.log1p(items / np.array(list(shared.values())))
        return cls(name=name, terms=list(shared), weights=weights, by_word=by_word)

    def features(self, attribute: ItemAttribute) -> Sparse:
        """Return a sparse row of features for each item. A missing value gives zeros."""
        cells = attribute.cells
        if self.deviation:
            scores = ((_numbers(attribute.levels) - self.mean) / self.deviation).clip(-3, 3)
            means = cells @ scores / np.maximum(cells.sum(axis=1), 1)
            return sparse.csr_array(_NUMBER_SCALE * means[:, None])
        codes = {term: code for code, term in enumerate(self.terms)}
        pairs = [
            (level, codes[term])
            for level, text in enumerate(attribute.levels)
            for term in _terms(text, self.by_word)
            if term in codes
        ]
        levels, terms = np.array(pairs, np.int32).reshape(-1, 2).T
        shape = len(attribute.levels), len(codes)
        weighted = cells @ sparse.csr_array((self.weights[terms], (levels, terms)), shape=shape)
        lengths = np.sqrt(weighted.power(2).sum(axis=1))
        weighted.data /= np.repeat(lengths, np.diff(weighted.indptr))
        return weighted


def _terms(level: str, by_word: bool) -> Iterable[str]:
    return dict.fromkeys(tokens(level)) if by_word else (level,)


def _numbers(levels: list[str]) -> Floats:
    return np.array(levels, np.float64).clip(-1e100, 1e100)


def _joined(old: Ints, new: list[int]) -> Ints:
    return np.concatenate([old, np.array(new, np.int32)], dtype=np.int32)
