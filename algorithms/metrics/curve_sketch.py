"""The threshold curve of any number of rows, gathered block by block in bounded memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.metrics.threshold_curve import ThresholdCurve

_EXACT_SCORES = 2**19
_MIN_SCORES = 2**13


@dataclass(frozen=True)
class CurveSketch:
    """A threshold curve that is exact up to `capacity` distinct scores.

    Past that, neighbouring scores are merged, and the highest scores least of all.
    """

    parts: tuple[ThresholdCurve, ...]
    capacity: int

    @classmethod
    def of(
        cls, truth: Array, scores: Floats, shared_by: int = 1, weight: Floats | None = None
    ) -> Self:
        """Sketch one block. `shared_by` says how many sketches divide the memory between them."""
        parts = (ThresholdCurve.of(truth, scores, weight),) if len(scores) else ()
        return cls(parts, max(_EXACT_SCORES // shared_by, _MIN_SCORES))

    def __add__(self, other: Self) -> Self:
        both = replace(self, parts=self.parts + other.parts)
        if sum(len(part.scores) for part in both.parts) <= self.capacity:
            return both
        return replace(self, parts=(_thinned(both.curve(), self.capacity // 16),))

    def curve(self) -> ThresholdCurve:
        """Merge the parts into one curve."""
        if len(self.parts) == 1:
            return self.parts[0]
        scores = np.concatenate([part.scores for part in self.parts])
        order = np.argsort(-scores, kind="stable")
        scores = scores[order]
        ends = np.append(scores[1:] != scores[:-1], True)

        def merged(totals: list[Array]) -> Array:
            counts = np.concatenate([np.diff(part, prepend=0) for part in totals])
            return np.cumsum(counts[order]).compress(ends)

        flagged = merged([part.flagged for part in self.parts])
        true_positives = merged([part.true_positives for part in self.parts])
        return ThresholdCurve(scores[ends], flagged, true_positives)


def _thinned(curve: ThresholdCurve, steps: int) -> ThresholdCurve:
    """Keep the points at which the true or the false positives have grown by a fixed factor."""
    kept = np.zeros(len(curve.scores), bool)
    for sums in (curve.true_positives, curve.flagged - curve.true_positives):
        crossings = np.searchsorted(sums, np.geomspace(1, max(sums[-1], 1), steps))
        kept[np.minimum(crossings, len(kept) - 1)] = kept[crossings - 1] = True
    kept[-1] = True
    flagged = curve.flagged[kept]
    # Merged rows take their median score, so that later rows fall evenly on both sides.
    medians = np.searchsorted(curve.flagged, flagged - np.diff(flagged, prepend=0) / 2)
    return ThresholdCurve(curve.scores[medians], flagged, curve.true_positives[kept])
