import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from skautkc import Codebook

LABELS = ["1", "11", "111", "112", "12", "2", "111"]
PARENTS = [None, "1", "11", "11", "1", None, "11"]
TITLES = ["Food", "", "Baker | Bakes bread", None, "Cook", "Fisher", "Boulanger"]
BOOK = Codebook(LABELS, descriptions=TITLES, parents=PARENTS)


def ancestors(book, classes, **options):
    matrix = book._ancestry(np.array(classes), **options).toarray()
    return [book.labels[row > 0].tolist() for row in matrix]


@pytest.mark.parametrize(
    "column",
    [tuple, iter, pd.Series, lambda v: pd.Series(v, dtype="string"), pl.Series, pa.array],
)
def test_any_column_gives_the_same_codebook(column):
    book = Codebook(column(LABELS), descriptions=column(TITLES), parents=column(PARENTS))
    assert book == BOOK == Codebook(LABELS, descriptions=TITLES, parents="prefix")
    assert hash(book) == hash(BOOK)


@pytest.mark.parametrize("column", [list, pd.Series, lambda v: pd.Series(v, dtype="Int64")])
def test_integer_codes_with_gaps_for_roots(column):
    book = Codebook(column([2, 1, 10, 100]), parents=column([None, None, 1, 10]))
    assert book == Codebook([1, 2, 10, 100], parents="prefix")
    assert book._classes_for(np.array([10, 2])).tolist() == [2, 10, 100]


def test_every_part_counts_in_a_comparison():
    assert Codebook(LABELS, descriptions=TITLES) != BOOK
    assert Codebook(LABELS, parents=PARENTS) != BOOK
    assert Codebook(["1", "2"]) != Codebook([1, 2])
    assert Codebook(LABELS[::-1], descriptions=TITLES[::-1], parents="prefix") != BOOK


def test_it_cannot_be_changed_and_survives_copying():
    with pytest.raises(AttributeError):
        BOOK.labels = ["3"]
    for twin in (pickle.loads(pickle.dumps(BOOK)), clone(BOOK, safe=False), copy.copy(BOOK)):
        assert twin == BOOK
        with pytest.raises(ValueError, match="read-only"):
            twin.labels[0] = "3"
    assert Codebook.from_state(Codebook([1]).to_state()) == Codebook([1])


def test_what_the_estimators_read():
    assert BOOK._classes_for(np.array(["11", "2"])).tolist() == ["11", "111", "112", "12", "2"]
    assert ancestors(BOOK, ["2", "111"]) == [[], ["1", "11"]]
    assert ancestors(BOOK, ["2", "11"], own=True) == [["2"], ["1", "11"]]
    texts, columns = BOOK._description_rows(np.array(["2", "112", "111"]))
    assert texts == ["Baker", "Bakes bread", "Boulanger", "Fisher"]
    assert columns.tolist() == [2, 2, 2, 0]
    assert BOOK.titles(["111", "112"]).tolist() == ["Baker", ""]
    with pytest.raises(ValueError, match="y has labels that the codebook lacks: '3', '4'"):
        BOOK._classes_for(np.array(["3", "2", "4", "3"]))
    with pytest.raises(ValueError, match=r"another type.*cross_val_predict"):
        BOOK._classes_for(np.array([0, 2]))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sets(st.text("01.", min_size=1, max_size=4), min_size=1))
def test_a_prefix_parent_is_the_longest_listed_start(codes):
    codes = list(codes)
    starts = [[c for c in codes if c != code and code.startswith(c)] for code in codes]
    parents = [max(some, key=len, default=None) for some in starts]
    assert Codebook(codes, parents="prefix") == Codebook(codes, parents=parents)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a", "b", "c"], {"parents": ["b", "c", "b"]}, "cycle: 'b'"),
        (["a"], {"parents": ["a"]}, "cycle: 'a'"),
        (["a", "b"], {"parents": [None, "x"]}, "'b' has the parent 'x'"),
        (["a", "b", "c", "c"], {"parents": ["", "", "a", "b"]}, "'c' has two parents"),
        (range(60), {"parents": [None, *range(59)]}, "deeper than 50"),
        (["a", "b"], {"parents": "suffix"}, '"prefix"'),
        (["a", "b"], {"descriptions": ["A"]}, "1 values, but labels has 2"),
        (["a", "b"], {"descriptions": {"a": "A", "b": "B"}}, "one value for each"),
        (["a", None], {}, "gap, first at position 1"),
        (["a", 1], {}, "all strings or all integers"),
        ([1.1, 1.2], {}, "as text"),
        ([], {}, "empty"),
        ("ab", {}, "one value for each"),
    ],
)
def test_bad_input_is_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        Codebook(labels, **options)
