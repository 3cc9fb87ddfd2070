"""Self-training, in which a classifier's confident predictions become its training labels."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.catalogue import Member
from algorithms.ensembles.members import build_member
from algorithms.estimator import Explanation, Traits
from algorithms.features import Features
from algorithms.parameters import param
from algorithms.roles import Classifier
from algorithms.rows import Block, Rows
from algorithms.semisupervised.labels import labelled_rows
from algorithms.stored import learned


class SelfTraining(Classifier, tag="self_training"):
    """Labels the rows that a classifier is sure of, and fits it again with them, round by round.

    A classifier can also teach itself its own mistakes, so with validation rows the round that
    is most accurate on them is kept.
    """

    base: Member = param("logistic_regression", "The classifier that teaches itself.")
    confidence: float = param(
        0.8,
        "The least probability at which a row takes its predicted label.",
        gt=0,
        le=1,
        search=(0.99, 0.9, 0.8, 0.6),
    )
    iterations: int = param(10, "The most rounds of labelling.", ge=0, le=1000)

    model_: Classifier = learned()
    labelled_: list[int] = learned()
    """How many rows had a label at first, and after each round up to the one that was kept."""

    def check_params(self) -> None:
        self._unfitted_base()

    @property
    def traits(self) -> Traits:
        return replace(self._unfitted_base().traits, streams=False, online=False, unlabelled=True)

    def _unfitted_base(self) -> Classifier:
        base: Classifier = build_member(self.base, "classification", self.seed)
        return base

    def _fit(self, rows: Rows, progress: Progress) -> None:
        X, y, weight = rows.whole()
        block = Block(X, y.copy(), weight)
        validation = None
        if rows.validation and len(known := np.flatnonzero(rows.validation.y >= 0)):
            validation = rows.validation.take(known)
        counts, best = [], -1.0
        for step in range(self.iterations + 1):
            model = self._unfitted_base()
            labelled = labelled_rows(block)
            model.fit_rows(Rows(block.take(labelled), rows.features, validation), self.classes_)
            counts.append(len(labelled))
            if (accuracy := _accuracy(model, validation)) >= best:
                best, self.model_, self.labelled_ = accuracy, model, counts.copy()
            progress((step + 1) / (self.iterations + 1))
            if step == self.iterations or not len(unlabelled := np.flatnonzero(block.y < 0)):
                break
            probabilities = model.probabilities(block.X[unlabelled])
            if not (confident := probabilities.max(axis=1) >= self.confidence).any():
                break
            block.y[unlabelled[confident]] = probabilities[confident].argmax(axis=1)

    def probabilities(self, X: Matrix) -> Floats:
        return self.model_.probabilities(X)

    def explain(self, X: Matrix) -> Explanation | None:
        return self.model_.explain(X)

    def clone_for_refit(self) -> Self:
        return self.clone(base=self.model_.clone_for_refit(), iterations=len(self.labelled_) - 1)

    def summary(self, features: Features) -> dict[str, Any]:
        return {
            **self.model_.summary(features),
            "labelled_rows": self.labelled_[0],
            "self_labelled_rows": self.labelled_[-1] - self.labelled_[0],
            "rounds": len(self.labelled_) - 1,
        }

    def parameter_count(self) -> int | None:
        return self.model_.parameter_count()


def _accuracy(model: Classifier, validation: Block | None) -> float:
    if validation is None:
        return 0.0
    return float(np.mean(model.probabilities(validation.X).argmax(axis=1) == validation.y))
