"""Mini-batch descent on J = mean loss + l2/2m · Σw², with averaging and early stopping."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats
from algorithms.base import Progress
from algorithms.neural.backpropagation import Backpropagation, Buffers, Problem
from algorithms.neural.dense_kernels import add_decay, add_scaled, move_towards
from algorithms.neural.network import NeuralNetwork
from algorithms.neural.normalisation import BatchNorm
from algorithms.neural.stack import Stack
from algorithms.optimize.descent import divergence_error
from algorithms.optimize.objective import downsampled
from algorithms.optimize.steps import Optimizer, UpdateRule
from algorithms.parallel import chunks, parallel_map
from algorithms.rows import BLOCK_ROWS, Block, Rows
from algorithms.stored import Stored

Schedule = Literal["constant", "cosine", "one_cycle"]

_WARM_UP = 0.2
_STATISTICS_ROWS = 1024
# The average takes in every fourth step, and mostly remembers the last tenth of them.
_AVERAGING_STRIDE = 4
_AVERAGING_POWER = 9
# A shard must repay the hand-off to a thread, and the adding up of its own gradient.
_MAX_SHARDS = 8
_SHARD_ROWS = 16
_SHARD_MULTIPLICATIONS = 4_000_000
_SHARD_USES_PER_WEIGHT = 64


@dataclass(frozen=True)
class Recipe:
    """How to train: the parameters of `NeuralEstimator`, with every choice made."""

    solver: UpdateRule
    rate: float
    schedule: Schedule
    epochs: int
    stop_after: int | None
    batch_size: int
    l2: float
    averaging: bool
    patience: int | None
    tolerance: float
    seed: int


class TrainingHistory(Stored, tag="training_history"):
    """How a training went."""

    planned: int
    kept: int
    """The epoch whose weights were kept, from 1."""
    costs: list[float]
    validation_costs: list[float]
    stopped: str


def rate_factor(schedule: Schedule, done: float) -> float:
    """The share of the full rate to use once `done` of the planned steps are taken."""
    if schedule == "cosine":
        return (1 + math.cos(math.pi * done)) / 2
    if schedule == "one_cycle":
        return min(0.05 + 0.95 * done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
    return 1.0


def shard_count(stack: Stack, batch_size: int) -> int:
    """Into how many parts a batch is cut for threads. It never depends on how many there are."""
    work = stack.multiplications * batch_size
    least = max(_SHARD_MULTIPLICATIONS, _SHARD_USES_PER_WEIGHT * stack.size)
    most = min(_MAX_SHARDS, batch_size // _SHARD_ROWS, work // least)
    return 1 << max(most.bit_length() - 1, 0)


def require_memory(stack: Stack, recipe: Recipe, checked: bool) -> None:
    """Refuse a network whose training, or whose float64 check, would not fit."""
    # Weights, optimiser state, average and best; a gradient a shard, and one for statistics.
    copies = max(6 + shard_count(stack, recipe.batch_size), 8 * checked)
    # Each activation has its gradient, and a padded copy, a mask or the like.
    size = 4 * (copies * stack.size + 3 * recipe.batch_size * stack.activations)
    purpose = f"Training {stack.size:,} weights on batches of {recipe.batch_size:,} rows"
    memory.require(size, purpose, "use smaller layers or a smaller `batch_size`")


def train(
    problem: Problem, rows: Rows, recipe: Recipe, progress: Progress
) -> tuple[NeuralNetwork, TrainingHistory]:
    """Run the epochs. With `patience`, keep the best by validation or else training cost."""
    descent = _Descent(problem, rows, recipe)
    last = min(recipe.stop_after or recipe.epochs, recipe.epochs)
    patience = None if recipe.stop_after else recipe.patience
    costs: list[float] = []
    checks: list[float] = []
    best, least, kept, improved = None, math.inf, last, 0
    stopped = "reached the iteration limit"
    for epoch in range(1, last + 1):
        costs.append(descent.epoch())
        progress(epoch / last, costs[-1])
        if patience is None:
            continue
        network = descent.network()
        if rows.validation is not None:
            checks.append(_mean_loss(problem, network, rows.validation))
        watched = (checks or costs)[-1]
        if watched < least * (1 - recipe.tolerance):
            improved = epoch
        if watched < least:
            best, least, kept = network, watched, epoch
        if epoch - improved >= patience:
            stopped = f"the {'validation' if checks else 'training'} cost stopped falling"
            break
    history = TrainingHistory(
        planned=recipe.epochs,
        kept=kept,
        costs=downsampled(costs),
        validation_costs=downsampled(checks) if np.isfinite(checks).all() else [],
        stopped=stopped,
    )
    return best or descent.network(), history


def _mean_loss(problem: Problem, network: NeuralNetwork, block: Block) -> float:
    def total(rows: slice) -> float:
        inputs, targets = problem.examples(block.X[rows], block.y[rows])
        scores = network.outputs(inputs)
        return problem.loss(scores, targets, block.weight[rows], np.empty_like(scores))

    parts = map(total, chunks(len(block.y), BLOCK_ROWS))
    return float(sum(parts) / (block.weight.sum() or 1))


def _even_parts(count: int, parts: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(count * at // parts for at in range(parts + 1))]


class _Descent:
    """The state of a training: weights, their average, the optimiser and each shard's buffers."""

    def __init__(self, problem: Problem, rows: Rows, recipe: Recipe) -> None:
        self._problem, self._rows, self._recipe = problem, rows, recipe
        stack = problem.stack
        self._rng = np.random.default_rng(recipe.seed)
        self._weights = stack.initial_weights(self._rng)
        self._average = self._weights.copy() if recipe.averaging else self._weights
        self._stepper = Optimizer(recipe.solver, self._weights, recipe.rate)
        noises = self._rng.spawn(shard_count(stack, recipe.batch_size))
        self._spares: list[Buffers] = []
        self._shards = [Backpropagation(stack, self._weights, rng, self._spares) for rng in noises]
        self._total_weight, self._count = rows.total(
            lambda block: (block.weight.sum(), np.count_nonzero(block.weight)), 2**18
        )
        self._decay = float(recipe.l2 / self._total_weight)
        self._steps = self._seen = 0
        self._typical: Floats | None = None
        if any(isinstance(layer, BatchNorm) for layer in stack.layers):
            sample = rows.sample(_STATISTICS_ROWS, recipe.seed)
            used = np.flatnonzero(sample.weight) if sample.weight.any() else len(sample.y)
            self._typical = problem.examples(*sample.take(self._rng.permutation(used))[:2])[0]

    def epoch(self) -> float:
        """Step once on every batch, and return the cost met on the way."""
        loss = 0.0
        with np.errstate(all="ignore"):
            for X, batch in self._batches():
                loss += self._step(X, batch) * len(batch.y)
                if not math.isfinite(loss):
                    break
            decayed = self._weights[: self._problem.stack.decayed]
            cost = float(loss / self._count + self._decay / 2 * (decayed @ decayed))
        if not math.isfinite(cost):
            raise divergence_error(self._recipe.rate)
        return cost

    def network(self) -> NeuralNetwork:
        """A copy of the network as it stands, ready to predict."""
        stack, weights = self._problem.stack, self._average.copy()
        if self._typical is not None:
            # Measured afresh: running statistics would belong to earlier weights, and to dropout.
            passes = Backpropagation(stack, weights, None, self._spares)
            batches = -(-len(self._typical) // (self._recipe.batch_size // len(self._shards)))
            for number, rows in enumerate(_even_parts(len(self._typical), batches), 1):
                passes.remember_statistics(self._typical[rows], 1 / number)
        network = NeuralNetwork(layers=stack.descriptions, source=stack.source, weights=weights)
        vars(network)["stack"] = stack
        return network

    def _batches(self) -> Iterator[tuple[Floats, Block]]:
        """Shuffled batches of near-equal size. Each has positions in the matrix for its `X`."""
        for block in self._rows.blocks(self._rng):
            order = self._rng.permutation(np.flatnonzero(block.weight))
            if batches := -(-len(order) // self._recipe.batch_size):
                scale = self._count / self._total_weight * batches / len(order)
                shuffled = Block(order, block.y[order], block.weight[order] * scale)
                for rows in _even_parts(len(order), batches):
                    yield block.X, shuffled.take(rows)

    def _step(self, X: Floats, batch: Block) -> float:
        problem, recipe = self._problem, self._recipe

        def shard_cost(shard: Backpropagation, rows: Block) -> float:
            inputs, targets = problem.examples(X.take(rows.X, axis=0), rows.y)
            return shard.cost(problem.loss, inputs, targets, rows.weight)

        first, *others = shards = self._shards[: len(batch.y)]
        if others:
            quietly = np.errstate(all="ignore")(shard_cost)
            parts = map(batch.take, _even_parts(len(batch.y), len(shards)))
            cost = sum(parallel_map(lambda job: quietly(*job), zip(shards, parts, strict=True)))
        else:
            cost = shard_cost(first, batch)
        for shard in others:
            add_scaled(first.gradient, shard.gradient, 1.0)
        if self._decay:
            add_decay(first.gradient[: problem.stack.decayed], self._weights, self._decay)

        done = self._seen / (recipe.epochs * self._count)
        self._stepper.step(self._weights, first.gradient, rate_factor(recipe.schedule, done))
        self._steps += 1
        self._seen += len(batch.y)
        ends_epoch = self._seen % self._count == 0
        if recipe.averaging and (ends_epoch or self._steps % _AVERAGING_STRIDE == 0):
            share = (_AVERAGING_POWER + 1) / (self._steps / _AVERAGING_STRIDE + _AVERAGING_POWER)
            move_towards(self._average, self._weights, min(share, 1.0))
        return cost
