"""Categorical emissions, which can also estimate the probability of an unseen word."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError, FitError
from algorithms.graphical.chain import Emissions
from algorithms.graphical.chain_kernels import Likelihoods, count_emissions
from algorithms.graphical.probabilities import logarithm, normalised

# An unseen word is taken to behave like the words seen at most this often, not like "the".
_MAX_RARE_COUNT = 10
_MAX_SUFFIX_LENGTH = 4
# A form is smoothed towards the more general form before it, with the weight of this many words.
_BACKOFF_WEIGHT = 4.0
_UNSEEN_COUNT = 0.5
_MAX_BINCOUNT_VALUE = 1 << 16


def is_present(value: Any) -> bool:
    """Tell whether `value` is neither None nor NaN."""
    return value is not None and bool(value == value)


def distinct(values: Any) -> tuple[list[Any], Ints]:
    """Return the distinct values, and each value's position among them."""
    if isinstance(values, np.ndarray):
        values = values.reshape(-1)
        integers = values.dtype.kind == "i" and len(values)
        if integers and values.min() >= 0 and values.max() < _MAX_BINCOUNT_VALUE:
            present = np.bincount(values) > 0
            return np.flatnonzero(present).tolist(), (present.cumsum(dtype=np.int32) - 1)[values]
        values = values.tolist()
    positions = {value: at for at, value in enumerate(dict.fromkeys(values))}
    return list(positions), np.fromiter(map(positions.__getitem__, values), np.int32, len(values))


def word_forms(symbol: Any) -> list[str]:
    """List a word's forms, from general to specific: any word, its shape, and its suffixes."""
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
    lengths = range(1, min(len(symbol), _MAX_SUFFIX_LENGTH) + 1)
    return ["", shape, *(shape + symbol[-length:].lower() for length in lengths)]


class SymbolEmissions(Emissions, tag="symbol_emissions"):
    """A distribution over symbols for each state.

    A step's code is a position in `symbols`. The next code is for a missing step, and those after
    it are for unseen words of each of `forms`.
    """

    symbols: list[Any]
    probabilities: Floats
    """The probability of each symbol in each state, as symbols by states."""
    forms: list[str]
    unseen: Floats
    """The probability of one particular unseen word of each form, as forms by states."""

    @classmethod
    def of(cls, symbols: Sequence[Any], probabilities: Floats, unseen: float = 1e-9) -> Self:
        """Make emissions under which an unseen symbol is equally likely in every state."""
        row = np.full((1, probabilities.shape[1]), unseen)
        return cls(symbols=list(symbols), probabilities=probabilities, forms=[""], unseen=row)

    @classmethod
    def pooled(cls, observations: Any) -> Self:
        """Return the emissions of a single state that gives every observed symbol equally often."""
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
        values, positions = distinct(observations)
        return np.array([self._code(value) for value in values], np.int32)[positions]

    def knows(self, symbol: Any) -> bool:
        return self._code(symbol) < len(self.symbols)

    def likelihoods(self, steps: Array) -> Likelihoods:
        return Likelihoods(*self._scaled, steps)

    def log_likelihoods(self, steps: Array) -> Likelihoods:
        return Likelihoods(self._logs, self._scaled[1], steps)

    def accumulate(self, steps: Array, posteriors: Floats) -> Floats:
        count_emissions(steps, posteriors, counts := np.zeros(self.probabilities.shape))
        return counts

    def solve(self, statistics: Floats, smoothing: float) -> Self:
        counts = statistics + smoothing * normalised(statistics.sum(axis=0))
        unseen = _UNSEEN_COUNT / max(counts.sum(), 1)
        return self.of(self.symbols, normalised(counts, axis=0), unseen)

    def with_forms(self, counts: Floats) -> Self:
        """Return a copy that judges an unseen word by the rare words of its shape and suffix."""
        positions, parents, depths, words, word_form_codes = {"": 0}, [0], [0], [], []
        for word in np.flatnonzero(counts.sum(axis=1) < _MAX_RARE_COUNT + 0.5).tolist():
            parent = 0
            for depth, form in enumerate(word_forms(self.symbols[word])):
                if form not in positions:
                    positions[form] = len(positions)
                    parents.append(parent)
                    depths.append(depth)
                parent = positions[form]
                words.append(word)
                word_form_codes.append(parent)
        seen = np.zeros((len(positions), self.state_count))
        np.add.at(seen, np.array(word_form_codes, int), counts[words])
        totals = counts.sum(axis=0) + 1
        states = np.tile(normalised(totals), (len(positions), 1))
        for depth in range(max(depths) + 1):
            level = np.flatnonzero(np.equal(depths, depth))
            backoff = _BACKOFF_WEIGHT * states[np.take(parents, level)]
            states[level] = normalised(seen[level] + backoff)
        unseen = _UNSEEN_COUNT * states / totals
        return replace(self, forms=list(positions), unseen=unseen)

    def draw(self, states: Ints, rng: np.random.Generator) -> list[Any]:
        codes = np.empty(len(states), int)
        for state in np.unique(states):
            steps = np.flatnonzero(states == state)
            codes[steps] = rng.choice(len(self.symbols), len(steps), p=self.probabilities[:, state])
        return [self.symbols[code] for code in codes.tolist()]

    def forecast(self, probabilities: Floats) -> list[Any]:
        return [self.symbols[(self.probabilities @ row).argmax()] for row in probabilities]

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
        """Maps a lower-cased word to that word's code, or else to its only other spelling's."""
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
