"""The columns that boosting splits on: those of every tree model, and statistics of residuals.

A level's mean target mixes its own effect with that of the other columns: a school looks good if
its pupils started well. So a short pilot fit leaves out the categories that trees handle poorly,
and each level's mean residual takes the place of its mean target. With three or more classes, each
class gets its own, which only its own trees use. A pair of categories gets a column if its cells
tell more of the residuals than the two do apart. Training rows get out-of-fold means, as in
`target_encoding`.
"""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.ensembles.boosting_rounds import BoostingRounds, RoundSettings
from algorithms.ensembles.losses import Loss
from algorithms.ensembles.regression_losses import SquaredError
from algorithms.features import Features
from algorithms.rows import Block
from algorithms.trees.binning import BinnedRows, Bins, fit_bins
from algorithms.trees.leafwise import LeafwiseLimits
from algorithms.trees.sampling import tree_rng
from algorithms.trees.target_encoding import LevelStatistics, TargetEncoder, fit_target_encoder

_PILOT = RoundSettings(LeafwiseLimits(leaves=8, max_depth=8, min_leaf=20, l2=1.0), 0.35)
_PILOT_ROUNDS = 12
_MIN_ROWS = 300
_MAX_EASY_LEVELS = 4
# The statistics of single categories may hold this many values, over all rows and outputs.
_MAX_VALUES = 20_000_000
_MAX_PAIRS = 4
_MAX_PAIRED_CATEGORIES = 8
# Trees find a smaller table's pattern by themselves, and a larger table would swell the model.
_MIN_PAIR_CELLS, _MAX_PAIR_CELLS = 30, 50_000
_SCREENING_ROWS = 20_000
# Out of fold, a statistic must remove the squared residuals of this many rows, and a pair's must
# also remove this share of them all.
_MIN_GAIN_IN_ROWS = 3
_MIN_PAIR_GAIN = 0.003


class _Statistic(NamedTuple):
    """The mean residual of one output, by the levels of one or two features."""

    features: tuple[int, ...]
    output: int
    table: Floats
    out_of_fold: Floats


def boosting_columns(
    block: Block, features: Features, loss: Loss, classes: int, seed: int
) -> tuple[BinnedRows, TargetEncoder, Array]:
    """Return the binned rows, their encoder, and which columns each output's trees may use."""
    count, categorical = len(block.y), features.levels if len(block.y) >= _MIN_ROWS else {}
    categories = {at: LevelStatistics.of(block, features, at) for at in categorical}
    hard = [at for at, levels in categories.items() if _is_hard(levels, loss.outputs)]
    hard = hard[: _MAX_VALUES // (loss.outputs * count) if loss.outputs > 1 else None]
    pairs = _candidate_pairs(categories) if loss.outputs == 1 else []
    encoder, values = fit_target_encoder(block, features, classes, seed, as_codes=hard)
    rows = BinnedRows(*fit_bins(values), np.array(block.y, np.float64), block.weight, classes)
    usable = np.ones((loss.outputs, len(encoder)), bool)
    if not (hard or pairs):
        return rows, encoder, usable

    # The gradients of some losses for numbers give only a sign, and would hide an effect's size.
    pilot_loss, easy = loss if classes else SquaredError(), ~np.isin(encoder.features, hard)
    residuals = _pilot_residuals(pilot_loss, rows, usable & easy, seed)
    found = list(_single_statistics({at: categories[at] for at in hard}, residuals, seed))
    found += _pair_statistics(block, categories, pairs, residuals[0], seed)
    if not found:
        return rows, encoder, usable
    bins, codes = fit_bins([one.out_of_fold for one in found])
    bins = Bins(*map(np.concatenate, zip(rows.bins, bins, strict=True)))
    own = np.arange(loss.outputs)[:, None] == [one.output for one in found]
    return (
        rows._replace(bins=bins, codes=np.concatenate([rows.codes, codes])),
        encoder.extended([(one.features, one.table) for one in found]),
        np.hstack([usable, own]),
    )


def _is_hard(levels: LevelStatistics, outputs: int) -> bool:
    """Whether one ranking of the levels cannot serve: they are many, or classes rank them apart."""
    return not levels.are_few or (
        outputs > 1 and int(np.count_nonzero(levels.weights)) > _MAX_EASY_LEVELS
    )


def _candidate_pairs(categories: dict[int, LevelStatistics]) -> list[tuple[int, int]]:
    sizes = {at: len(levels.weights) for at, levels in categories.items()}
    largest = sorted(sizes, key=lambda at: -sizes[at])[:_MAX_PAIRED_CATEGORIES]
    pairs = combinations(largest, 2)
    return [(a, b) for a, b in pairs if _MIN_PAIR_CELLS <= sizes[a] * sizes[b] <= _MAX_PAIR_CELLS]


def _pilot_residuals(loss: Loss, rows: BinnedRows, usable: Array, seed: int) -> Floats:
    """Return the centred residuals, outputs by rows, of a few rounds on the `usable` columns."""
    free = np.zeros(usable.shape[1])
    pilot = BoostingRounds(loss, rows, None, usable, free, _PILOT, tree_rng(seed))
    for _ in islice(pilot, _PILOT_ROUNDS if usable.any() else 0):
        pass
    residuals = pilot.residuals()
    residuals -= np.average(residuals, axis=1, weights=rows.weight, keepdims=True)
    return residuals


def _single_statistics(
    categories: dict[int, LevelStatistics], residuals: Floats, seed: int
) -> Iterator[_Statistic]:
    for feature, levels in categories.items():
        for output, target in enumerate(residuals):
            table, out_of_fold = levels.means(target, seed)
            if _gain(target, out_of_fold, levels.weight) > _MIN_GAIN_IN_ROWS / len(target):
                yield _Statistic((feature,), output, table, out_of_fold)


def _pair_statistics(
    block: Block,
    categories: dict[int, LevelStatistics],
    pairs: list[tuple[int, int]],
    residuals: Floats,
    seed: int,
) -> list[_Statistic]:
    """Judge the pairs on a sample of the rows, and return the statistics of the best."""

    def statistic(pair: tuple[int, int], rows: slice) -> tuple[float, _Statistic]:
        part, target = block.take(rows), residuals[rows]
        codes = [categories[at].codes[rows] for at in pair]
        sizes = [len(categories[at].weights) for at in pair]
        for own, size in zip(codes, sizes, strict=True):
            target = target - LevelStatistics(part, own, size).means(target, seed)[0][own]
        cells = LevelStatistics(part, codes[0] + sizes[0] * codes[1], sizes[0] * sizes[1])
        table, out_of_fold = cells.means(target, seed)
        found = _Statistic(pair, 0, table.reshape(sizes[::-1]), out_of_fold)
        return _gain(target, out_of_fold, cells.weight), found

    sample = slice(0, None, 1 + len(residuals) // _SCREENING_ROWS)
    gains = {pair: statistic(pair, sample)[0] for pair in pairs}
    best = sorted(pairs, key=lambda pair: -gains[pair])[:_MAX_PAIRS]
    needed = max(_MIN_PAIR_GAIN, _MIN_GAIN_IN_ROWS / len(residuals))
    return [statistic(pair, slice(None))[1] for pair in best if gains[pair] > needed]


def _gain(target: Floats, predicted: Floats, weight: Floats) -> float:
    """Return the share of the squares of `target` that `predicted` removes."""
    return float(weight @ (predicted * (2 * target - predicted)) / (weight @ target**2 or 1))
