"""The vectorisable exponential and logarithm agree with the C library's."""

import numba
import numpy as np
import pytest

from algorithms.numerics import exponential


@numba.njit
def exp_negative(amount):
    return exponential.exp_negative(amount)


@numba.njit
def log_one_plus(value):
    return exponential.log_one_plus(value)


def test_the_exponential_agrees_with_numpy():
    amounts = np.append(0, np.geomspace(1e-12, 700, 2000))
    np.testing.assert_allclose([exp_negative(x) for x in amounts], np.exp(-amounts), rtol=1e-13)


@pytest.mark.parametrize("amount", [709.0, 1e300, np.inf, np.nan])
def test_the_exponential_underflows_to_zero(amount):
    assert exp_negative(amount) == 0


def test_the_logarithm_keeps_the_digits_of_small_values():
    values = np.concatenate([np.geomspace(1e-300, 1, 500), np.linspace(0, 1, 500)])
    np.testing.assert_allclose([log_one_plus(x) for x in values], np.log1p(values), rtol=2e-15)
