"""The base class of the models trained by backpropagation, with their training parameters."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.base import Progress, stage
from algorithms.estimator import Estimator, Traits
from algorithms.features import Features
from algorithms.neural.backpropagation import TrainingProblem, check_gradient
from algorithms.neural.losses import Loss
from algorithms.neural.network import NeuralNetwork
from algorithms.neural.stack import LayerStack
from algorithms.neural.training import (
    Schedule,
    TrainingConfig,
    TrainingHistory,
    require_memory,
    train,
)
from algorithms.optimize.steps import UpdateRule
from algorithms.parameters import param
from algorithms.rows import Rows, StreamedRows
from algorithms.stored import learned

DEFAULT_LEARNING_RATES: dict[UpdateRule, float] = {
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
    """An estimator that is trained by mini-batch gradient descent.

    A subclass gives the layers and the loss in `_build`, and may turn rows into inputs and targets
    in `_examples`.
    """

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
        # A default batch size is left to grow with the rows, which keeps the steps of an epoch.
        history = self.history_
        return self.clone(iterations=history.planned_epochs, stop_after=history.kept_epoch)

    def parameter_count(self) -> int:
        return len(self.network_.weights)

    def summary(self, features: Features) -> dict[str, Any]:
        history = self.history_
        summary = {
            "layers": self.network_.layers,
            "epochs": history.kept_epoch,
            "stopped": history.stopped,
            "cost_curve": history.costs,
        }
        if history.validation_costs:
            summary["validation_cost_curve"] = history.validation_costs
        if (error := self.gradient_error_) is not None:
            summary["gradient_check"] = {"relative_error": error, "passed": error < 1e-5}
        return summary

    def _fit(self, rows: Rows, progress: Progress) -> None:
        stack, loss = self._build(rows)
        problem = TrainingProblem(stack, loss, self._examples)
        config = self._config(stack, rows.count)
        require_memory(stack, config, self.gradient_check)
        self.gradient_error_ = None
        if self.gradient_check:
            self.gradient_error_ = check_gradient(problem, rows.sample(64, self.seed), self.seed)
        if (split := self._early_stopping_split(rows)) is None:
            self.network_, self.history_ = train(problem, rows, config, progress)
            return
        _, first_history = train(problem, split, config, stage(progress, 0, 0.5))
        config = replace(config, stop_after=first_history.kept_epoch)
        self.network_, self.history_ = train(problem, rows, config, stage(progress, 0.5, 1))
        self.history_.stopped = first_history.stopped

    def _build(self, rows: Rows) -> tuple[LayerStack, Loss]:
        """Return the layers and the loss for these rows, and learn whatever `_examples` needs."""
        raise NotImplementedError

    def _examples(self, X: Floats, y: Array) -> tuple[Floats, Array]:
        """Turn rows into the network's inputs and the loss's targets."""
        return X, y

    def _default_learning_rate(self) -> float:
        return DEFAULT_LEARNING_RATES[self.solver]

    def _default_l2(self) -> float:
        return 1.0

    def _default_epochs(self, stack: LayerStack, count: int) -> int:
        return min(max(20_000_000 // count, 3), 300)

    def _default_batch_size(self, count: int) -> int:
        return min(max(count // 16, 16), 256)

    def _config(self, stack: LayerStack, count: int) -> TrainingConfig:
        return TrainingConfig(
            solver=self.solver,
            rate=self.learning_rate or self._default_learning_rate(),
            schedule=self.schedule,
            epochs=self.iterations or self.stop_after or self._default_epochs(stack, count),
            stop_after=self.stop_after,
            batch_size=min(self.batch_size or self._default_batch_size(count), count),
            l2=self._default_l2() if self.l2 is None else self.l2,
            averaging=self.averaging,
            patience=self.patience,
            tolerance=self.tolerance,
            seed=self.seed,
        )

    def _early_stopping_split(self, rows: Rows) -> Rows | None:
        """Hold out some rows, on which a first fit finds the epoch to stop at.

        The result is None if there are validation rows already, if early stopping is off, or if the
        rows are streamed or too few.
        """
        decided = self.stop_after or self.patience is None or rows.validation is not None
        if decided or isinstance(rows, StreamedRows):
            return None
        block = rows.whole()
        if len(used := np.flatnonzero(block.weight)) < _MIN_ROWS_TO_HOLD_OUT:
            return None
        held_out = np.random.default_rng(self.seed).permutation(used)
        held_out = held_out[: min(len(used) // 6, _MAX_HELD_OUT)]
        weight = block.weight.copy()
        weight[held_out] = 0
        return Rows(block._replace(weight=weight), rows.features, block.take(held_out))
