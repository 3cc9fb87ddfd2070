"""Minimising a quadratic, even one that is singular or badly scaled."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from algorithms.arrays import Floats
from algorithms.errors import FitError
from algorithms.optimize.lasso import descend_coordinates

_ROUNDS = 50
_SWEEPS_PER_ROUND = 20
_MOVES_PER_ROUND = 20


def inverse(hessian: Floats) -> Callable[[Floats], Floats]:
    """Return v ↦ H⁻¹v, adding just enough to H's diagonal to make it positive definite.

    If `hessian` is a vector, it stands for a diagonal matrix.
    """
    if hessian.ndim == 1:
        diagonal = np.where(hessian > 0, hessian, 1)
        return lambda vector: vector / diagonal
    scaled, scales = _equilibrated(hessian)
    damping, failed = 1e-11, True
    while failed:
        factor, failed = lapack.dpotrf(scaled + damping * np.eye(len(scales)))
        damping *= 10
    return lambda vector: lapack.dpotrs(factor, vector / scales)[0] / scales


def solve(hessian: Floats, vector: Floats) -> Floats:
    """Solve Hx = v for a positive semi-definite H.

    If H is singular, it returns the solution that is shortest once H is scaled to a unit diagonal.
    """
    scaled, scales = _equilibrated(hessian)
    factor, failed = lapack.dpotrf(scaled)
    if not failed and factor.diagonal().min() > 1e-4:
        return np.asarray(lapack.dpotrs(factor, vector / scales)[0] / scales)
    values, axes = np.linalg.eigh(scaled)
    kept = values > 1e-13 * values[-1]
    return np.asarray(axes[:, kept] @ ((vector / scales) @ axes[:, kept] / values[kept]) / scales)


def solve_lasso(hessian: Floats, gradient: Floats, start: Floats, l1: Floats) -> Floats:
    """Return the θ that minimises gᵀd + ½dᵀHd + Σ l1ⱼ·|θⱼ|, where d = θ − start.

    Coordinate descent finds which θⱼ are zero, but is slow along correlated variables. Between its
    sweeps, the other θⱼ therefore move together towards their exact solution.
    """
    theta, total = start.copy(), 0.0
    rounding = 1e-28 * (hessian.diagonal() @ start**2)
    for _ in range(_ROUNDS):
        current_gradient = gradient + hessian @ (theta - start)
        for _ in range(_SWEEPS_PER_ROUND):
            gain = descend_coordinates(hessian, l1, current_gradient, theta)
            total += gain
        if gain <= 1e-18 * total + rounding:
            break
        for _ in range(_MOVES_PER_ROUND):
            if _active_set_step(hessian, gradient + hessian @ (theta - start), l1, theta):
                break
    return theta


def _active_set_step(hessian: Floats, gradient: Floats, l1: Floats, theta: Floats) -> bool:
    """Move the non-zero θⱼ towards their minimum until one reaches zero. Tell if none did."""
    if not (free := np.flatnonzero((theta != 0) | (l1 == 0))).size:
        return True
    move = -inverse(hessian[np.ix_(free, free)])((gradient + l1 * np.sign(theta))[free])
    crossing = (l1[free] > 0) & (theta[free] * move < 0)
    distance_to_zero = np.divide(-theta[free], move, out=np.full(len(free), np.inf), where=crossing)
    length = min(1.0, distance_to_zero.min())
    theta[free] = np.where(distance_to_zero <= length, 0, theta[free] + length * move)
    return bool(length == 1)


def _equilibrated(hessian: Floats) -> tuple[Floats, Floats]:
    """Scale H to a unit diagonal. Return it, and what its rows and columns were divided by."""
    if not np.isfinite(hessian).all():
        raise FitError("The features are too large to be squared: scale them.")
    scales = np.sqrt(np.abs(hessian.diagonal()))
    scales[scales < 1e-150] = 1
    return hessian / scales / scales[:, None], scales
