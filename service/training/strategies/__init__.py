"""The three ways to settle what to fit: a fixed fit, a search, and `auto`."""

from service.tasks.base import Task
from service.tasks.model import Model
from service.training.strategies.auto import Auto
from service.training.strategies.base import Strategy
from service.training.strategies.named import FixedFit, Search


def strategy_for(task: Task[Model]) -> Strategy:
    """The strategy that the request asks for. It refuses parameters that cannot work."""
    if task.request.algorithm == "auto":
        return Auto(task)
    return Search(task) if task.request.search else FixedFit(task)
