"""The categories that a model knows, and which of them a caller's spelling means."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import polars as pl

from service.tables.numerals import PLAIN
from service.tables.rules import folded, spelling

# Unicode has the full-width forms of "!" to "~" in the same order.
_NARROW = {0xFF01 + at: 0x21 + at for at in range(94)}


class Vocabulary:
    """Matches a word to the one known word that differs only in letter case or in zeros.

    Nothing is matched if two known words fit, or if the words are `exact`, as identifiers are.
    """

    def __init__(self, known: Iterable[Any], *, exact: bool = False) -> None:
        keys = {} if exact else {word: _loose(word) for word in known if isinstance(word, str)}
        counts = Counter(keys.values())
        self._words = {key: word for word, key in keys.items() if counts[key] == 1}

    def respell(self, value: Any) -> Any:
        """Return the known word that `value` means, or else `value`."""
        return self._words.get(_loose(value), value) if isinstance(value, str) else value

    def respell_all(self, values: pl.Series) -> pl.Series:
        """Apply `respell` to a whole column."""
        if values.dtype != pl.String:
            return values
        changes = {old: new for old in values.unique() if (new := self.respell(old)) != old}
        return values.replace(changes) if changes else values


def _loose(word: str) -> str:
    """Give one key to Red, red and ｒｅｄ, to 1.50 and 1.5, and to 02 and 2."""
    word = word if word.isascii() else word.translate(_NARROW)
    number = PLAIN.read(word) if "." in word or word.isdigit() else None
    return folded(spelling(number) or word)
