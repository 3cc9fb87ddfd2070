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
from algorithms.neural.backpropagation import Backpropagation, Buffers, TrainingProblem
from algorithms.neural.dense_kernels import add_decay, move_towards
from algorithms.neural.network import NeuralNetwork
from algorithms.neural.normalisation import BatchNorm
from algorithms.neural.stack import LayerStack
from algorithms.optimize.descent import divergence_error
from algorithms.optimize.objective import downsampled
from algorithms.optimize.steps import Optimizer, UpdateRule
from algorithms.parallel import chunks, parallel_map
from algorithms.rows import BLOCK_ROWS, Block, Rows
from algorithms.stored import Stored

Schedule = Literal["constant", "cosine", "one_cycle"]

_WARM_UP_SHARE = 0.2
_STATISTICS_ROWS = 1024
# The average includes every fourth step, and most of its weight is on the last tenth of them.
_AVERAGING_STRIDE = 4
_AVERAGING_POWER = 9
# A shard must be large enough to repay handing it to a thread and adding up its gradient.
_MAX_SHARDS = 8
_SHARD_ROWS = 16
_SHARD_MULTIPLICATIONS = 4_000_000
_SHARD_USES_PER_WEIGHT = 64


@dataclass(frozen=True)
class TrainingConfig:
    """The training parameters of `NeuralEstimator`, with every default resolved."""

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
    """The record of a training: its length, its costs by epoch, and why it stopped."""

    planned_epochs: int
    kept_epoch: int
    """The epoch whose weights were kept, counted from 1."""
    costs: list[float]
    validation_costs: list[float]
    stopped: str


def rate_factor(schedule: Schedule, done: float) -> float:
    """Return the share of the learning rate to use when the share `done` of steps is taken."""
    if schedule == "cosine":
        return (1 + math.cos(math.pi * done)) / 2
    if schedule == "one_cycle":
        return min(0.05 + 0.95 * done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE))
    return 1.0


