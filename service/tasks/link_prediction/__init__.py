"""Link prediction: part of a fact in, the entities that complete it out."""

from service.tasks.link_prediction.task import LinkPrediction as TASK

__all__ = ["TASK"]
