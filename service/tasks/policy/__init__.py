"""Policies: a state in, the action to take out."""

from service.tasks.policy.task import PolicyTask as TASK

__all__ = ["TASK"]
