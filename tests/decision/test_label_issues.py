import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict

from skautkc.decision import find_label_issues


def test_replaced_labels_come_first_with_their_true_ones(blobs):
    X, y = blobs
    given, replaced = y.copy(), np.random.default_rng(0).choice(240, 24, replace=False)
    given[replaced] = (y[replaced] + 1 + np.arange(24) % 5) % 6
    proba = cross_val_predict(LinearDiscriminantAnalysis(), X, given, method="predict_proba")
    rows, suggested, own = find_label_issues(pd.Series(given, np.arange(240)[::-1]), proba)
    assert np.isin(rows[:18], replaced).all()
    assert np.isin(replaced, rows).mean() > 0.9
    assert np.mean(suggested[:18] == y[rows[:18]]) > 0.75
    assert (np.diff(own) >= 0).all()


def test_columns_follow_labels_and_a_tie_is_no_issue():
    proba = [[0.6, 0.3, 0.1], [0.1, 0.45, 0.45], [0.8, 0.2, 0.0], [0.9, 0.1, 0.0]]
    issues = find_label_issues(list("bbac"), proba, labels=list("cba"))
    assert issues.rows.tolist() == [0, 2]  # A label that one row has comes last.
    assert issues.suggested.tolist() == ["c", "c"]
    assert_allclose(issues.given_probability, [0.3, 0])


def test_a_label_without_a_column_comes_first():
    with pytest.warns(UserWarning, match="'dgo'"):
        issues = find_label_issues(["dog", "dog", "dgo"], [[0.9, 0.1]] * 3, labels=["cat", "dog"])
    assert issues.rows.tolist() == [2, 0, 1]


def test_clean_labels_give_an_empty_list():
    assert [len(array) for array in find_label_issues([0, 1], np.eye(2))] == [0, 0, 0]


@pytest.mark.parametrize(
    ("proba", "message"),
    [
        ([[2, -1], [0, 3]], "predict_proba"),
        ([[np.nan, 1], [0, 1]], "NaN"),
        ([[0.5, 0.5]] * 3, "3"),
    ],
)
def test_bad_probabilities(proba, message):
    with pytest.raises(ValueError, match=message):
        find_label_issues([0, 1], proba)
