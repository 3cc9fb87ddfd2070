"""What the models trained by backpropagation share: their training parameters and their fit."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.base import Progress, stage
from algorithms.estimator import Estimator, Traits
from algorithms.features import Features
from algorithms.neural.backpropagation import Problem, check_gradient
from algorithms.neural.losses import Loss
from algorithms.neural.network import NeuralNetwork
from algorithms.neural.stack import Stack
from algorithms.neural.training import Recipe, Schedule, TrainingHistory, require_memory, train
from algorithms.optimize.steps import UpdateRule
from algorithms.parameters import param
from algorithms.rows import Rows, StreamedRows
from algorithms.stored import learned

USUAL_RATES: dict[UpdateRule, float] = {
    "sgd": 0.05,
    "momentum": 0.01,
    "nesterov": 0.01,
    "adagrad": 0.03,
    "adadelta": 1.0,
    "rmsprop": 0.001,
    "adam": 0.003,
}
_MIN_ROWS_TO_HOLD_OUT = 200
_MAX_HELD_OUT = 10_000


def schedule_param(default: Schedule) -> Any:
    return param(
        default,
        "How the rate changes over the planned epochs: `cosine` falls to zero; `one_cycle` rises "
        "for the first fifth, then falls to zero.",
    )


def averaging_param(default: bool) -> Any:
    return param(default, "Serve the average of recent weights, which is steadier than the last.")


def patience_param(default: int | None) -> Any:
    return param(
        default,
        "Stop after this many epochs without a lower validation cost, and keep the best one. "
        "With null, run every epoch.",
        ge=1,
        le=100_000,
    )


class NeuralEstimator(Estimator, tag="neural_estimator"):
    """A subclass says which layers and which loss, and how rows become inputs and targets."""

    flexibility: ClassVar[str | None] = "l2"

    solver: UpdateRule = param("adam", "The rule for each step.")
    learning_rate: float | None = param(
        None, "The size of a step; by default, what suits the solver.", gt=0, le=100
    )
    schedule: Schedule = schedule_param("constant")
    iterations: int | None = param(
        None, "The most epochs (passes over the rows); by default, by their number.", ge=1, le=10**5
    )
    stop_after: int | None = param(
        None, "End at this epoch of the schedule, without early stopping.", ge=1, le=10**5
    )
    batch_size: int | None = param(
        None, "The rows in a step; by default, by their number.", ge=1, le=2**20
    )
    l2: float | None = param(
        None,
        "Weight decay: larger values give a smoother model. By default 1, or more for an "
        "autoencoder of many features.",
        search=(10.0, 3.0, 1.0, 0.1),
        ge=0,
        le=1e9,
    )
    averaging: bool = averaging_param(True)
    patience: int | None = patience_param(10)
    tolerance: float = param(
        1e-3, "The share by which the cost must fall to count as lower.", ge=0, lt=1
    )
    gradient_check: bool = param(
        False, "Compare backpropagation with numerical differences, and report the error."
    )

    network_: NeuralNetwork = learned()
    history_: TrainingHistory = learned()
    gradient_error_: float | None = learned()

    @property
    def traits(self) -> Traits:
        return Traits(dtype=np.float32, streams=True)

    def clone_for_refit(self) -> Self:
        return self.clone(iterations=self.history_.planned, stop_after=self.history_.kept)

    def parameter_count(self) -> int:
        return len(self.network_.weights)

    def summary(self, features: Features) -> dict[str, Any]:
        history = self.history_
        summary = {
            "layers": self.network_.layers,
            "epochs": history.kept,
            "stopped": history.stopped,
            "cost_curve": history.costs,
        }
        if history.validation_costs:
            summary["validation_cost_curve"] = history.validation_costs
        if (error := self.gradient_error_) is not None:
            summary["gradient_check"] = {"relative_error": error, "passed": error < 1e-5}
        return summary

    def _fit(self, rows: Rows, progress: Progress) -> None:
        stack, loss = self._design(rows)
        problem, recipe = Problem(stack, loss, self._examples), self._recipe(stack, rows.count)
        require_memory(stack, recipe, self.gradient_check)
        self.gradient_error_ = None
        if self.gradient_check:
            self.gradient_error_ = check_gradient(problem, rows.sample(64, self.seed), self.seed)
        if (trial_rows := self._trial_rows(rows)) is None:
            self.network_, self.history_ = train(problem, rows, recipe, progress)
            return
        _, trial = train(problem, trial_rows, recipe, stage(progress, 0, 0.5))
        recipe = replace(recipe, stop_after=trial.kept)
        self.network_, self.history_ = train(problem, rows, recipe, stage(progress, 0.5, 1))
        self.history_.stopped = trial.stopped

    def _design(self, rows: Rows) -> tuple[Stack, Loss]:
        """The network and loss for these rows. It also learns what `_examples` needs."""
        raise NotImplementedError

    def _examples(self, X: Floats, y: Array) -> tuple[Floats, Array]:
        """The network's inputs and the loss's targets."""
        return X, y

    def _usual_rate(self) -> float:
        return USUAL_RATES[self.solver]

    def _usual_l2(self) -> float:
        return 1.0

    def _usual_epochs(self, stack: Stack, count: int) -> int:
        return min(max(20_000_000 // count, 3), 300)

    def _usual_batch_size(self, count: int) -> int:
        return min(max(count // 16, 16), 256)

    def _recipe(self, stack: Stack, count: int) -> Recipe:
        return Recipe(
            solver=self.solver,
            rate=self.learning_rate or self._usual_rate(),
            schedule=self.schedule,
            epochs=self.iterations or self.stop_after or self._usual_epochs(stack, count),
            stop_after=self.stop_after,
            batch_size=min(self.batch_size or self._usual_batch_size(count), count),
            l2=self._usual_l2() if self.l2 is None else self.l2,
            averaging=self.averaging,
            patience=self.patience,
            tolerance=self.tolerance,
            seed=self.seed,
        )

    def _trial_rows(self, rows: Rows) -> Rows | None:
        """With no validation rows to stop by, a split on which a first fit finds the epoch."""
        decided = self.stop_after or self.patience is None or rows.validation is not None
        if decided or isinstance(rows, StreamedRows):
            return None
        block = rows.whole()
        if len(used := np.flatnonzero(block.weight)) < _MIN_ROWS_TO_HOLD_OUT:
            return None
        held = np.random.default_rng(self.seed).permutation(used)
        held = held[: min(len(used) // 6, _MAX_HELD_OUT)]
        weight = block.weight.copy()
        weight[held] = 0
        return Rows(block._replace(weight=weight), rows.features, block.take(held))
