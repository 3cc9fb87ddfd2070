"""Reads numbers as people write them, with decimal commas, grouped digits, a currency or a unit."""

import re
from functools import lru_cache

GROUP_MARKS = " \u00a0\u202f\u2009'’"
EXACT_FLOATS = 2**53
"""A float holds every whole number below this one exactly."""

CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?|zł|元|円"
ACCOUNTING_ZERO = re.compile(rf"(?:{CURRENCY})\s*[-–—]|[-–—]\s*(?:{CURRENCY})")
"""The dash beside a currency with which accounting formats show zero."""
LEDGER_SIDE = re.compile(r"(?i) ?(?<![a-z])(CR|DR|OD)\.?$")
"""The mark of a credit, a debit or an overdraft after an amount."""

_EXPONENT = "(?:[eE][+-]?[0-9]+)?"
_TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－−–", "0123456789.,+---")
_WHOLE = re.compile(r"([+-]?[0-9]{1,300})(?:\.0*)?")


class Notation:
    """One way to write numbers. Its patterns mean the same to Python and to Polars.

    The arguments are the fields of `Rule` that have the same names.
    """

    def __init__(self, decimal: str, grouped: bool, unit: str, negative: str = "") -> None:
        self.decimal, self.negative = decimal, negative
        group = f"[{GROUP_MARKS}{',' if decimal == '.' else '.'}]"
        groups = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
        if decimal == ".":
            groups += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # The Indian way is 12,34,567.
        digits = f"(?:[0-9]+|{groups})" if grouped else "[0-9]+"
        self.number = re.compile(
            f"[+-]?(?:{digits}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}"
        )
        self.group = re.compile(group) if grouped else None
        sign, gap = re.escape(unit), "[ \u00a0\u202f]*"
        self.unit = re.compile(f"^([+-]?){sign}{gap}|{gap}{sign}$") if unit else None

    def read(self, text: str) -> int | float | None:
        """Return the number in `text`, as an int if it is whole. Plain notation is accepted too."""
        if len(text) > 400:
            return None
        if not text.isascii():
            text = text.translate(_TO_ASCII)
        if ACCOUNTING_ZERO.fullmatch(text):
            return 0
        text = self._sign_first(text)
        if self.unit:
            # The sign may stand on either side of the unit: ($30) or $(30).
            text = self._sign_first(self.unit.sub(r"\1", text, count=1))
        if self.number.fullmatch(text):
            text = (self.group.sub("", text) if self.group else text).replace(self.decimal, ".")
        elif not PLAIN.number.fullmatch(text):
            return None
        if whole := _WHOLE.fullmatch(text):
            return int(whole[1])
        return float(text) if "," not in text else None

    def _sign_first(self, text: str) -> str:
        """Rewrite (30), 30-, 30 DR and 30 OD as -30."""
        if text[-1:].isdigit():
            return text
        if text.startswith("(") and text.endswith(")"):
            return "-" + text[1:-1].strip()
        if text.endswith((".-", ",-")):
            return text[:-2]  # In a price, 30,- says that there are no cents.
        if text.endswith("-"):
            return "-" + text[:-1].rstrip()
        if text.endswith("+") and self.decimal in text:
            return text[:-1].rstrip()  # Without decimals, 3+ means three or more.
        if (side := LEDGER_SIDE.search(text)) and (self.negative or side[1].upper() == "OD"):
            return "-" * (side[1].upper() in (self.negative, "OD")) + text[: side.start()]
        return text


notation = lru_cache(maxsize=256)(Notation)
PLAIN = notation(".", False, "")
