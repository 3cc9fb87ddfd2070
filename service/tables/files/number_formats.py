"""Spells a number as a spreadsheet shows it, where that text means more than the number.

A cell that shows 12% holds 0.12, one that shows 18:00 holds 0.75, and the postcode 00537 holds 537.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

BUILT_IN = {
    9: "0%",
    10: "0.00%",
    18: "h:mm AM/PM",
    19: "h:mm:ss AM/PM",
    20: "h:mm",
    21: "h:mm:ss",
    45: "mm:ss",
    46: "[h]:mm:ss",
    47: "mm:ss.0",
}
"""The formats that matter here among those that a workbook names only by number."""

_LITERAL = r'"[^"]*"|\\.'
# Colours, conditions, locales, and the marks that only make room.
_DECORATION = re.compile(rf"({_LITERAL})|\[(?![hms]+\])[^\]]*\]|[_*].", re.IGNORECASE)
_DAYS_OF_A_DATE = 366


@lru_cache(maxsize=1024)
def formatter(code: str) -> Callable[[float], str | None] | None:
    """Return a function that spells numbers in this format, or None if the format adds nothing."""
    code = _DECORATION.sub(lambda found: found[1] or "", code[:255])
    sections = re.findall(rf"(?:{_LITERAL}|[^;])+", code) or [""]
    marks = re.sub(_LITERAL, "", sections[0]).lower()
    if "%" in sections[0]:
        return partial(_percentage, 100 if "%" in marks else 1)
    if re.search(r"[hs]|\[m", marks) and not re.search("[dyeg]", marks):
        return partial(_clock, marks)
    if marks.count("0") > 1 and re.fullmatch(r"[-0 ()/+]+", marks):
        return partial(_code, sections[:2])
    return None


def _percentage(factor: int, value: float) -> str:
    # A fourth decimal keeps 1.234 from being taken for thousands.
    return re.sub(r"\.\d{3}$", r"\g<0>0", f"{value * factor:.15g}") + "%"


def _clock(marks: str, days: float) -> str | None:
    elapsed = "[" in marks or "h" not in marks
    if not abs(days) < (10**6 if "[" in marks else _DAYS_OF_A_DATE):
        return None  # It is a whole date, of which the format hides the day.
    decimals = min(len(marks.partition(".")[2].split(" ")[0]), 3)
    seconds, fraction = divmod(round(abs(days) * 86_400 * 10**decimals), 10**decimals)
    minutes, seconds = divmod(seconds, 60)
    if "h" in marks:
        text = f"{minutes // 60 if elapsed else minutes // 60 % 24:02}:{minutes % 60:02}"
        text += f":{seconds:02}" * ("s" in marks)
    else:
        # A decimal keeps 03:45 from being taken for hours and minutes.
        text = f"{minutes:02}:{seconds:02}" + ".0" * (not decimals)
    return "-" * (days < 0) + text + f".{fraction:0{decimals}}" * bool(decimals)


def _code(sections: list[str], value: float) -> str | None:
    """Fill the format's zeros with the digits. A second section may be for longer codes."""
    if value < 0 or not value.is_integer():
        return None
    digits = str(int(value))
    for section in sections:
        tokens = re.findall(rf"{_LITERAL}|.", section)
        if len(digits) <= tokens.count("0"):
            filled = iter(digits.zfill(tokens.count("0")))
            return "".join(next(filled) if t == "0" else t.strip('"\\') for t in tokens).strip()
    return None
