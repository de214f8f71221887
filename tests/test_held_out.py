"""Which rows stay on one side, and whose rows these are. All the data is made up."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import KFold

from skautkc._held_out import (
    check_groups,
    dealt_folds,
    find_units,
    has_seen,
    hold_out,
    make_folds,
    sketch_rows,
    with_groups,
)
from tests.columns.encoding import fit


def numbers(rng, n):
    return pd.DataFrame(rng.normal(size=(n, 4)))


def categories(rng, n):
    return pd.DataFrame(rng.choice(list("abcdefgh"), size=(n, 7)))


def answers(rng, n):
    words = ["".join(rng.choice(list("abcdefgh"), 5)) for _ in range(300)]
    return pd.DataFrame({"answer": [" ".join(rng.choice(words, 3)) for _ in range(n)]})


def zipf(rng, n_kinds, n):
    chances = 1 / np.arange(1, n_kinds + 1)
    return rng.choice(n_kinds, n, p=chances / chances.sum())


def oversampled(rng, y):
    extra = [
        rng.choice(np.flatnonzero(y == label), np.bincount(y).max() - (y == label).sum())
        for label in np.unique(y)
    ]
    return np.concatenate([np.arange(len(y)), *extra])


COPIES = {
    "some": lambda rng, y: np.r_[: len(y), : len(y) // 3],
    "few": lambda rng, y: np.r_[: len(y), :5],
    "doubled": lambda rng, y: np.arange(len(y)).repeat(2),
    "tenfold": lambda rng, y: np.arange(len(y)).repeat(10),
    "joined": lambda rng, y: np.arange(len(y)).repeat(rng.geometric(0.4, len(y))),
    "widely joined": lambda rng, y: np.arange(len(y)).repeat(rng.geometric(0.15, len(y))),
    "resampled": lambda rng, y: rng.integers(len(y), size=2 * len(y)),
    "oversampled": oversampled,
}


def encoded(X):
    return fit(X)[1]


def is_same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


@pytest.mark.parametrize("form", [lambda X: X, encoded], ids=["raw", "encoded"])
class TestRule:
    @pytest.mark.parametrize("make", [numbers, categories, answers])
    @pytest.mark.parametrize("copies", COPIES)
    def test_copies_stay_together(self, form, make, copies):
        rng = np.random.default_rng(0)
        X, y = make(rng, 300), zipf(rng, 12, 300)
        rows = rng.permutation(COPIES[copies](rng, y))
        assert is_same_partition(find_units(form(X.iloc[rows]), y[rows]), rows)

    @pytest.mark.parametrize("seed", range(3))
    def test_answers_that_recur_by_zipfs_law_are_free(self, form, seed):
        rng = np.random.default_rng(seed)
        X, y, rows = answers(rng, 600), rng.integers(30, size=600), zipf(rng, 600, 1000)
        assert find_units(form(X.iloc[rows]), y[rows]) is None
        doubled = rows.repeat(2)
        units = find_units(form(X.iloc[doubled]), y[doubled])
        assert np.array_equal(units[::2], units[1::2])

    @pytest.mark.parametrize("n_kinds", [12, 60, 400])
    @pytest.mark.parametrize("noise", [0, 0.5])
    def test_rows_of_few_categories_are_free(self, form, n_kinds, noise):
        rng = np.random.default_rng(0)
        kinds = rng.integers(n_kinds, size=900)
        X = pd.DataFrame({"a": [f"a{k // 4}" for k in kinds], "b": [f"b{k % 4}" for k in kinds]})
        y = np.where(rng.random(900) < noise, rng.integers(6, size=900), kinds % 6)
        assert find_units(form(X), y) is None

    def test_few_long_answers_are_free(self, form):
        kinds = np.arange(600) % 12
        X = [f"the answer that stands in place {kind} of a long list" for kind in kinds]
        assert find_units(form(X), kinds % 4) is None

    def test_measurements_never_recur_by_chance(self, form):
        rng = np.random.default_rng(0)
        X, y, rows = numbers(rng, 600), rng.integers(9, size=600), zipf(rng, 600, 1000)
        units = find_units(form(X.iloc[rows]), y[rows])
        is_rare = np.bincount(rows)[rows] < 30
        assert is_same_partition(units[is_rare], rows[is_rare])


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        sparse.csr_matrix,
        pd.DataFrame,
        pl.DataFrame,
        np.ndarray.tolist,
        list,
        lambda X: X.reshape(-1, 2, 3),
        lambda X: [dict(enumerate(row)) for row in X],
        lambda X: np.column_stack([X[:, :2], np.arange(len(X)), X[:, 2:]]),
        lambda X: pd.DataFrame(X).assign(key=[f"T-{n}" for n in range(len(X))], gap=None),
        lambda X: pd.DataFrame(X).assign(id=np.r_[1, 1 : len(X)]),
        lambda X: pd.DataFrame(X).assign(id=np.r_[[np.nan] * 9, 9 : len(X)]),
        lambda X: pd.DataFrame(X).assign(id=[None] * 2 + [f"R{n}" for n in range(2, len(X))]),
        lambda X: pd.DataFrame(X).assign(at=pd.date_range("2024", periods=len(X), freq="s")),
        lambda X: [{"id": n} | dict(enumerate(row)) for n, row in enumerate(X)],
    ],
)
def test_copies_are_found_in_any_container_and_under_other_identifiers(container):
    X, rows = np.random.default_rng(0).normal(size=(40, 6)), np.r_[:40, :15]
    assert is_same_partition(find_units(container(X[rows]), rows % 3), rows)
    assert find_units(container(X), np.arange(40) % 3) is None


def test_copies_join_their_groups():
    X = np.random.default_rng(0).normal(size=(12, 5))
    X[2] = X[0]
    units = with_groups(find_units(X, np.arange(12) % 2), check_groups(list("aabbccddeeff"), 12))
    assert is_same_partition(units, "aaaaccddeeff")


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "one value"), ([1, 2, np.nan], "gaps"), (["a", None, "b"], "gaps"), ([1] * 3, "two")],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        check_groups(groups, 3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(20, 100), st.integers(2, 5))
def test_no_split_parts_a_unit(seed, n_units, n_folds):
    rng = np.random.default_rng(seed)
    units, y, rows = rng.integers(n_units, size=120), rng.integers(8, size=120), np.arange(120)
    folds = dealt_folds(y, n_folds, seed, units)
    assert np.array_equal(np.sort(np.concatenate([test for _, test in folds])), rows)
    kept, held_out = hold_out(rows[5:], y, 0.2, seed, units)
    assert set(y[kept]) == set(y[5:])
    assert np.array_equal(np.union1d(kept, held_out), rows[5:])
    blocks = [(rows[10:], rows[:10])]
    for train, test in [*folds, (kept, held_out), *make_folds(blocks, y, y, seed=0, units=units)]:
        assert len(test)
        assert not set(units[train]) & set(units[test])


def test_a_splitter_must_keep_groups_whole():
    y = np.arange(12) % 2
    with pytest.raises(ValueError, match="trains on groups"):
        make_folds(list(KFold(3).split(y)), y, y, seed=0, groups=np.arange(12) % 4)
    with pytest.raises(ValueError, match="trains on rows"):
        make_folds([([0, 1], [1, 2])], y, y, seed=0)


@pytest.mark.parametrize("copies", ["few", "some", "doubled", "tenfold"])
def test_a_sketch_knows_its_rows_in_any_order_and_container(copies):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 40))
    rows = COPIES[copies](rng, X[:6000])
    sketch = sketch_rows(X[rows[3000:]], sketch_rows(X[rows[:3000]]))
    assert np.array_equal(sketch, sketch_rows(pd.DataFrame(X[rows])))
    assert has_seen(sketch, X[rng.permutation(rows)[:300]])
    assert has_seen(sketch, X[:7000])
    assert not has_seen(sketch, X[5900:])


@pytest.mark.parametrize("n_kinds", [12, 300, 5000])
def test_honest_repeats_do_not_pass_for_training_rows(n_kinds):
    rng = np.random.default_rng(0)
    first, second = ([f"answer {k}" for k in zipf(rng, n_kinds, 2000)] for _ in range(2))
    assert not has_seen(sketch_rows(first), second)
    assert has_seen(sketch_rows(first), first) == (n_kinds > 12)
