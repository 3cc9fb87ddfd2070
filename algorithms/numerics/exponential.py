"""An exponential and a logarithm that loops can vectorise, which the C library's prevent."""

import math

import numpy as np

from algorithms.compiled import kernel

_LOG_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ODD_RECIPROCALS = tuple(1 / odd for odd in range(31, 0, -2))
# Its power of two has an exponent field of zero, which reads as the number 0.
_MOST = 709.0


@kernel(reorder=True, inline=True)
def _polynomial(terms: tuple[float, ...], x: float) -> float:
    """By Horner's rule, from the highest power down."""
    total = 0.0
    for term in terms:
        total = total * x + term
    return total


@kernel(reorder=True, inline=True)
def decay(amount: float) -> float:
    """exp(−amount) to 13 digits, as 2ⁿ · exp(rest). `amount` is not negative; NaN gives 0."""
    power = -amount if amount < _MOST else -_MOST
    twos = np.rint(power / _LOG_2)
    series = _polynomial(_TAYLOR, power - twos * _LOG_2)
    return float(series * np.int64((np.int32(twos) + 1023) << 52).view(np.float64))


@kernel(reorder=True, inline=True)
def log_one_plus(value: float) -> float:
    """log(1 + value) for a value from 0 to 1, as 2 artanh(value / (2 + value))."""
    ratio = value / (2 + value)
    return 2 * ratio * _polynomial(_ODD_RECIPROCALS, ratio * ratio)
