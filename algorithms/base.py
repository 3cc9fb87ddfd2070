"""What every algorithm has in common: declared parameters, learned state and a progress report."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar, Protocol, Self

from algorithms.errors import NotFittedError, ParameterError
from algorithms.parameters import param, validated
from algorithms.stored import Stored


class Progress(Protocol):
    """Told how far a fit has come, from 0 to 1, and its cost there. Any thread may call it."""

    def __call__(self, fraction: float, cost: float | None = None, /) -> None: ...


def silent(fraction: float, cost: float | None = None, /) -> None:
    """The `Progress` of a fit that nobody watches."""


def stage(progress: Progress, start: float, stop: float) -> Progress:
    """The `Progress` of one part of a longer job."""
    return lambda fraction, cost=None: progress(start + fraction * (stop - start), cost)


class Algorithm(Stored, tag="algorithm"):
    """Parameters are fields made by `param`; what is learned are fields made by `learned`.

    The first paragraph of a subclass's docstring describes it in the API and in the docs.
    """

    flexibility: ClassVar[str | None] = None
    """The parameter whose `search` values best trade bias for variance."""

    seed: int = param(0, "The same rows, parameters and seed give the same model.", ge=0, lt=2**32)

    @classmethod
    def build(cls, params: Mapping[str, Any]) -> Self:
        """An unfitted instance from untrusted parameters, or a `ParameterError`."""
        algorithm = cls(**validated(cls, params))
        algorithm.check_params()
        return algorithm

    def check_params(self) -> None:
        """Raise `ParameterError` for parameters that are valid alone but not together."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise ParameterError(f"There is no parameter {min(unknown)!r}.")
        vars(self).update(params)
        return self

    def clone(self, **changes: Any) -> Self:
        """An unfitted copy, with some parameters changed."""
        return replace(self, **changes)

    def clone_for_refit(self) -> Self:
        """An unfitted copy that keeps what this fit chose, such as its stopping round."""
        return self.clone()

    def parameter_count(self) -> int | None:
        """How many numbers the fit learned."""
        return None

    def vc_dimension(self) -> int | None:
        """The VC dimension of the fitted model's family, where one is known."""
        return None

    def _begin_fit(self) -> None:
        """Check the parameters and forget any earlier fit, with all that was cached from it."""
        params = self.get_params()
        self.build(params)
        for name in vars(self).keys() - params.keys():
            if name.endswith("_") or hasattr(type(self), name):
                del vars(self)[name]

    def _require_fitted(self) -> None:
        if not any(name.endswith("_") for name in vars(self)):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
