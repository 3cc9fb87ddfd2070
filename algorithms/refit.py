"""Passing a choice from a fit to its refit when no parameter can express it."""

from typing import Any, Self

from algorithms.base import Algorithm


class InheritsChoices(Algorithm, tag="inherits_choices"):
    """An algorithm whose `clone_for_refit` hands the copy something besides parameters.

    The choice survives `clone`, which ensembles call to give each member its seed. It is ignored
    once any other parameter changes, and it is not saved.
    """

    def clone(self, **changes: Any) -> Self:
        copy = super().clone(**changes)
        vars(copy)["_inherited"] = vars(self).get("_inherited")
        return copy

    def _inheriting(self, choice: Any) -> Self:
        """Attach `choice` to this unfitted copy, and return the copy."""
        vars(self)["_inherited"] = self._params_without_seed(), choice
        return self

    @property
    def _inherited_choice(self) -> Any:
        """What the earlier fit passed on, or None if this is not a refit."""
        params, choice = vars(self).get("_inherited") or (None, None)
        return choice if params == self._params_without_seed() else None

    def _params_without_seed(self) -> dict[str, Any]:
        return self.get_params() | {"seed": None}
