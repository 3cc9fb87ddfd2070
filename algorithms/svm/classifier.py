"""Support vector machines: minimise ½‖w‖² + c · Σ max(0, 1 − y·f(x)) for each pair of classes."""

import math
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix, dense
from algorithms.base import Progress
from algorithms.class_weights import ClassWeight, class_weight_param, weighted
from algorithms.errors import DamagedModelError, FitError, ParameterError
from algorithms.estimator import Explanation, Traits
from algorithms.features import Features
from algorithms.linear.centering import center_and_scatter, centered
from algorithms.linear.links import IDENTITY
from algorithms.linear.outputs import contributions, in_user_units, outputs, require_shapes
from algorithms.numerics.distances import squared_norms
from algorithms.parallel import chunks, parallel_map
from algorithms.parameters import param
from algorithms.roles import Classifier
from algorithms.rows import Block, Rows
from algorithms.stored import learned
from algorithms.svm.calibration import calibrate
from algorithms.svm.coupling import couple, pair_margins
from algorithms.svm.kernels import Kernel, Similarity
from algorithms.svm.landmarks import landmark_features
from algorithms.svm.one_vs_one import OneVsOneTrainer, PairModel

_MAX_CLASSES = 200
_MAX_EXACT_ROWS = 60_000
_DEFAULT_LANDMARKS = 1000
_MAX_DENSIFIED_WIDTH = 1000
_CELLS_AT_ONCE = 2**17
_MAX_GAMMA = 1e12


