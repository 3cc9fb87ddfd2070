"""Texts as tokens, in any script."""

import re
from itertools import pairwise
from unicodedata import normalize

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
"""Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, kana and Han."""

# To `\w`, vowel signs are no letters, which would cut Hindi or pointed Arabic to pieces.
_VOWEL_SIGNS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_SYMBOLS = "$£¥€₹%!?\u2600-\u27bf\U0001f300-\U0001faff"
_TOKEN = re.compile(rf"[\w{_VOWEL_SIGNS}]+|[{_SYMBOLS}]")
_UNSPACED_RUN = re.compile(f"([{UNSPACED}]+)")


def tokens(text: str) -> list[str]:
    """Words and telling symbols in lower case; in an unspaced script, characters and pairs."""
    if text.isascii():
        return _TOKEN.findall(text.lower())
    parts = _UNSPACED_RUN.split(normalize("NFKC", text).casefold())
    found = _TOKEN.findall(" ".join(parts[::2]))
    for run in parts[1::2]:
        found += run
        found += map("".join, pairwise(run))
    return found
