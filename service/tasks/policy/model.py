"""Serves a bandit or a reinforcement learning policy on the rows of a table."""

from typing import Any, ClassVar

import numpy as np

from algorithms.reinforcement.policy import Log, Policy
from service.tables.cells import Cells, FrameCells, Input
from service.tables.rows.table import Table
from service.tables.vocabulary import Vocabulary
from service.tasks.metrics import Metrics
from service.tasks.model import PLAIN, Model, Options
from service.tasks.outputs import SHARED, Declared, Output, Outputs
from service.tasks.policy.decisions import LogReader


class PolicyModel(Model, tag="policy_model"):
    """Chooses an action for each row, which holds a state or a bandit's context."""

    task: ClassVar[str] = "policy"
    outputs: ClassVar[Declared] = {
        **Model.outputs,
        "values": Output("value", labels="actions"),
        "actions": SHARED,
        "propensities": Output("propensity"),
    }

    reader: LogReader
    policy: Policy

    @property
    def inputs(self) -> list[Input]:
        return self.reader.encoder.inputs

    @property
    def training_inputs(self) -> list[Input]:
        return self.reader.inputs

    @property
    def params(self) -> dict[str, Any]:
        return self.policy.get_params()

    @property
    def learns_online(self) -> bool:
        return self.policy.online

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        actions = self.policy.actions_
        decisions = self.policy.decide(self.reader.states(cells), options.seed)
        if decisions.unseen:
            cells.warn("A state that is not in the log gets the action that is best on average.")
        outputs: Outputs = {
            "predictions": [actions[choice] for choice in decisions.choices.tolist()],
            "actions": actions,
            "values": decisions.values,
        }
        if decisions.propensities is not None:
            outputs["propensities"] = decisions.propensities
        return outputs

    def check_feedback(self, cells: Cells) -> None:
        self.reader.check(cells)

    def partial_fit_rows(self, cells: FrameCells) -> Metrics:
        """Learn from feedback, and return its mean reward.

        This policy chose the actions itself, so no off-policy estimate is needed.
        """
        if not self.learns_online:
            return super().partial_fit_rows(cells)
        if not len((log := self.reader.rewarded(cells)).rewards):
            return {"reward": None}
        self.policy.partial_fit_rows(self._respelled(log))
        return {"reward": self.policy.logged_value(log)}

    def measure(self, table: Table) -> Metrics:
        return self.policy.evaluate(self._respelled(self.reader.from_table(table)))

    def summary(self) -> dict[str, Any]:
        return self.policy.summary()

    def example(self) -> dict[str, Any]:
        return self.reader.encoder.example()

    def _respelled(self, log: Log) -> Log:
        """Spell the log's actions as the policy does, so that letter case makes no new action."""
        known = Vocabulary(self.policy.actions_, exact=self.reader.action.identifier)
        meant = {action: known.respell(action) for action in set(log.actions)}
        return log._replace(actions=np.array([meant[action] for action in log.actions], object))
