"""Emissions from a set of symbols, with a guess at those that training never showed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError, FitError
from algorithms.graphical.chain import Emissions, Likelihoods
from algorithms.graphical.chain_kernels import tally
from algorithms.graphical.probabilities import logarithm, normalised

# An unseen word behaves like the rare ones, not like "the".
_RARE = 10
_LONGEST_ENDING = 4
# How many words' worth of trust a form puts in the shorter form that contains it.
_BACKOFF = 4.0
_UNSEEN_COUNT = 0.5
_SMALL_INTEGER = 1 << 16


def is_present(value: Any) -> bool:
    """Whether `value` is neither None nor NaN."""
    return value is not None and bool(value == value)


def distinct(values: Any) -> tuple[list[Any], Ints]:
    """The different values, and the position among them of each value."""
    if isinstance(values, np.ndarray):
        values = values.reshape(-1)
        integers = values.dtype.kind == "i" and len(values)
        if integers and values.min() >= 0 and values.max() < _SMALL_INTEGER:
            present = np.bincount(values) > 0
            return np.flatnonzero(present).tolist(), (present.cumsum(dtype=np.int32) - 1)[values]
        values = values.tolist()
    places = {value: at for at, value in enumerate(dict.fromkeys(values))}
    return list(places), np.fromiter(map(places.__getitem__, values), np.int32, len(values))


def word_forms(symbol: Any) -> list[str]:
    """What a word looks like, from the vaguest to the closest: anything, its shape, its endings."""
    if not isinstance(symbol, str) or not symbol:
        return [""]
    if any(map(str.isdigit, symbol)):
        shape = "x" if any(map(str.isalpha, symbol)) else "9"
    elif not any(map(str.isalpha, symbol)):
        shape = "."
    elif symbol[0].isupper():
        shape = "A" if symbol.isupper() else "T"
    else:
        shape = "a" if symbol.isalpha() else "-"
    lengths = range(1, min(len(symbol), _LONGEST_ENDING) + 1)
    return ["", shape, *(shape + symbol[-length:].lower() for length in lengths)]


class SymbolEmissions(Emissions, tag="symbol_emissions"):
    """Codes run through `symbols`, then one for a missing step, then through `forms`."""

    symbols: list[Any]
    probabilities: Floats
    """Symbols by states."""
    forms: list[str]
    unseen: Floats
    """Forms by states: the chance of one particular new symbol of that form."""

    @classmethod
    def of(cls, symbols: Sequence[Any], probabilities: Floats, unseen: float = 1e-9) -> Self:
        """Emissions under which a new symbol says nothing of the state."""
        row = np.full((1, probabilities.shape[1]), unseen)
        return cls(symbols=list(symbols), probabilities=probabilities, forms=[""], unseen=row)

    @classmethod
    def pooled(cls, observations: Any) -> Self:
        """One state that emits each symbol of `observations` equally often."""
        if not (symbols := list(filter(is_present, distinct(observations)[0]))):
            raise FitError("The sequences hold no observation to learn from.")
        return cls.of(symbols, np.full((len(symbols), 1), 1 / len(symbols)))

    @property
    def state_count(self) -> int:
        return int(self.probabilities.shape[1])

    @property
    def free_parameters(self) -> int:
        return self.state_count * (len(self.symbols) - 1)

    def take(self, states: Ints) -> Self:
        return self.of(self.symbols, self.probabilities[:, states])

    def encode(self, observations: Any) -> Ints:
        values, places = distinct(observations)
        return np.array([self._code(value) for value in values], np.int32)[places]

    def knows(self, symbol: Any) -> bool:
        return self._code(symbol) < len(self.symbols)

    def likelihoods(self, steps: Array) -> Likelihoods:
        return Likelihoods(*self._scaled, steps)

    def log_likelihoods(self, steps: Array) -> Likelihoods:
        return Likelihoods(self._logs, self._scaled[1], steps)

    def accumulate(self, steps: Array, posteriors: Floats) -> Floats:
        tally(steps, posteriors, counts := np.zeros(self.probabilities.shape))
        return counts

    def solve(self, statistics: Floats, smoothing: float) -> Self:
        counts = statistics + smoothing * normalised(statistics.sum(axis=0))
        unseen = _UNSEEN_COUNT / max(counts.sum(), 1)
        return self.of(self.symbols, normalised(counts, axis=0), unseen)

    def with_forms(self, counts: Floats) -> Self:
        """These emissions, judging a new word by the rare words of its shape and ending."""
        places, parents, depths, words, holders = {"": 0}, [0], [0], [], []
        for word in np.flatnonzero(counts.sum(axis=1) < _RARE + 0.5).tolist():
            parent = 0
            for depth, form in enumerate(word_forms(self.symbols[word])):
                if form not in places:
                    places[form] = len(places)
                    parents.append(parent)
                    depths.append(depth)
                parent = places[form]
                words.append(word)
                holders.append(parent)
        seen = np.zeros((len(places), self.state_count))
        np.add.at(seen, np.array(holders, int), counts[words])
        totals = counts.sum(axis=0) + 1
        states = np.tile(normalised(totals), (len(places), 1))
        for depth in range(max(depths) + 1):
            level = np.flatnonzero(np.equal(depths, depth))
            states[level] = normalised(seen[level] + _BACKOFF * states[np.take(parents, level)])
        unseen = _UNSEEN_COUNT * states / totals
        return replace(self, forms=list(places), unseen=unseen)

    def draw(self, states: Ints, rng: np.random.Generator) -> list[Any]:
        codes = np.empty(len(states), int)
        for state in np.unique(states):
            steps = np.flatnonzero(states == state)
            codes[steps] = rng.choice(len(self.symbols), len(steps), p=self.probabilities[:, state])
        return [self.symbols[code] for code in codes.tolist()]

    def forecast(self, chances: Floats) -> list[Any]:
        return [self.symbols[(self.probabilities @ row).argmax()] for row in chances]

    def verify(self) -> None:
        size = self.state_count
        shapes = self.probabilities.shape, self.unseen.shape
        if shapes != ((len(self.symbols), size), (len(self.forms), size)):
            raise DamagedModelError("Its emissions do not match its symbols.")

    def _code(self, symbol: Any) -> int:
        codes = self._codes
        if symbol in codes:
            return codes[symbol]
        if not is_present(symbol):
            return len(self.symbols)
        if isinstance(symbol, str) and (code := self._lower_codes.get(symbol.lower())) is not None:
            return code
        forms = self._form_codes
        return next(forms[form] for form in reversed(word_forms(symbol)) if form in forms)

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {symbol: code for code, symbol in enumerate(self.symbols)}

    @cached_property
    def _lower_codes(self) -> dict[str, int | None]:
        """A word in another letter case is the lower-case one, or else the only one."""
        codes: dict[str, int | None] = {}
        for code, symbol in enumerate(self.symbols):
            if isinstance(symbol, str):
                lower = symbol.lower()
                codes[lower] = self._codes.get(lower, None if lower in codes else code)
        return codes

    @cached_property
    def _form_codes(self) -> dict[str, int]:
        return {form: code for code, form in enumerate(self.forms, len(self.symbols) + 1)}

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats]:
        table = np.vstack([self.probabilities, np.ones(self.state_count), self.unseen])
        largest = table.max(axis=1)
        largest[largest == 0] = 1
        return np.ascontiguousarray(table / largest[:, None]), np.log(largest)

    @cached_property
    def _logs(self) -> Floats:
        return logarithm(self._scaled[0])