def shard_count(stack: LayerStack, batch_size: int) -> int:
    """Return how many shards a batch is split into, whatever the number of threads."""
    work = stack.multiplications * batch_size
    min_work = max(_SHARD_MULTIPLICATIONS, _SHARD_USES_PER_WEIGHT * stack.size)
    max_shards = min(_MAX_SHARDS, batch_size // _SHARD_ROWS, work // min_work)
    return 1 << max(max_shards.bit_length() - 1, 0)


def require_memory(stack: LayerStack, config: TrainingConfig, gradient_check: bool) -> None:
    """Refuse a network whose training, or whose gradient check, would not fit in memory."""
    # The copies are the weights, the optimiser's state, the average, the best weights, a gradient
    # for each shard, and one for batch statistics.
    copies = max(6 + shard_count(stack, config.batch_size), 8 * gradient_check)
    # Each activation has its gradient, and a padded copy, a mask or the like.
    size = 4 * (copies * stack.size + 3 * config.batch_size * stack.activations)
    purpose = f"Training {stack.size:,} weights on batches of {config.batch_size:,} rows"
    memory.require(size, purpose, "use smaller layers or a smaller `batch_size`")


def train(
    problem: TrainingProblem, rows: Rows, config: TrainingConfig, progress: Progress
) -> tuple[NeuralNetwork, TrainingHistory]:
    """Train a network, and return it with its history.

    With `patience`, the best epoch is kept. It is judged by the validation cost if there are
    validation rows, and otherwise by the training cost.
    """
    trainer = _Trainer(problem, rows, config)
    last = min(config.stop_after or config.epochs, config.epochs)
    patience = None if config.stop_after else config.patience
    costs: list[float] = []
    validation_costs: list[float] = []
    best, best_cost, kept_epoch, last_improved = None, math.inf, last, 0
    stopped = "reached the iteration limit"
    for epoch in range(1, last + 1):
        costs.append(trainer.epoch())
        progress(epoch / last, costs[-1])
        if patience is None:
            continue
        network = trainer.network()
        if rows.validation is not None:
            validation_costs.append(_mean_loss(problem, network, rows.validation))
        monitored = (validation_costs or costs)[-1]
        if monitored < best_cost * (1 - config.tolerance):
            last_improved = epoch
        if monitored < best_cost:
            best, best_cost, kept_epoch = network, monitored, epoch
        if epoch - last_improved >= patience:
            stopped = f"the {'validation' if validation_costs else 'training'} cost stopped falling"
            break
    else:
        if last < config.epochs:
            stopped = "reached the epoch that it was told to stop after"
        elif kept_epoch < last:
            stopped = "reached the iteration limit, but an earlier epoch was better"
    are_finite = np.isfinite(validation_costs).all()
    history = TrainingHistory(
        planned_epochs=config.epochs,
        kept_epoch=kept_epoch,
        costs=downsampled(costs),
        validation_costs=downsampled(validation_costs) if are_finite else [],
        stopped=stopped,
    )
    return best or trainer.network(), history


def _mean_loss(problem: TrainingProblem, network: NeuralNetwork, block: Block) -> float:
    def total(rows: slice) -> float:
        inputs, targets = problem.examples(block.X[rows], block.y[rows])
        scores = network.outputs(inputs)
        return problem.loss(scores, targets, block.weight[rows], np.empty_like(scores))

    parts = map(total, chunks(len(block.y), BLOCK_ROWS))
    return float(sum(parts) / (block.weight.sum() or 1))


def _even_parts(count: int, parts: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(count * at // parts for at in range(parts + 1))]


class _Trainer:
    """The state of a training: weights, their average, the optimiser and each shard's buffers."""

    def __init__(self, problem: TrainingProblem, rows: Rows, config: TrainingConfig) -> None:
        self._problem, self._rows, self._config = problem, rows, config
        stack = problem.stack
        self._rng = np.random.default_rng(config.seed)
        self._weights = stack.initial_weights(self._rng)
        self._average = self._weights.copy() if config.averaging else self._weights
        self._optimizer = Optimizer(config.solver, self._weights, config.rate)
        rngs = self._rng.spawn(shard_count(stack, config.batch_size))
        self._buffer_pool: list[Buffers] = []
        self._shards = [
            Backpropagation(stack, self._weights, rng, self._buffer_pool) for rng in rngs
        ]
        self._total_weight, self._count = rows.total(
            lambda block: (block.weight.sum(), np.count_nonzero(block.weight)), 2**18
        )
        self._decay = float(config.l2 / self._total_weight)
        self._steps = self._rows_seen = 0
        self._statistics_sample: Floats | None = None
        if any(isinstance(layer, BatchNorm) for layer in stack.layers):
            sample = rows.sample(_STATISTICS_ROWS, config.seed)
            used = np.flatnonzero(sample.weight) if sample.weight.any() else len(sample.y)
            X, y, _ = sample.take(self._rng.permutation(used))
            self._statistics_sample, _ = problem.examples(X, y)

    def epoch(self) -> float:
        """Take a step on every batch, and return the mean cost over those steps."""
        loss = 0.0
        with np.errstate(all="ignore"):
            for X, batch in self._batches():
                loss += self._step(X, batch) * len(batch.y)
                if not math.isfinite(loss):
                    break
            decayed = self._weights[: self._problem.stack.decayed_size]
            cost = float(loss / self._count + self._decay / 2 * (decayed @ decayed))
        if not math.isfinite(cost):
            raise divergence_error(self._config.rate)
        return cost

    def network(self) -> NeuralNetwork:
        """Return a copy of the current network, ready to predict."""
        stack, weights = self._problem.stack, self._average.copy()
        if (sample := self._statistics_sample) is not None:
            # Running statistics would reflect old weights and dropout, so they are measured afresh.
            backpropagation = Backpropagation(stack, weights, None, self._buffer_pool)
            batches = math.ceil(len(sample) / (self._config.batch_size // len(self._shards)))
            for number, rows in enumerate(_even_parts(len(sample), batches), 1):
                backpropagation.update_statistics(sample[rows], 1 / number)
        network = NeuralNetwork(layers=stack.specs, input_shape=stack.input_shape, weights=weights)
        vars(network)["stack"] = stack
        return network

    def _batches(self) -> Iterator[tuple[Floats, Block]]:
        """Yield each matrix with each shuffled batch of it. A batch's `X` holds row numbers."""
        for block in self._rows.blocks(self._rng):
            order = self._rng.permutation(np.flatnonzero(block.weight))
            if batches := math.ceil(len(order) / self._config.batch_size):
                scale = self._count / self._total_weight * batches / len(order)
                shuffled = Block(order, block.y[order], block.weight[order] * scale)
                for rows in _even_parts(len(order), batches):
                    yield block.X, shuffled.take(rows)

    def _step(self, X: Floats, batch: Block) -> float:
        problem, config = self._problem, self._config

        def shard_cost(shard: Backpropagation, rows: Block) -> float:
            inputs, targets = problem.examples(X.take(rows.X, axis=0), rows.y)
            return shard.cost(problem.loss, inputs, targets, rows.weight)

        first, *others = shards = self._shards[: len(batch.y)]
        if others:
            without_warnings = np.errstate(all="ignore")(shard_cost)
            jobs = zip(shards, map(batch.take, _even_parts(len(batch.y), len(shards))), strict=True)
            cost = sum(parallel_map(lambda job: without_warnings(*job), jobs))
        else:
            cost = shard_cost(first, batch)
        for shard in others:
            first.gradient += shard.gradient
        if self._decay:
            add_decay(first.gradient[: problem.stack.decayed_size], self._weights, self._decay)

        done = self._rows_seen / (config.epochs * self._count)
        self._optimizer.step(self._weights, first.gradient, rate_factor(config.schedule, done))
        self._steps += 1
        self._rows_seen += len(batch.y)
        ends_epoch = self._rows_seen % self._count == 0
        if config.averaging and (ends_epoch or self._steps % _AVERAGING_STRIDE == 0):
            share = (_AVERAGING_POWER + 1) / (self._steps / _AVERAGING_STRIDE + _AVERAGING_POWER)
            move_towards(self._average, self._weights, min(share, 1.0))
        return cost
