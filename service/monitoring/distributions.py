"""A column's reference distribution, and the test of whether new rows have drifted from it.

A column is summarised by counts in fixed bins, so summaries add up. The counts give some *shares*:
that of missing values, of each common category, of unseen categories, and of the numbers below each
edge. The distance between two shares p and q is Cohen's h = |2 asin √p − 2 asin √q|, which treats a
move from 0% to 1% like one from 45% to 55%. A column has drifted when one of its shares has moved
by at least `MIN_DISTANCE`, and a G-test shows that the move is no accident of sampling.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import erfc, xlogy

from algorithms.arrays import Array, Floats

MIN_DISTANCE = 0.2
"""About what a shift of a quarter of a standard deviation gives in a normal column."""
FALSE_ALARM_RATE = 0.005
"""The chance of any alarm in a window of unchanged rows. It is divided among all the shares."""

_QUANTILES = np.array([0, 0.01, *np.arange(1, 20) / 20, 0.99, 1])
_REPEATED_SHARE = 0.02
# A rarer category is counted with the others, since its own share is known too poorly.
_MIN_LEVEL_SHARE, _MIN_LEVEL_ROWS = 0.01, 10
_MISSING, _UNSEEN, _FIRST_BIN = 0, 1, 2

DistributionKind = Literal["number", "category", "presence"]
DriftChange = Literal["missing", "unseen", "higher", "lower", "categories"]


class Drift(NamedTuple):
    """How some rows compare with the reference."""

    distance: float
    drifted: bool
    change: DriftChange | None
    """What has moved most, if the column has drifted."""
    missing: float
    unseen: float


class Distribution(BaseModel):
    """The bins of one column, and how many of the reference rows fell in each."""

    kind: DistributionKind
    """`presence` watches only whether there is a value, as for a date."""
    edges: list[float] = []
    levels: int = 0
    """The codes below this have a bin each, and all others share one."""
    counts: list[float] = []
    """Missing values, unseen categories, and then each bin."""
    held_out: list[float] | None = None
    """The counts to expect of rows that were not fitted on, where those may differ. Any share
    between the two is normal."""

    @classmethod
    def of_numbers(cls, values: Floats) -> Self:
        """Cut at quantiles. A value that is often repeated, such as 0, gets a bin of its own."""
        known = values[np.isfinite(values)]
        if not len(known):
            return cls(kind="presence").fitted(values)
        distinct, counts = np.unique(known, return_counts=True)
        ranks = np.floor(_QUANTILES * (len(known) - 1))
        at = np.unique(np.searchsorted(counts.cumsum(), ranks, side="right"))
        # Edges lie beside the values, so that rounding to 32 bits moves no row across one.
        gaps = np.diff(distinct, prepend=-np.inf, append=np.inf) / 2
        with np.errstate(over="ignore", invalid="ignore"):
            margin = np.fmin(0.05 * known.std(), np.abs(distinct).max()) or 1e-6
        margin = max(margin, 1e-6 * abs(distinct[0]))
        above = distinct[at] + np.minimum(gaps[at + 1], margin)
        below = distinct[at] - np.minimum(gaps[at], margin)
        own_bin = (counts[at] >= _REPEATED_SHARE * len(known)) | (at == 0)
        return cls(kind="number", edges=np.union1d(above, below[own_bin]).tolist()).fitted(values)

    @classmethod
    def of_codes(cls, codes: Floats, unseen: int = 0) -> Self:
        """Describe categories whose codes put the commonest first."""
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
        is_common = counts >= max(_MIN_LEVEL_SHARE * len(codes), _MIN_LEVEL_ROWS)
        levels = int(np.append(is_common, False).argmin())
        fitted = cls(kind="category", levels=levels).fitted(codes, unseen)
        # By Good and Turing, new rows bring unseen categories as often as one was seen only once.
        once, expected = np.count_nonzero(counts == 1), list(fitted.counts)
        expected[_UNSEEN] += once
        expected[-1] -= once
        fitted.held_out = expected
        return fitted

    def fitted(self, values: Floats, unseen: int = 0) -> Self:
        """Make these values the reference."""
        self.counts = self.count(values, unseen).tolist()
        return self

    def count(self, values: Array, unseen: int = 0) -> Floats:
        """Count values by bin. `unseen` of the NaNs among them stand for unseen categories."""
        known = values[~np.isnan(values)]
        bins: Array = np.array([len(known)])
        if self.kind == "number":
            # Sorting uses vector instructions, and is quicker than a search for each value.
            bins = np.diff(np.sort(known).searchsorted(self.edges), prepend=0, append=len(known))
        elif self.kind == "category":
            codes = known.clip(0, self.levels).astype(np.intp)
            bins = np.bincount(codes, minlength=self.levels + 1)
        return np.concatenate([[len(values) - len(known) - unseen, unseen], bins], dtype=float)

    @property
    def tests(self) -> int:
        """How many shares are compared."""
        return len(self._shares(np.array(self.counts))[0])

    def compare(self, counts: Floats, all_tests: int) -> Drift:
        """Test the counts of some rows, as one of `all_tests` comparisons of shares."""
        shares, rows = self._shares(counts)
        first, first_rows = self._shares(np.array(self.counts))
        second, second_rows = self._shares(np.array(self.held_out or self.counts))
        expected = shares.clip(np.minimum(first, second), np.maximum(first, second))
        reference_rows = np.minimum(first_rows, second_rows)
        distances = 2 * np.abs(np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(expected)))
        distances[(rows == 0) | (reference_rows == 0)] = 0
        is_real = _g_test(shares, rows, expected, reference_rows) < FALSE_ALARM_RATE / all_tests
        alarming = distances * (is_real & (distances >= MIN_DISTANCE))
        worst = int(alarming.argmax())
        change = self._change(worst, shares[worst] > expected[worst]) if alarming.any() else None
        missing, unseen = (counts[:_FIRST_BIN] / counts.sum()).tolist()
        return Drift(float(distances.max()), change is not None, change, missing, unseen)

    def _shares(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return each share, and the number of rows that it is a share of."""
        parts = counts[:_UNSEEN]
        if self.kind == "number":
            parts = np.concatenate([parts, counts[_FIRST_BIN:-1].cumsum()])
        elif self.kind == "category":
            parts = np.append(counts[:-1], counts[-1] + counts[_UNSEEN])
        rows = np.full(len(parts), counts[_UNSEEN:].sum())
        rows[_MISSING] = counts.sum()
        return parts / np.maximum(rows, 1), rows

    def _change(self, share: int, has_grown: bool) -> DriftChange:
        if share == _MISSING:
            return "missing"
        if self.kind == "number":
            return "lower" if has_grown else "higher"
        return "unseen" if share == _UNSEEN else "categories"


def _g_test(p: Floats, n: Floats, q: Floats, m: Floats) -> Floats:
    """Return the p-values of the hypothesis that p of n rows and q of m rows have one cause."""

    def log_likelihood(share: Floats) -> Array:
        return np.asarray(xlogy(share, share) + xlogy(1 - share, 1 - share))

    pooled = ((n * p + m * q) / np.maximum(n + m, 1)).clip(0, 1)
    half_g = n * log_likelihood(p) + m * log_likelihood(q) - (n + m) * log_likelihood(pooled)
    return np.asarray(erfc(np.sqrt(half_g.clip(0))))
