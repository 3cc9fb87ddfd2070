"""The cuts of any number of rows, gathered a piece at a time in bounded memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.metrics.threshold_curve import ThresholdCurve

_EXACT_SCORES = 2**19
_MIN_SCORES = 2**13


@dataclass(frozen=True)
class Ranking:
    """Exact up to `room` scores. Past that, neighbours merge, least so among the highest."""

    parts: tuple[ThresholdCurve, ...]
    room: int

    @classmethod
    def of(cls, truth: Array, scores: Floats, rivals: int = 1) -> Self:
        """`rivals` rankings share the memory of one."""
        parts = (ThresholdCurve.of(truth, scores),) if len(scores) else ()
        return cls(parts, max(_EXACT_SCORES // rivals, _MIN_SCORES))

    def __add__(self, other: Self) -> Self:
        both = replace(self, parts=self.parts + other.parts)
        if sum(len(part.scores) for part in both.parts) <= self.room:
            return both
        return replace(self, parts=(_thinned(both.cuts(), self.room // 16),))

    def cuts(self) -> ThresholdCurve:
        if len(self.parts) == 1:
            return self.parts[0]
        scores = np.concatenate([part.scores for part in self.parts])
        order = np.argsort(-scores, kind="stable")
        scores = scores[order]
        ends = np.append(scores[1:] != scores[:-1], True)
        flagged, hits = (
            np.concatenate([np.diff(sums, prepend=0) for sums in kind])[order].cumsum()[ends]
            for kind in zip(*((part.flagged, part.hits) for part in self.parts), strict=True)
        )
        return ThresholdCurve(scores[ends], flagged, hits)


def _thinned(cuts: ThresholdCurve, steps: int) -> ThresholdCurve:
    """The cuts around which the hits, or the false alarms, have grown by a fixed factor."""
    kept = np.zeros(len(cuts.scores), bool)
    for sums in (cuts.hits, cuts.flagged - cuts.hits):
        crossings = np.searchsorted(sums, np.geomspace(1, max(sums[-1], 1), steps))
        kept[np.minimum(crossings, len(kept) - 1)] = kept[crossings - 1] = True
    kept[-1] = True
    flagged = cuts.flagged[kept]
    # Merged rows take their median score, so that later rows fall evenly on both sides.
    medians = np.searchsorted(cuts.flagged, flagged - np.diff(flagged, prepend=0) / 2)
    return ThresholdCurve(cuts.scores[medians], flagged, cuts.hits[kept])
