"""Multi-label classification with any classifier: one copy of it for each label."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Array, Floats, Matrix, as_matrix
from algorithms.base import Progress
from algorithms.catalogue import Member
from algorithms.ensembles.members import build_member, fit_all, total_parameters
from algorithms.errors import FitError
from algorithms.estimator import Explanation, Traits
from algorithms.features import Features, Kind
from algorithms.parameters import param
from algorithms.roles import Labeller
from algorithms.rows import Block, Rows
from algorithms.stored import learned


class MultiLabel(Labeller, tag="multi_label"):
    """Fits one classifier for each label.

    In a chain, each also sees the labels before its own: the true ones while it learns, and the
    predicted ones afterwards. That uses the labels' correlation, and gets whole rows right more
    often.
    """

    base: Member = param("logistic_regression", "The classifier for each label.")
    chain: bool = param(False, "Whether each label's classifier sees the earlier labels.")
    by_label: tuple[Member, ...] | None = param(
        None, "A classifier for each label in turn, in place of `base`."
    )

    members_: list[Any] = learned()

    def check_params(self) -> None:
        build_member(self.base, "classification", self.seed)

    @property
    def traits(self) -> Traits:
        specs = self.by_label or [self.base]
        each: list[Traits] = [
            build_member(spec, "classification", self.seed).traits for spec in specs
        ]
        # All labels share one matrix, so an ability counts only if every classifier has it.
        shared: dict[str, Any] = {
            name: all(getattr(traits, name) for traits in each)
            for name in ("raw", "sparse", "streams", "online")
        }
        return replace(each[0], unlabelled=False, **shared)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        specs = self.by_label or [self.base] * len(self.classes_)
        if len(specs) != len(self.classes_):
            raise FitError(f"`by_label` needs {len(self.classes_)} classifiers, one a label.")

        def fit(label: int) -> Any:
            label_rows = rows.map(
                partial(self._rows_for_label, label), self._features_for_label(label, rows.features)
            )
            estimator = build_member(specs[label], "classification", self.seed)
            return estimator.fit_rows(label_rows, np.arange(2))

        self.members_ = fit_all(fit, len(specs), progress)

    def probabilities(self, X: Matrix) -> Floats:
        probabilities = np.empty((X.shape[0], len(self.members_)))
        for label, estimator in enumerate(self.members_):
            inputs = _with_labels(X, probabilities[:, :label] >= 0.5) if self.chain and label else X
            probabilities[:, label] = estimator.probabilities(inputs)[:, 1]
        return probabilities

    def partial_fit_rows(self, block: Block) -> None:
        for label, estimator in enumerate(self.members_):
            estimator.partial_fit_rows(self._rows_for_label(label, block))

    def explain(self, X: Matrix) -> Explanation | None:
        """Explain each label, except in a chain, where columns also act through other labels."""
        if self.chain:
            return None
        parts = [estimator.explain(X) for estimator in self.members_]
        if any(part is None or part.scale != parts[0].scale for part in parts):
            return None
        base = np.stack([part.base[..., 1] for part in parts], axis=-1)
        contributions = np.stack([part.contributions[..., 1] for part in parts], axis=-1)
        return Explanation(base, contributions, parts[0].scale)

    def clone_for_refit(self) -> Self:
        return self.clone(
            by_label=tuple(estimator.clone_for_refit() for estimator in self.members_)
        )

    def summary(self, features: Features) -> dict[str, Any]:
        labels = {
            str(self.classes_[label]): estimator.summary(self._features_for_label(label, features))
            for label, estimator in enumerate(self.members_)
        }
        return {"chain": self.chain, "labels": labels}

    def parameter_count(self) -> int | None:
        return total_parameters(self.members_)

    def _rows_for_label(self, label: int, block: Block) -> Block:
        """Return the rows as one label's classifier sees them."""
        X = _with_labels(block.X, block.y[:, :label]) if self.chain and label else block.X
        return Block(X, np.ascontiguousarray(block.y[:, label]), block.weight)

    def _features_for_label(self, label: int, features: Features) -> Features:
        if not (self.chain and label):
            return features
        names = list(map(str, self.classes_[:label]))
        earlier = Features.numbers(names, np.full(label, -1), features.inputs)
        earlier.kinds[:] = Kind.INDICATOR
        return features.joined(earlier)


def _with_labels(X: Matrix, labels: Array) -> Matrix:
    if isinstance(X, np.ndarray):
        return np.concatenate([X, labels], axis=1, dtype=X.dtype)
    return as_matrix(sparse.hstack([X, sparse.csr_array(labels)]), X.dtype, keep_sparse=True)
