"""What a factorisation says of given pairs of a user and an item."""

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

Readout = tuple[float, float, float, float, float]
"""A level, a unit, the weight of a taste's last number, and the lowest and highest value."""


@kernel(reorder=True)
def pair_values(
    tastes: Floats,
    vectors: Floats,
    readout: Readout,
    stranger: Floats,
    users: Ints,
    items: Ints,
    values: Floats,
) -> None:
    """level + unit · (taste · vector + weight · taste[-1]), between the lowest and the highest.

    An unknown user has the taste `stranger`, and an unknown item a vector of zeros.
    """
    level, unit, weight, lowest, highest = readout
    for pair in range(len(values)):
        user, item = users[pair], items[pair]
        taste = tastes[user] if 0 <= user < len(tastes) else stranger
        total = weight * taste[-1]
        if 0 <= item < len(vectors):
            for k in range(len(taste)):
                total += taste[k] * vectors[item, k]
        values[pair] = min(max(level + unit * total, lowest), highest)
