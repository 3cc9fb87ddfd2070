import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.request import SplitRule
from service.tasks.splits import TEST, split_table


def table(**columns):
    return Table(pl.DataFrame(columns), [])


def pairs(folds):
    return [(fold.train, fold.validation) for fold in folds]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(0, 2**32 - 1))
def test_rows_linked_by_any_chain_of_keys_share_a_side_and_a_fold(count, seed):
    a, b = np.random.default_rng(seed).integers(2 * count, size=(2, count))
    rows = table(a=a, b=b)
    split = split_table(rows, SplitRule(), seed, together=[["a"], ["b"]])
    parts = [(split.train, split.validation), (split.train, split.test), *pairs(split.folds(3))]
    for one, other in parts:
        assert not set(a[one]) & set(a[other])
        assert not set(b[one]) & set(b[other])
    assert not any((split.sides[np.concatenate(fold)] == TEST).any() for fold in parts[2:])


def test_each_class_is_split_in_proportion_and_a_lone_row_trains():
    strata = np.repeat([0, 1, 2], [990, 10, 1])
    split = split_table(table(x=strata), SplitRule(), 0, strata=strata)
    counts = [np.bincount(split.sides[strata == kind], minlength=3).tolist() for kind in range(3)]
    assert counts == [[594, 198, 198], [6, 2, 2], [1, 0, 0]]


def test_empty_identifiers_do_not_bind_their_rows_together():
    split = split_table(table(id=[None] * 99 + ["a"]), SplitRule(), 0, together=[["id"]])
    assert len(split.test) == 20


def test_folds_in_time_order_never_train_on_their_future():
    day = np.random.default_rng(0).integers(50, size=400)
    split = split_table(table(day=day), SplitRule(time="day", folds=4), 0)
    assert len(split.folds(4)) == 4
    for train, validation in [*pairs(split.folds(4)), (split.validation, split.test)]:
        assert day[train].max() < day[validation].min()


def test_a_split_column_with_another_word_is_refused():
    with pytest.raises(InvalidError, match="'dev'"):
        split_table(table(part=["train", "dev"]), SplitRule(column="part"), 0)
