"""Tells from a target column whether it holds classes or numbers."""

from itertools import pairwise

from service.tables.names import name_matches, named_as_quantity
from service.tables.schema import Column
from service.tables.statistics import is_code
from service.tasks.targets import has_few_classes

# Whole numbers with up to this many values, such as digits or stars, may well be classes.
_MAX_UNNAMED_CLASSES = 10
# A column is taken for a count only if less than this share of its rows hold its largest value.
_THIN_TAIL = 0.02
_CLASS_NAME = (
    r"\b(class|label|category|type|kind|status|group|cluster|segment|digit|species|account|acct)"
    r"( (no|nr|num|number))?$"
)
_COUNT_NAME = (
    r"^(n|num|nb|no|number) |\b(count|cnt|qty|quantity|total|units)\b"
    r"|\b(visit|order|item|claim|call|click|ticket|purchase|defect|error|rental|booking|goal|"
    r"night|guest|room|ring)s\b|\bchildren\b"
)


def holds_classes(target: Column, rows: int) -> bool:
    """Whether a target is to be classified. A count is a number, and a code is a class."""
    if target.type != "integer":
        return target.type != "number"
    if target.distinct <= 2:
        return True
    # A name such as y says nothing about a target.
    target = target if len(target.name) > 2 else target.model_copy(update={"name": ""})
    if is_code(target, rows) or name_matches(_CLASS_NAME, target.name):
        return has_few_classes(target, rows)
    if named_as_quantity(target.name) or name_matches(_COUNT_NAME, target.name):
        return False
    few = target.distinct <= min(_MAX_UNNAMED_CLASSES, rows // 10)
    return few and not _has_decaying_tail(target)


def _has_decaying_tail(target: Column) -> bool:
    """Say whether the frequencies fall steadily above the mode, as those of a count do."""
    by_value = sorted(target.commonest, key=lambda frequency: float(frequency.value))
    counts = [frequency.count for frequency in by_value]
    tail = counts[counts.index(max(counts)) :]
    falls = all(later <= earlier + 2 for earlier, later in pairwise(tail))
    return len(tail) >= 4 and falls and tail[-1] < _THIN_TAIL * sum(counts)
