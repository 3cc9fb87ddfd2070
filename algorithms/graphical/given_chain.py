"""Builds a chain from parameters that a user typed, and names any mistake in them."""

from typing import Any

import numpy as np

from algorithms.arrays import Floats
from algorithms.errors import ParameterError
from algorithms.graphical.chain import Chain, Emissions
from algorithms.graphical.gaussians import GaussianEmissions, as_steps
from algorithms.graphical.probabilities import as_table, normalised
from algorithms.graphical.symbols import SymbolEmissions

# This tolerance lets thirds be typed as 0.33.
_SUM_TOLERANCE = 0.011


def given_chain(params: dict[str, Any]) -> Chain | None:
    """Return the chain that `HiddenMarkovModel`'s parameters give, or None if they give none."""
    names = ("initial", "transitions", "emissions", "symbols", "means", "variances")
    if not (given := {name for name in names if params[name] is not None}):
        return None
    emission_names = ("means", "variances") if given & {"means", "variances"} else ("emissions",)
    for name in ("initial", "transitions", *emission_names):
        if name not in given:
            raise ParameterError(f"A given model also needs the parameter {name!r}.")
    if "means" in given and given & {"emissions", "symbols"}:
        raise ParameterError(
            "Give `emissions` and `symbols`, or `means` and `variances`: not both."
        )
    size = len(params["initial"])
    if params["states"] not in (None, size):
        raise ParameterError(f"`states` is {params['states']}, but `initial` lists {size}.")
    return Chain(
        initial=_distributions("initial", params["initial"], (size,)),
        transitions=_distributions("transitions", params["transitions"], (size, size)),
        emissions=_gaussians(params, size) if "means" in given else _symbols(params, size),
    )


def _distributions(name: str, nested: Any, shape: tuple[int, ...]) -> Floats:
    table = as_table(f"`{name}`", nested)
    if table.shape != shape:
        raise ParameterError(f"`{name}` needs the shape {list(shape)}, not {list(table.shape)}.")
    for at, row in enumerate(np.atleast_2d(table)):
        if row.min() < 0 or row.max() > 2 or abs(row.sum() - 1) > _SUM_TOLERANCE:
            where = f"Row {at} of `{name}`" if table.ndim > 1 else f"`{name}`"
            raise ParameterError(f"{where} must be probabilities that sum to 1.")
    return normalised(table)


def _symbols(params: dict[str, Any], size: int) -> Emissions:
    rows = params["emissions"]
    symbols = params["symbols"] or range(as_table("`emissions`", rows).shape[1])
    if len({*map(str, symbols)}) < len(symbols):
        raise ParameterError("`symbols` lists a symbol twice.")
    return SymbolEmissions.of(symbols, _distributions("emissions", rows, (size, len(symbols))).T)


def _gaussians(params: dict[str, Any], size: int) -> Emissions:
    means = as_steps(as_table("`means`", params["means"]))
    variances = as_steps(as_table("`variances`", params["variances"]))
    if len(means) != size or variances.shape != means.shape or variances.min() <= 0:
        raise ParameterError(
            f"`means` and `variances` need one entry for each of the {size} states, in the same "
            "shape, and every variance above 0."
        )
    return GaussianEmissions(
        means=means,
        covariances=variances[:, :, None] * np.eye(means.shape[1]),
        diagonal=params["covariance"] == "diagonal",
        floor=np.sqrt(variances.min(axis=0)) / 100,
    )
