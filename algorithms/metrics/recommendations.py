"""How well lists of recommended items find the items that their users went on to like."""

import numpy as np

from algorithms.arrays import Floats, Ints, Sparse


def hits(ranked: Ints, relevant: Sparse) -> Floats:
    """Mark the items of `ranked` that are in the same row of the CSR matrix `relevant`.

    `ranked` is users by ranks, with -1 where a list has run out.
    """
    rows, width = np.arange(len(ranked)), relevant.shape[1]
    wanted = np.sort(np.repeat(rows, np.diff(relevant.indptr)) * width + relevant.indices)
    shown = rows[:, None] * width + ranked
    found: Floats = (wanted.take(wanted.searchsorted(shown), mode="clip") == shown) & (ranked >= 0)
    return found


def ndcg(ranked: Ints, relevant: Sparse) -> Floats:
    """Compute each row's Σ 1/log₂(1 + rank) over its hits, divided by the best possible sum."""
    discounts = 1 / np.log2(np.arange(ranked.shape[1]) + 2)
    ideal = discounts.cumsum()[np.minimum(np.diff(relevant.indptr), len(discounts)) - 1]
    shares: Floats = hits(ranked, relevant) @ discounts / ideal
    return shares


def ranking_metrics(ranked: Ints, relevant: Sparse, item_count: int) -> dict[str, float | None]:
    """Compute NDCG, recall and coverage of one list per user. Each needs a relevant item."""
    at = ranked.shape[1]
    names = f"ndcg_at_{at}", f"recall_at_{at}", "coverage"
    if not len(ranked):
        return dict.fromkeys(names)
    recall = hits(ranked, relevant).sum(axis=1) / np.diff(relevant.indptr)
    coverage = len(np.unique(ranked[ranked >= 0])) / item_count
    figures = float(ndcg(ranked, relevant).mean()), float(recall.mean()), coverage
    return dict(zip(names, figures, strict=True))
