"""Small generated tables whose truth is known."""

import numpy as np
import polars as pl


def customers(count=600, seed=0):
    """`churned` depends on the plan and the months; `spend` is 3·months + 2·fee + noise."""
    rng = np.random.default_rng(seed)
    plan = rng.choice(["basic", "plus", "pro"], count)
    months, fee = rng.integers(1, 60, count), rng.uniform(10, 90, count).round(2)
    odds = 2.5 - 0.12 * months + 2 * (plan == "basic")
    return pl.DataFrame(
        {
            "customer_id": [f"C{seed}-{number:05}" for number in range(count)],
            "plan": plan,
            "months": months,
            "fee": fee,
            "spend": 3 * months + 2 * fee + rng.normal(0, 1, count),
            "churned": np.where(rng.logistic(size=count) < odds, "yes", "no"),
        }
    )


def churn(count=600, seed=0):
    return customers(count, seed).drop("spend")


def numbers(X, **others):
    """The columns of `X` as x0, x1, …, then the others."""
    return pl.DataFrame({f"x{at}": column for at, column in enumerate(X.T)} | others)


def normal(count, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width))
