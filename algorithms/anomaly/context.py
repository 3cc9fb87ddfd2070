"""What is normal in a context, such as a host's role at some hour of the day.

The context is made of the categories, and of any numbers that are named as such and cut into bins.
The other features are measurements. A term is a table with a cell for each combination of up to
three context features. A measurement's centre is the sum of its shifts in the row's cells, and its
scale is the product of its stretches, as in an analysis of variance with robust estimates.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from algorithms.anomaly.ensemble_kernels import find_cells, standardise
from algorithms.arrays import Floats, Ints
from algorithms.errors import DamagedModelError
from algorithms.features import Features, Kind
from algorithms.stored import Stored

MIN_GROUP_ROWS = 5
"""Nothing that is stored describes a smaller group of rows, so no single row can be read back."""

_BINS = 24
_MAX_LEVELS = 2048
_MAX_CELLS = 8192
_MAX_INTERACTING = 7
_MAX_STEPS = 8
# While fitting, a residual counts as at most this many scales.
_MAX_RESIDUAL = 4
# A cell's stretch is pulled towards 1 as if by this many more rows.
_PRIOR_ROWS = 20
# A constant measurement gets this share of its value as its scale, so any change is anomalous.
_CONSTANT_SCALE = 1e-6
_RARE_SHARE = 0.0005


class Context(Stored, tag="anomaly_context"):
    """The centre and scale of each measurement in each context, and which contexts are rare."""

    measured: Ints
    """The positions of the measurements. Plain numbers come before token counts and pixels."""
    knees: Floats
    """A measurement x with a knee above 0 is read as asinh(x / knee), which is nearly a logarithm.
    The context then changes it by factors and not by amounts."""
    positions: Ints
    """The positions of the context features."""
    bins: Floats
    """For each of those: where its bins start, their width and their number. One more bin takes
    any other value."""
    terms: Ints
    """Each term's context features, padded with -1. The first term has none, and then each feature
    has one of its own."""
    shifts: Floats
    """Cells by measurements, for all the terms' tables one after another."""
    stretches: Floats
    """The same, but only for the terms of at most one feature."""
    rarities: Floats
    """For each cell, how surprising it is that it was almost empty, or 0 if it was not."""
    usual: Floats
    """For each cell, the commonest value of its term's first feature, given the others."""
    starts: Ints
    """The first cell of each term, then the number of cells."""

    @classmethod
    def fit(cls, X: Floats, features: Features, is_context: Ints) -> Self:
        measured, positions = np.flatnonzero(~is_context), np.flatnonzero(is_context)
        measured = measured[np.argsort(features.kinds[measured] != Kind.NUMBER, kind="stable")]
        cuts = [_bins(X[:, at], features, at) for at in positions.tolist()]
        bins = np.array(cuts, np.float64).reshape(-1, 3)
        fit_singly = partial(_Tables, X, positions, bins)
        tables = fit_singly(values := X[:, measured])
        knees = _find_knees(values, tables, fit_singly)
        if (logged := knees > 0).any():
            values[:, logged] = np.arcsinh(values[:, logged] / knees[logged])
            tables = fit_singly(values)

        # The features with the most effect are the likeliest to interact.
        strongest = sorted(range(len(positions)), key=lambda axis: -tables.gains[axis,])
        axes = sorted(strongest[:_MAX_INTERACTING], key=lambda axis: bins[axis, 2])
        for order in (2, 3):
            terms = [t for t in combinations(axes, order) if np.prod(tables.shape(t)) <= _MAX_CELLS]
            tables.fit_terms(terms)

        rarities = {term: tables.rarities(term) for term in tables.cells}
        kept = [t for t in tables.cells if len(t) < 2 or tables.gains[t] or rarities[t].any()]
        return cls(
            measured=measured,
            knees=knees,
            positions=positions,
            bins=bins,
            terms=_padded(kept),
            shifts=np.concatenate([tables.shifts[term] for term in kept]),
            stretches=np.concatenate(tables.stretches),
            rarities=np.concatenate([rarities[term] for term in kept]),
            usual=np.concatenate([tables.usual(term) for term in kept]),
            starts=np.cumsum([0, *(len(rarities[term]) for term in kept)]),
        )

    def cells(self, X: Floats) -> Ints:
        """Find each row's cell in each term."""
        return find_cells(X, self.positions, self.bins, self.terms, self.starts)

    def single(self, cells: Ints) -> Ints:
        """Keep the rows' cells in the terms of at most one feature."""
        return np.ascontiguousarray(cells[:, : len(self.positions) + 1])

    def level_count(self, position: int) -> int:
        """Count the levels of the context feature at this position. A number has none."""
        low, width, count = self.bins[self.positions == position][0]
        return int(count) if (low, width) == (0, 1) else 0

    def standardise(self, X: Floats, cells: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the measurements' deviations, and the centres and scales that they are from."""
        tables = self.shifts, self.stretches, self._variances
        return standardise(X, self.measured, self.knees, cells, *tables)

    def restore(self, values: Floats) -> Floats:
        """Undo the knees' transform, which centres and scales are in the units of."""
        logged = self.knees > 0
        return np.where(logged, self.knees * np.sinh((logged * values).clip(-700, 700)), values)

    def verify(self) -> None:
        counts, width = np.append(self.bins[:, 2], 0).astype(int), len(self.measured)
        if not (
            self.bins.shape == (len(self.positions), 3)
            and self.knees.shape == (width,)
            and (counts >= 0).all()
            and np.isin(self.terms, np.arange(-1, len(self.positions))).all()
            and np.array_equal(self.starts, np.cumsum([0, *(counts[self.terms] + 1).prod(axis=1)]))
            and self.shifts.shape == (self.starts[-1], width)
            and self.stretches.shape[1:] == (width,)
            and self.rarities.shape == self.usual.shape == (self.starts[-1],)
        ):
            raise DamagedModelError("Its tables do not match its context.")

    @cached_property
    def _variances(self) -> Floats:
        """The uncertainty of each shift, which widens the scale of the rows in its cell.

        A cell with too few rows has no shift, so its true one could be like any other of its term.
        """
        variances = []
        for shifts in np.split(self.shifts, self.starts[1:-1]):
            is_unknown = ~shifts.any(axis=1, keepdims=True)
            sizes = shifts.clip(-1e150, 1e150) ** 2 / max(np.count_nonzero(~is_unknown), 1)
            variances.append(is_unknown * sizes.sum(axis=0))
        return np.concatenate(variances)


_Term = tuple[int, ...]


class _Tables:
    """The terms' tables while they are fitted, with the residuals that they leave of `values`."""

    def __init__(self, X: Floats, positions: Ints, bins: Floats, values: Floats) -> None:
        """Fit the terms of at most one feature."""
        self._X, self._positions, self._bins = X, positions, bins
        self.cells: dict[_Term, Ints] = {}
        self.shifts: dict[_Term, Floats] = {}
        self.gains: dict[_Term, float] = {}
        self._members: dict[_Term, sparse.csc_array] = {}
        self._known = np.isfinite(values)
        self._residuals = np.where(self._known, values, 0)
        self._add(())
        self.shifts[()] = np.array([[_middle(column) for column in values.T]])
        self._residuals -= self._known * self.shifts[()]
        sizes = np.fmax(np.abs(self.shifts[()]), self.errors)
        self._floors = _CONSTANT_SCALE * np.where(sizes > 1e-100, sizes, 1)
        self._fit_scales()
        self.fit_terms([(axis,) for axis in range(len(positions))])

    @property
    def errors(self) -> Floats:
        """The typical size of each measurement's residuals."""
        return _mean_size(self._residuals, self._known)

    def shape(self, term: _Term) -> list[int]:
        return [int(self._bins[axis, 2]) + 1 for axis in term]

    def fit_terms(self, terms: list[_Term]) -> None:
        """Fit the term that explains most of what is left, again and again, and then the scales."""
        for term in terms:
            self._add(term)
        counts = {term: self._members[term] @ self._known for term in terms}
        for _ in range(_MAX_STEPS if terms else 0):
            clipped = (self._residuals / self._scales).clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
            clipped -= self._known * clipped.sum(axis=0) / self._known.sum(axis=0).clip(1)
            total = np.square(clipped).sum(axis=0)
            tests = {t: _f_test(self._members[t] @ clipped, counts[t], total) for t in terms}
            best = max(terms, key=lambda term: tests[term][0].sum())
            gains, priors = tests[best]
            if not len(columns := np.flatnonzero(gains)):
                break
            self.gains[best] += gains.sum()
            self._shift(best, columns, counts[best][:, columns], priors[columns])
        if terms:
            self._fit_scales()

    def rarities(self, term: _Term) -> Floats:
        """Compare the rows that a nearly empty cell should hold with the few that it does."""
        counts, rows = self._counts(term), len(self._X)
        if len(term) == 1:
            expected = np.full(counts.shape, rows / np.count_nonzero(counts))
        elif len(term) == 2:
            expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / rows
        else:
            return np.zeros(counts.size)
        few = max(MIN_GROUP_ROWS, _RARE_SHARE * rows)
        # Where many rows are in rare cells, another one is no surprise.
        ceiling = rows / 10 / (counts[counts < few].sum() + 0.1)
        ratios = np.where(counts < few, np.minimum(expected * 2 / few, ceiling), 1)
        return np.ravel(np.log(ratios.clip(1)))

    def usual(self, term: _Term) -> Floats:
        if not term:
            return np.zeros(1)
        counts, first = self._counts(term), term[:1]
        overall = self._counts(first)[:-1].argmax()
        known = counts[:-1]
        commonest = np.where(known.max(axis=0) < MIN_GROUP_ROWS, overall, known.argmax(axis=0))
        values = np.nan_to_num(self._X[:, self._positions[term[0]]], posinf=0, neginf=0)
        means = self._members[first] @ values / self._counts(first).clip(1)
        return np.broadcast_to(means[commonest], counts.shape).ravel()

    def _add(self, term: _Term) -> None:
        """Start an empty table for the term."""
        count, size = len(self._X), int(np.prod(self.shape(term)))
        start = np.zeros(2, np.int64)
        cells = find_cells(self._X, self._positions, self._bins, _padded([term]), start)[:, 0]
        self.cells[term], self.gains[term] = cells, 0.0
        self.shifts[term] = np.zeros((size, self._known.shape[1]))
        members = np.ones(count), cells, np.arange(count + 1)
        self._members[term] = sparse.csc_array(members, shape=(size, count))

    def _counts(self, term: _Term) -> Ints:
        counts = np.bincount(self.cells[term], minlength=len(self.shifts[term]))
        return counts.reshape(self.shape(term))

    def _shift(self, term: _Term, columns: Ints, counts: Floats, priors: Floats) -> None:
        """Move each cell to its median, refined by one step of Huber's mean and then shrunken."""
        cells, known = self.cells[term], self._known[:, columns]
        shifts, reach = self._medians(term, columns), _MAX_RESIDUAL * self._scales[:, columns]
        rest = known * (self._residuals[:, columns] - shifts[cells]).clip(-reach, reach)
        shifts += self._members[term] @ rest / counts.clip(1)
        shifts *= (counts >= MIN_GROUP_ROWS) * counts / (counts + priors).clip(1)
        self.shifts[term][:, columns] += shifts
        self._residuals[:, columns] -= known * shifts[cells]

    def _medians(self, term: _Term, columns: Ints) -> Floats:
        cells, medians = self.cells[term], np.zeros((len(self.shifts[term]), len(columns)))
        for at, column in enumerate(columns):
            known = self._known[:, column]
            values, counts = self._residuals[known, column], np.bincount(cells[known])
            ordered = values[np.lexsort((values, cells[known]))]
            middles = np.cumsum(counts) - (counts + 1) // 2
            medians[np.flatnonzero(counts), at] = ordered[middles[counts > 0]]
        return medians

    def _fit_scales(self) -> None:
        """Fit the scales anew. The second pass can part features that go together."""
        self.stretches = [np.fmax(self.errors, self._floors)]
        self._scales = np.tile(self.stretches[0], (len(self._X), 1))
        singles = [term for term in self.cells if len(term) == 1]
        self.stretches += [np.ones_like(self.shifts[term]) for term in singles]
        for term, stretches in 2 * list(zip(singles, self.stretches[1:], strict=True)):
            sizes = (np.abs(self._residuals) / self._scales).clip(max=2 * _MAX_RESIDUAL)
            mean = sizes.sum(axis=0) / self._known.sum(axis=0).clip(1)
            sums, counts = self._members[term] @ sizes, self._members[term] @ self._known
            ratios = (sums / mean.clip(1e-9) + _PRIOR_ROWS) / (counts + _PRIOR_ROWS)
            ratios[(counts < MIN_GROUP_ROWS) | (mean < 1e-3)] = 1
            stretches *= ratios
            self._scales *= ratios[self.cells[term]]


def _find_knees(values: Floats, plain: _Tables, fit: Callable[[Floats], _Tables]) -> Floats:
    """Give a knee to each measurement whose logarithm the context predicts better (Box and Cox)."""
    knees, is_shifted = np.zeros(values.shape[1]), np.zeros(values.shape[1], bool)
    for term, shifts in plain.shifts.items():
        is_shifted |= shifts.any(axis=0) & bool(term)
    tried = np.flatnonzero(is_shifted & ~(values < 0).any(axis=0) & (values > 0).any(axis=0))
    if len(tried):
        values = np.where(np.isfinite(values), values, np.nan)[:, tried]
        knee = np.nanquantile(np.where(values > 0, values, np.nan), 0.05, axis=0) / 2
        # The transform's mean slope puts its errors in the measurement's own unit.
        unit = np.exp(np.nanmean(np.log(np.hypot(values, knee)), axis=0))
        knees[tried] = knee * (fit(np.arcsinh(values / knee)).errors * unit < plain.errors[tried])
    return knees


def _bins(values: Floats, features: Features, at: int) -> tuple[float, float, int]:
    """Give a category a bin for each level, and cut a number's range into equal ones."""
    if features.kinds[at] in (Kind.CATEGORY, Kind.INDICATOR):
        return 0, 1, max(1, min(len(features.levels.get(at, (0, 1))), _MAX_LEVELS))
    if not len(values := values[np.isfinite(values)]):
        return 0, 1, 1
    low, span = values.min(), np.ptp(values)
    if span < _BINS and (values == np.rint(values)).all():
        return low - 0.5, 1, int(span) + 1
    return low - span / (_BINS - 1) / 2, span / (_BINS - 1) or 1, _BINS


def _padded(terms: list[_Term]) -> Ints:
    return np.array([(*term, -1, -1, -1)[:3] for term in terms], np.int64)


def _middle(values: Floats) -> float:
    """Average the few values in the middle. The medians alone could all be those of one row."""
    ordered = np.sort(values[np.isfinite(values)])
    start = max(0, len(ordered) - MIN_GROUP_ROWS) // 2
    return float(ordered[start : start + MIN_GROUP_ROWS].mean()) if len(ordered) else 0.0


def _mean_size(residuals: Floats, known: Ints) -> Floats:
    """Estimate each column's standard deviation from its mean size, without the top hundredth."""
    sizes, counts = np.abs(residuals), known.sum(axis=0).clip(1)
    top = np.sort(sizes, axis=0)[len(sizes) - 1 - counts // 100, np.arange(len(counts))]
    usual = np.sqrt(np.pi / 2) * np.minimum(sizes, top).sum(axis=0) / counts
    return np.asarray(np.where(usual > 0, usual, np.hypot.reduce(sizes) / np.sqrt(counts)))


def _f_test(sums: Floats, counts: Floats, total: Floats) -> tuple[Floats, Floats]:
    """Test, for each measurement, whether its centred residuals differ between cells.

    Returns:
        The share of the `total` sum of squares that the cells explain, or 0 if that could be
        chance; and the number of rows at which a cell's mean is half noise.
    """
    filled = counts >= MIN_GROUP_ROWS
    between = (filled * sums**2 / counts.clip(1)).sum(axis=0)
    cells, rows = filled.sum(axis=0).clip(1), counts.sum(axis=0).clip(1)
    noise = np.maximum(total - between, 1e-9) / (rows - cells).clip(1)
    ratio = between / cells / noise
    gains = (ratio > 1 + 4 * np.sqrt(2 / cells)) * (between - cells * noise) / total.clip(1e-9)
    return gains, (filled * counts).sum(axis=0) / cells / (ratio - 1).clip(1e-9)
