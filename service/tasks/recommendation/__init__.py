"""Recommendation: events of users and items in, ranked items out."""

from service.tasks.recommendation.task import Recommendation as TASK

__all__ = ["TASK"]
