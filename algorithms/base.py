"""What every algorithm has in common: declared parameters, learned state and a progress report."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

from algorithms.errors import NotFittedError
from algorithms.parameters import param, refuse_unknown, validated
from algorithms.stored import Stored


class Progress(Protocol):
    """A callback that receives the share of a fit that is done, from 0 to 1, and the current cost.

    Any thread may call it.
    """

    def __call__(self, fraction: float, cost: float | None = None, /) -> None: ...


def silent(fraction: float, cost: float | None = None, /) -> None:
    """Ignore progress. This is the default `Progress`."""


def stage(progress: Progress, start: float, stop: float) -> Progress:
    """Map the progress of one step onto the range from `start` to `stop` of a longer job."""
    return lambda fraction, cost=None: progress(start + fraction * (stop - start), cost)


class Algorithm(Stored, tag="algorithm"):
    """The base class of all algorithms.

    A subclass declares its parameters with `param`, and what its fit sets with `learned`. The first
    paragraph of its docstring describes it in the API and in the docs.
    """

    flexibility: ClassVar[str | None] = None
    """The parameter that best trades bias for variance. A validation curve varies it."""

    seed: int = param(0, "The same rows, parameters and seed give the same model.", ge=0, lt=2**32)

    def __new__(cls, *_: Any, **params: Any) -> Self:
        # The dataclass's own error would not say what this parameter is called here. Values are
        # checked only by `fit`, as scikit-learn expects.
        refuse_unknown(cls, params)
        return super().__new__(cls)

    @classmethod
    def build(cls, params: Mapping[str, Any]) -> Self:
        """Make an unfitted instance from untrusted parameters, or raise `ParameterError`."""
        algorithm = cls(**validated(cls, params))
        algorithm.check_params()
        return algorithm

    def check_params(self) -> None:
        """Raise `ParameterError` for parameters that are valid alone but not together."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def set_params(self, **params: Any) -> Self:
        refuse_unknown(type(self), params)
        vars(self).update(params)
        return self

    def clone(self, **changes: Any) -> Self:
        """Return an unfitted copy, with some parameters changed."""
        return replace(self, **changes)

    def clone_for_refit(self) -> Self:
        """Return an unfitted copy that keeps what this fit chose, such as its stopping round."""
        return self.clone()

    def parameter_count(self) -> int | None:
        """Count the numbers that the fit learned, or return None if that is not known."""
        return None

    def vc_dimension(self) -> int | None:
        """Return the VC dimension of the fitted model's family, or None if it is not known."""
        return None

    def _begin_fit(self) -> None:
        """Check the parameters and forget any earlier fit, with all that was cached from it."""
        params = self.get_params()
        self.build(params)
        for name in vars(self).keys() - params.keys():
            if name.endswith("_") or hasattr(type(self), name):
                del vars(self)[name]

    def _forget_cached(self) -> None:
        """Drop every `cached_property`, because what it was derived from has changed."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(self)[name]

    def _require_fitted(self) -> None:
        if not any(name.endswith("_") for name in vars(self)):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
