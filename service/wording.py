"""Pieces of the sentences that notes, warnings and errors are made of."""

from collections.abc import Collection
from itertools import islice


def listed(items: Collection[object], most: int = 8) -> str:
    """Quote the first `most` of `items`, and say how many more there are."""
    shown = (repr(item[:80] if isinstance(item, str) else item) for item in islice(items, most))
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(shown) + more
