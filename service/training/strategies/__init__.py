"""The strategies that choose what to fit: a fixed fit, a search, and two kinds of `auto`."""

from algorithms import catalogue
from service.tasks.base import Task
from service.tasks.model import Model
from service.training.strategies.auto import Auto
from service.training.strategies.base import Strategy
from service.training.strategies.named import FixedFit, GridSearch
from service.training.strategies.portfolio import Portfolio


def strategy_for(task: Task[Model]) -> Strategy:
    """The strategy that the request asks for. It refuses parameters that cannot work."""
    if task.request.algorithm == "auto":
        averages = task.name in catalogue.tasks_of("averaging") and not task.request.online
        return Portfolio(task) if averages else Auto(task)
    return GridSearch(task) if task.request.search else FixedFit(task)
