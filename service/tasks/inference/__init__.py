"""Inference: a row with gaps in, the likeliest whole row out."""

from service.tasks.inference.task import Inference as TASK

__all__ = ["TASK"]
