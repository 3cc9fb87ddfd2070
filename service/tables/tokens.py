"""Splits texts of any script into tokens."""

import re
from itertools import pairwise
from unicodedata import normalize

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
"""Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, kana and Han."""

# To `\w`, vowel signs are not letters, so alone it would cut Hindi or Arabic words apart.
_VOWEL_SIGNS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_SYMBOLS = "$£¥€₹%!?\u2600-\u27bf\U0001f300-\U0001faff"
_TOKEN = re.compile(rf"[\w{_VOWEL_SIGNS}]+|[{_SYMBOLS}]")
_ASCII_TOKEN = re.compile(r"\w+|[$%!?]", re.ASCII)  # It finds the same in half the time.
_UNSPACED_RUN = re.compile(f"([{UNSPACED}]+)")
_NGRAM_LENGTHS = (3, 4)
_MAX_WORD_LENGTH = 30


def tokens(text: str) -> list[str]:
    """List a text's words and symbols in lower case, or characters and pairs if it is unspaced."""
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    parts = _UNSPACED_RUN.split(normalize("NFKC", text).casefold())
    found = _TOKEN.findall(" ".join(parts[::2]))
    for run in parts[1::2]:
        found += run
        found += map("".join, pairwise(run))
    return found


def ngrams(words: list[str]) -> list[str]:
    """List the pairs of neighbouring words, such as `not good`, and their character n-grams."""
    pieces = (piece for word in words for piece in _character_ngrams(word))
    return [*map(" ".join, pairwise(words)), *pieces]


def terms_by_word(words: list[str], with_ngrams: bool) -> dict[str, list[str]]:
    """Map each distinct word to the words and n-grams that the text would lose without it."""
    terms: dict[str, list[str]] = {}
    for word in words:
        terms.setdefault(word, []).extend(
            [word, *_character_ngrams(word)] if with_ngrams else [word]
        )
    for pair in pairwise(words if with_ngrams else ()):
        for word in set(pair):
            terms[word].append(" ".join(pair))
    return terms


def _character_ngrams(word: str) -> list[str]:
    """List a word's character n-grams, such as `[_fre]` and `[ree_]`. `_` marks its two ends."""
    marked = f"_{word[:_MAX_WORD_LENGTH]}_" if len(word) > 2 else ""
    return [
        f"[{marked[start : start + size]}]"
        for size in _NGRAM_LENGTHS
        for start in range(len(marked) - size + 1)
    ]
