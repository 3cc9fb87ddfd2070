"""An exponential and a logarithm for loops. Calling the C library's would prevent vectorising."""

import math

import numpy as np

from algorithms.compiled import kernel

_LOG_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ODD_RECIPROCALS = tuple(1 / odd for odd in range(31, 0, -2))
# From here on, the power of two in `exp_negative` has an exponent field of zero, so it is 0.
_MAX_EXPONENT = 709.0


@kernel(reorder=True, inline=True)
def _polynomial(terms: tuple[float, ...], x: float) -> float:
    """Evaluate a polynomial by Horner's rule. `terms` starts with the highest power's."""
    total = 0.0
    for term in terms:
        total = total * x + term
    return total


@kernel(reorder=True, inline=True)
def exp_negative(x: float) -> float:
    """Compute exp(−x) for x ≥ 0 to 13 digits, as 2ⁿ · exp(remainder). NaN gives 0."""
    power = -x if x < _MAX_EXPONENT else -_MAX_EXPONENT
    twos = np.rint(power / _LOG_2)
    series = _polynomial(_TAYLOR, power - twos * _LOG_2)
    return float(series * np.int64((np.int32(twos) + 1023) << 52).view(np.float64))


@kernel(reorder=True, inline=True)
def log_one_plus(value: float) -> float:
    """Compute log(1 + value) for a value from 0 to 1, as 2 artanh(value / (2 + value))."""
    ratio = value / (2 + value)
    return 2 * ratio * _polynomial(_ODD_RECIPROCALS, ratio * ratio)