class SupportVectorMachine(Classifier, tag="support_vector_machine"):
    """Separates classes by the widest margin, along a straight or a curved boundary."""

    flexibility: ClassVar[str] = "c"

    kernel: Literal["auto", "linear", "polynomial", "gaussian"] = param(
        "auto", "The boundary's shape: auto is gaussian, or linear for wide sparse data like text."
    )
    c: float = param(
        1.0,
        "The price of a row inside the margin: more follows the training rows more closely.",
        search=(0.1, 1.0, 10.0, 100.0),
        ge=1e-9,
        le=1e9,
    )
    margin: Literal["soft", "hard"] = param(
        "soft", "A hard margin ignores c and allows no row inside it, or the fit fails."
    )
    gamma: float | None = param(
        None,
        "γ of exp(−γ‖x − z‖²) or (γ x·z + coef0)^degree: more bends the boundary more tightly. "
        "By default, one over the rows' mean squared length.",
        gt=0,
        le=_MAX_GAMMA,
    )
    degree: int = param(3, "The polynomial kernel's degree.", ge=1, le=20)
    coef0: float = param(1.0, "The polynomial kernel's constant, 0 or more.", le=1e6)
    landmarks: int | None = param(
        None,
        "Approximate the kernel by similarity to this many rows; 0 never does. By default "
        f"{_DEFAULT_LANDMARKS:,} once two classes have over {_MAX_EXACT_ROWS:,} rows.",
        ge=0,
        le=10_000,
    )
    tolerance: float | None = param(
        None, "Stop when no row's margin is further than this from optimal.", ge=1e-9, le=1
    )
    iterations: int = param(
        1000, "The most steps, as a multiple of the number of rows.", ge=1, le=10**6
    )
    class_weight: ClassWeight = class_weight_param()

    kernel_: Kernel = learned()
    present_: Ints = learned()
    """The codes of the classes that had training rows. Each pair of them has a boundary."""
    center_: Floats = learned()
    points_: Matrix | None = learned()
    """The support vectors or the landmarks, or None for a linear kernel."""
    starts_: Ints | None = learned()
    """Where each class's support vectors begin, if `points_` holds those."""
    coef_: Floats = learned()
    """The weights as pairs by features or landmarks, or the β of `pair_margins`."""
    intercept_: Floats = learned()
    slope_: float = learned()
    offsets_: Floats = learned()
    """With `slope_`, these turn margins into log-odds."""
    support_counts_: dict[str, int] = learned()
    converged_: bool = learned()

    @property
    def traits(self) -> Traits:
        return Traits(sparse=True)

    def check_params(self) -> None:
        if self.coef0 < 0:
            raise ParameterError(
                "A negative coef0 breaks Mercer's condition, so the polynomial is not a kernel: "
                "use 0 or more."
            )

    def clone_for_refit(self) -> Self:
        if self.points_ is None:
            return self.clone(kernel=self.kernel_.name)
        # More rows must not turn an exact kernel into an approximate one.
        landmarks = self.points_.shape[0] if self.starts_ is None else 0
        gamma = self.kernel_.gamma if self.kernel_.gamma <= _MAX_GAMMA else None
        return self.clone(kernel=self.kernel_.name, gamma=gamma, landmarks=landmarks)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        X, y, weight = _training_block(weighted(rows, self.class_weight, self.classes_).whole())
        self.present_, y, sizes = np.unique(y, return_inverse=True, return_counts=True)
        if len(self.present_) > _MAX_CLASSES:
            raise FitError(
                f"svm takes at most {_MAX_CLASSES} classes, not {len(self.present_):,}: "
                "use logistic_regression or random_forest."
            )
        self.kernel_, prepared = self._prepare(Block(X, y, weight))
        rng = np.random.default_rng(self.seed)
        landmarks = self._choose_landmarks(len(y), int(np.sort(sizes)[-2:].sum()), rng)
        whitening = None
        if len(landmarks):
            prepared, whitening = landmark_features(prepared, prepared[landmarks], self.kernel_)
        is_linear = self.kernel_.name == "linear" or len(landmarks) > 0
        if is_linear:
            size = 8 * len(sizes) ** 2 * prepared.shape[1]
            memory.require(size, "A boundary for each pair of classes", "use logistic_regression")
        trainer = OneVsOneTrainer(
            kernel=Kernel(name="linear") if is_linear else self.kernel_,
            c=self.c if self.margin == "soft" else None,
            tolerance=self.tolerance,
            iterations=self.iterations,
            seed=self.seed,
        )
        labels = self.classes_[self.present_].tolist()
        pairs, loo_margins = trainer.fit(Block(prepared, y, weight), labels, progress)
        self.slope_, self.offsets_ = calibrate(loo_margins, y, weight)
        if self.margin == "hard":
            # An offset could move the boundary past a training row.
            self.offsets_[:] = 0
        self._store_boundaries(X, y, pairs, landmarks, whitening)

    def _store_boundaries(
        self, X: Matrix, y: Ints, pairs: list[PairModel], landmarks: Ints, whitening: Floats | None
    ) -> None:
        """Store the boundaries in the form that predicts fastest."""
        self.intercept_ = np.array([pair.intercept for pair in pairs])
        self.converged_ = all(pair.converged for pair in pairs)
        supporting, at_bound = np.zeros((2, len(y)), bool)
        for pair in pairs:
            supporting[pair.support] = at_bound[pair.at_bound] = True
        total, bound = int(supporting.sum()), int(at_bound.sum())
        self.support_counts_ = {"total": total, "free": total - bound, "bound": bound}
        self.points_ = self.starts_ = None
        if not pairs:
            self.coef_ = np.empty((0, X.shape[1]))
        elif whitening is not None:
            self.points_ = X[landmarks]
            self.coef_ = np.array([whitening @ pair.weights for pair in pairs])
        elif self.kernel_.name != "linear":
            self._store_support_vectors(X, y, np.flatnonzero(supporting), pairs)
        else:
            self.coef_ = np.array([pair.weights for pair in pairs])
            self.intercept_ -= self.coef_ @ self.center_

    def _prepare(self, block: Block) -> tuple[Kernel, Matrix]:
        """Return the kernel, and the rows centred and in the precision that its solver uses."""
        X, _, weight = block
        name, is_sparse = self.kernel, sparse.issparse(X)
        if name == "auto":
            name = "linear" if is_sparse else "gaussian"
        share = weight / weight.sum()
        with np.errstate(all="ignore"):
            # Centring would change the polynomial kernel. The others only gain precision from it.
            if name == "polynomial":
                self.center_ = np.zeros(X.shape[1])
            elif is_sparse:
                self.center_ = center_and_scatter(block)[0]
            else:
                self.center_ = X[0] + share @ (X - X[0])
            X = centered(X, self.center_)
            norms = squared_norms(X)
            gamma = self.gamma or 1 / (float(share @ norms) or 1)
            kernel = Kernel(name=name, gamma=gamma, degree=self.degree, coef0=self.coef0)
            if not (norms.max() < 1e36 and gamma < 1e36 and kernel.diagonal(X).max() < 1e36):
                raise FitError("The kernel's values overflow: scale the features, or lower gamma.")
        # Single precision is twice as fast, where its rounding stays well within the tolerance.
        well_conditioned = (
            self.margin == "soft" and self.c * weight.max() * (1 + gamma * norms.max()) < 1e4
        )
        use_float32 = name == "linear" or (name == "gaussian" and well_conditioned)
        return kernel, X.astype(np.float32) if use_float32 else X

    def _choose_landmarks(self, rows: int, largest_pair: int, rng: np.random.Generator) -> Ints:
        wanted = self.landmarks
        if wanted is None and largest_pair > _MAX_EXACT_ROWS:
            wanted = int(np.clip(memory.budget() / (14 * rows), 100, _DEFAULT_LANDMARKS))
        if not wanted or self.kernel_.name == "linear":
            return np.empty(0, np.int64)
        wanted = min(wanted, rows)
        size = wanted * (8 * rows + 32 * wanted)
        memory.require(size, f"svm with {wanted:,} landmarks", "use fewer landmarks or rows")
        return np.sort(rng.choice(rows, wanted, replace=False))

    def _store_support_vectors(
        self, X: Matrix, y: Ints, support: Ints, pairs: list[PairModel]
    ) -> None:
        support = support[np.argsort(y[support], kind="stable")]
        columns = np.zeros(len(y), np.int64)
        columns[support] = np.arange(len(support))
        self.points_ = X[support]
        self.starts_ = np.searchsorted(y[support], np.arange(len(self.present_) + 1))
        self.coef_ = np.zeros((len(self.present_) - 1, len(support)))
        positions = combinations(range(len(self.present_)), 2)
        for (first, second), pair in zip(positions, pairs, strict=True):
            other_class = np.where(pair.beta > 0, first, second - 1)
            self.coef_[other_class, columns[pair.support]] = pair.beta

    @cached_property
    def _similarity(self) -> Similarity:
        return self.kernel_.against(self._like_points(self.points_))

    def _like_points(self, X: Matrix) -> Matrix:
        """Give rows the form in which their distances to `points_` keep their precision."""
        # A kernel centres dense rows by itself, but not sparse ones.
        return centered(X, self.center_) if sparse.issparse(self.points_) else dense(X)

    def margins(self, X: Matrix) -> Floats:
        """Return f(x) as rows by pairs of classes. It is positive for the second of a pair."""
        if self.points_ is not None:
            with np.errstate(all="ignore"):
                X = np.ascontiguousarray(self._similarity(self._like_points(X)))
        if self.starts_ is None:
            return outputs(X, self.coef_, self.intercept_, IDENTITY, len(self.intercept_))
        margins = np.empty((len(X), len(self.intercept_)))
        pair_margins(X, self.starts_, self.coef_, self.intercept_, margins)
        return margins

    def probabilities(self, X: Matrix) -> Floats:
        out = np.zeros((X.shape[0], len(self.classes_)))
        width = len(self.intercept_) + (0 if self.points_ is None else self.points_.shape[0])
        size = max(32, _CELLS_AT_ONCE // (width + 1))
        calibration = (self.slope_, self.offsets_, self.present_)
        if len(out) <= size:
            couple(self.margins(X), *calibration, out)
        else:
            parts = chunks(len(out), size)
            parallel_map(lambda part: couple(self.margins(X[part]), *calibration, out[part]), parts)
        return out

    def explain(self, X: Matrix) -> Explanation | None:
        if not (self._is_one_hyperplane and len(self.classes_) == 2):
            return None
        coef, sides = self.slope_ * self.coef_, np.array([-1.0, 1.0])
        intercept = self.slope_ * self.intercept_ + sides @ self.offsets_
        parts = contributions(X, sides[:, None] * coef, sides * intercept, self.center_)
        return Explanation(*parts, "log_odds")

    def summary(self, features: Features) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "kernel": self.kernel_.name,
            "support_vectors": self.support_counts_,
            "stopped": "converged" if self.converged_ else "reached the iteration limit",
        }
        if self.points_ is not None:
            summary["gamma"] = self.kernel_.gamma
            return summary | ({"landmarks": self.coef_.shape[1]} if self.starts_ is None else {})
        labels = self.classes_[self.present_].tolist()
        names = [f"{second} against {first}" for first, second in combinations(labels, 2)]
        summary |= in_user_units(self.coef_, self.intercept_, features, names) if names else {}
        return summary | ({"in_favour_of": labels[1]} if self._is_one_hyperplane else {})

    def parameter_count(self) -> int:
        return int(np.count_nonzero(self.coef_)) + len(self.intercept_)

    def vc_dimension(self) -> int | None:
        """Return the VC dimension for two classes, unless it is infinite, as a Gaussian's is."""
        if len(self.classes_) != 2 or self.kernel_.name == "gaussian":
            return None
        degree = self.degree if self.kernel_.name == "polynomial" else 1
        return math.comb(self.n_features_in_ + degree, degree)

    @property
    def _is_one_hyperplane(self) -> bool:
        return self.points_ is None and len(self.coef_) == 1

    def verify(self) -> None:
        classes, starts = len(self.present_), self.starts_
        pairs = classes * (classes - 1) // 2
        width = self.n_features_in_ if self.points_ is None else self.points_.shape[0]
        require_shapes(
            (self.coef_, (pairs if starts is None else classes - 1, width)),
            (self.intercept_, (pairs,)),
            (self.offsets_, (classes,)),
        )
        if starts is not None:
            require_shapes((starts, (classes + 1,)))
        if not isinstance(self.points_, np.ndarray | None):
            self.points_.copy().check_format()
        if not np.isin(self.present_, np.arange(len(self.classes_))).all():
            raise DamagedModelError("Its boundaries refer to classes that it lacks.")


def _training_block(block: Block) -> Block:
    """Drop the rows of weight zero, and make sparse rows dense unless they are wide."""
    if not block.weight.all():
        block = block.take(np.flatnonzero(block.weight))
    if sparse.issparse(block.X) and block.X.shape[1] <= _MAX_DENSIFIED_WIDTH:
        memory.require(20 * math.prod(block.X.shape), "svm", "use logistic_regression")
        return block._replace(X=dense(block.X))
    return block
