"""The kernel that predicts for given pairs of a user and an item."""

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

OutputScale = tuple[float, float, float, float, float]
"""An offset, a scale, the weight of a user's bias, and the lowest and the highest prediction."""


@kernel(reorder=True)
def predict_pairs(
    user_factors: Floats,
    item_factors: Floats,
    output_scale: OutputScale,
    unknown_user: Floats,
    users: Ints,
    items: Ints,
    values: Floats,
) -> None:
    """Compute offset + scale · (x·y + bias weight · x[-1]) for each pair, and clip it.

    Args:
        user_factors: The row x of each user.
        item_factors: The row y of each item. An unknown item has zeros.
        output_scale: The constants of the formula, and the bounds to clip to.
        unknown_user: The x of any user who has no row.
        users: Each pair's user.
        items: Each pair's item.
        values: Receives each pair's prediction.
    """
    offset, scale, bias_weight, lowest, highest = output_scale
    for pair in range(len(values)):
        user, item = users[pair], items[pair]
        factors = user_factors[user] if 0 <= user < len(user_factors) else unknown_user
        total = bias_weight * factors[-1]
        if 0 <= item < len(item_factors):
            for k in range(len(factors)):
                total += factors[k] * item_factors[item, k]
        values[pair] = min(max(offset + scale * total, lowest), highest)
