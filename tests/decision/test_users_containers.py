"""Series, frames and Pipelines that put labels or columns in an order of their own."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skautkc import AUTKCClassifier, predict_top_k
from skautkc.decision import explain_ranking, find_label_issues
from tests.tickets import tickets


def test_a_series_of_allowed_flags_is_read_by_label():
    model = LogisticRegression().fit(np.eye(4), list("abcd"))
    allowed = pd.Series({"d": True, "a": False, "c": True, "b": False})
    assert set(predict_top_k(model, np.eye(4), k=2, allowed=allowed)[0].ravel()) == {"c", "d"}
    with pytest.raises(ValueError, match="none is named after 'b'"):
        predict_top_k(model, np.eye(4), k=2, allowed=allowed.rename({"b": "B"}))


def test_rows_that_no_fold_held_out_are_no_label_issues():
    proba = np.array([[np.nan, np.nan], [0.9, 0.1], [0.8, 0.2], [0.3, 0.7]])
    assert find_label_issues(["b", "a", "b", "b"], proba).rows.tolist() == [2]


def test_a_row_of_whole_numbers_is_explained_against_fractions():
    background = pl.DataFrame({"a": [0.5, 1.5, 2.5, 3.5], "b": [1.0, 1.0, 1.0, 1.0]})
    model = LogisticRegression().fit(background, [0, 0, 1, 1])
    row = pl.DataFrame({"a": [3], "b": [1.0]})
    found = [explain_ranking(model, r, k=1, background=background) for r in (row, row.cast(float))]
    assert repr(found[0]) == repr(found[1])


def test_a_column_that_a_pipeline_moved_is_not_taken_for_text():
    X, y = tickets(80)
    X = X[["channel", "text"]]
    reorder = make_column_transformer(("passthrough", ["text", "channel"]))
    model = make_pipeline(reorder, AUTKCClassifier(hidden_layer_sizes=(), random_state=0)).fit(X, y)
    explained = repr(explain_ranking(model, X[:1], k=1, background=X))
    assert "channel" in explained
    assert "channel:" not in explained
