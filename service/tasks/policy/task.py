"""Trains a policy on a table in which each row is one logged decision."""

from typing import ClassVar

from algorithms import catalogue
from algorithms.base import Progress
from algorithms.reinforcement.policy import Policy
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.matrix.encoder import Encoder
from service.tables.rows.table import Table, find_column
from service.tables.rules import NUMERIC
from service.tables.schema import Column
from service.tasks.base import Candidate, Report, Task, TrainingContext
from service.tasks.columns import as_categories, filled_rows, input_columns, related_rows
from service.tasks.data import PreparedData, UsableRows
from service.tasks.event_time import date_uses
from service.tasks.metrics import Metrics, scores
from service.tasks.policy.decisions import LogReader
from service.tasks.policy.model import PolicyModel
from service.tasks.request import SplitRule
from service.tasks.roles import Role, plain_name
from service.tasks.splits import Split, split_table
from service.tasks.yes_or_no import is_yes_or_no


class PolicyTask(Task[PolicyModel]):
    """Learns a sequential policy or a contextual bandit from logged decisions.

    A state may have several columns, each `x` paired with a `next_x`. A bandit's context is the
    state and the columns that have no role.
    """

    name: ClassVar[str] = "policy"
    metrics = scores("value")
    splits_by_event_time = True
    roles: ClassVar[dict[str, Role]] = {
        "action": Role(("arm",)),
        "reward": Role(is_target=True),
        "state": Role(required=False),
        "next_state": Role(("statenext", "newstate"), required=False),
        "done": Role(("terminal", "terminated"), required=False),
        "propensity": Role(required=False),
    }
    accepts: ClassVar[frozenset[str]] = frozenset({"target", "features", "ignore"})

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        pairs = self._state_pairs()
        self.sequential = bool(pairs) and not self.request.online
        if self.request.algorithm != "auto":
            self.sequential = _is_sequential(self.request.algorithm)
        self.following: list[Column] = []
        if not self.sequential:
            taken = {column.name for role, column in self.assigned.items() if role != "state"}
            taken |= {later.name for _, later in pairs}
            self.state, self.warnings = input_columns(self, taken, ("text", "image"))
        elif pairs:
            self.state, self.following = map(list, zip(*map(_with_common_type, pairs), strict=True))
        else:
            raise InvalidError(
                f"{self.request.algorithm} needs the state before and after each action: name them "
                'with "columns": {"state": "…", "next_state": "…"}, or pair each x with a next_x.'
            )
        self._check_types()

    @property
    def target(self) -> str:
        return self.assigned["reward"].name

    @property
    def natural_repeats(self) -> bool:
        """The same decision with the same outcome is new evidence each time."""
        return True

    def learns_online(self, algorithm: Policy) -> bool:
        return algorithm.online

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        every = super().shortlist(data)
        return [one for one in every if _is_sequential(one.algorithm) == self.sequential]

    def _usable(self, table: Table) -> UsableRows:
        return filled_rows(table, self._outcome)

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        related = related_rows(data.table, [*self.state, *self._outcome, *self.following])
        return split_table(data.table, rule, self.request.seed, related=related)

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> PolicyModel:
        return self._learn(self.build(candidate), train, progress)

    def refit(
        self, data: PreparedData, model: PolicyModel, table: Table, progress: Progress
    ) -> PolicyModel:
        return self._learn(model.policy.clone_for_refit(), table, progress)

    def baseline(
        self, data: PreparedData, model: PolicyModel, train: Table, test: Table
    ) -> Metrics:
        """The baseline is the value of the policy that produced the log."""
        return {"value": model.policy.logged_value(model.reader.from_table(test))}

    def report(self, data: PreparedData, model: PolicyModel) -> Report:
        if not data.rule or self.sequential or "propensity" in self.assigned:
            return Report()
        warning = (
            "There is no `propensity` column, so the metrics estimate how likely each logged "
            "action was: they hold only if the inputs include all that decided it."
        )
        return Report(warnings=[warning])

    @property
    def _outcome(self) -> list[Column]:
        return [self.assigned["action"], self.assigned["reward"]]

    def _learn(self, policy: Policy, table: Table, progress: Progress) -> PolicyModel:
        inputs = {role: Input.of(column) for role, column in self.assigned.items()}
        dates = date_uses(self.state, self.sequential)
        reader = LogReader(
            encoder=Encoder.fit(table.frame, self.state, dates=dates),
            action=inputs["action"],
            reward=inputs["reward"],
            following=list(map(Input.of, self.following)),
            done=inputs.get("done") if self.sequential else None,
            propensity=None if self.sequential else inputs.get("propensity"),
        )
        policy.fit(reader.from_table(table), features=reader.encoder.features, progress=progress)
        return PolicyModel(reader=reader, policy=policy)

    def _state_pairs(self) -> list[tuple[Column, Column]]:
        """Each column of the state, beside the one that holds its next value."""
        request, columns, roles = self.request, self.context.columns, self.assigned
        taken = {column.name for column in roles.values()}
        free = {plain_name(column.name): column for column in columns if column.name not in taken}
        pairs, named = [], {}
        if "state" in roles and "next_state" in roles:
            pairs.append((roles["state"], roles["next_state"]))
        elif "state" in roles:
            named[plain_name(roles["state"].name)] = roles["state"]
        for stem, column in (named | free).items():
            if later := free.get(f"next{stem}") or free.get(f"{stem}next"):
                pairs.append((column, later))
        wanted = {find_column(columns, name, "features").name for name in request.features or ()}
        ignored = {find_column(columns, name, "ignore").name for name in request.ignore}
        return [pair for pair in pairs if pair[0].name in (wanted or {pair[0].name}) - ignored]

    def _check_types(self) -> None:
        for role, column in self.assigned.items():
            is_number = column.type in (*NUMERIC, "boolean")
            if role == "action" and column.type in ("datetime", "image"):
                wanted = "words or numbers"
            elif role in ("reward", "done") and not (is_number or is_yes_or_no(column)):
                wanted = "numbers, or yes and no"
            elif role == "propensity" and column.distinct and not is_number:
                wanted = "probabilities"
            else:
                continue
            raise InvalidError(f"The {role} column {column.name!r} must hold {wanted}.")


def _is_sequential(algorithm: str) -> bool:
    owner = catalogue.lookup(algorithm, PolicyTask.name)
    return issubclass(owner, Policy) and owner.sequential


def _with_common_type(pair: tuple[Column, Column]) -> tuple[Column, Column]:
    """Make a state column and its next value categories, unless their types are compatible."""
    types = {column.type for column in pair}
    if types <= {*NUMERIC} or types in ({"boolean"}, {"datetime"}):
        return pair
    return as_categories(pair[0]), as_categories(pair[1])
