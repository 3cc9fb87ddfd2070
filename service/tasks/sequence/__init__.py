"""Sequences: observations in, the hidden states behind them out."""

from service.tasks.sequence.task import SequenceTask as TASK

__all__ = ["TASK"]
