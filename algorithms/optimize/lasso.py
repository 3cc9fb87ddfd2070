"""Kernels for the penalty Σ l1ⱼ·|θⱼ|, which is smooth as long as no θⱼ changes sign."""

from algorithms.arrays import Floats
from algorithms.compiled import kernel


@kernel(inline=True)
def _soft_threshold(value: float, amount: float) -> float:
    return max(value - amount, 0.0) + min(value + amount, 0.0)


@kernel
def add_l1_subgradient(theta: Floats, l1: Floats, gradient: Floats) -> None:
    """Turn `gradient`, in place, into the shortest subgradient of the penalised cost."""
    for j in range(len(theta)):
        if theta[j] == 0:
            gradient[j] = _soft_threshold(gradient[j], l1[j])
        else:
            gradient[j] += l1[j] if theta[j] > 0 else -l1[j]


@kernel
def stop_at_zero(before: Floats, subgradient: Floats, l1: Floats, theta: Floats) -> None:
    """Zero each penalised θⱼ that has crossed zero since `before`, or has left zero uphill."""
    for j in range(len(theta)):
        side = before[j] if before[j] != 0 else -subgradient[j]
        if l1[j] > 0 and theta[j] * side <= 0:
            theta[j] = 0.0


@kernel
def descend_coordinates(hessian: Floats, l1: Floats, gradient: Floats, theta: Floats) -> float:
    """Minimise a penalised quadratic along each θⱼ in turn, updating `theta` and `gradient`.

    It returns a lower bound on how much the cost fell.
    """
    gain = 0.0
    for j in range(len(theta)):
        curvature = hessian[j, j]
        if curvature > 0:
            move = _soft_threshold(theta[j] * curvature - gradient[j], l1[j]) / curvature - theta[j]
            if move != 0:
                theta[j] += move
                gain += curvature * move * move / 2
                for k in range(len(theta)):
                    gradient[k] += move * hessian[j, k]
    return gain
