import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skautkc.metrics import predict_top_k


@pytest.mark.parametrize("k", [1, 2, 5, 6, 50])
def test_labels_fall_by_score_with_ties_in_the_order_of_the_classes(echo, k):
    X = np.random.default_rng(0).integers(-3, 4, size=(200, 6))
    labels, scores = predict_top_k(echo(6), X, k)
    assert_array_equal(labels, np.argsort(-X, kind="stable")[:, :k])
    assert_array_equal(scores, -np.sort(-X)[:, :k])


def test_probabilities_belong_to_their_labels(blobs):
    X, y = blobs[0], np.array(list("fcoade"))[blobs[1]]
    model = LogisticRegression().fit(X, y)
    labels, scores = predict_top_k(model, X, 3, response_method="predict_proba")
    columns = np.searchsorted(model.classes_, labels)
    assert_allclose(scores, np.take_along_axis(model.predict_proba(X), columns, axis=1))


def test_probabilities_that_underflow_keep_the_order_of_the_raw_scores(echo):
    labels, scores = predict_top_k(echo(4), [[-10, 0, 200, 50]], 3, response_method="predict_proba")
    assert labels.tolist() == [[2, 3, 1]]
    assert scores.tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("k", [1, 2])
def test_first_label_is_the_prediction_even_against_the_scores(blobs, k):
    X, y = blobs[0], blobs[1] % 2
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, y)
    predicted, probabilities = model.predict(X), model.predict_proba(X)
    assert (predicted != probabilities.argmax(axis=1)).any()
    labels, scores = predict_top_k(model, X, k, response_method="predict_proba")
    assert_array_equal(labels, np.column_stack([predicted, 1 - predicted])[:, :k])
    assert_allclose(scores, np.take_along_axis(probabilities, labels, axis=1))


@pytest.mark.filterwarnings("ignore:Outlier label")
def test_prediction_outside_the_classes_is_passed_over():
    model = RadiusNeighborsClassifier(outlier_label=-1).fit([[0], [5]], [3, 4])
    assert predict_top_k(model, [[5], [100]], 2)[0].tolist() == [[4, 3], [3, 4]]


def test_predict_is_skipped_only_for_the_class_that_vouches_for_it(echo):
    class Vouching(echo):
        _predicts_best_score = True

    class Subclass(Vouching):
        pass

    for model, n_calls in [(Vouching(3), 1), (Subclass(3), 2)]:
        predict_top_k(model, [[1, 3, 2]], 2)
        assert len(model.calls) == n_calls


@pytest.mark.parametrize("k", [0, -1, 1.5, None])
def test_bad_k(echo, k):
    with pytest.raises(ValueError, match="k must be an integer"):
        predict_top_k(echo(3), [[1, 3, 2]], k)


def test_texts_from_a_generator_are_read_once():
    texts = ["red fox", "old owl", "big cat"]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, ["f", "o", "c"])
    assert predict_top_k(model, iter(texts), 1)[0].tolist() == [["f"], ["o"], ["c"]]


def test_a_multilabel_classifier_is_refused():
    model = OneVsRestClassifier(LogisticRegression()).fit(np.eye(3), np.eye(3, dtype=int))
    with pytest.raises(ValueError, match="one label per row"):
        predict_top_k(model, np.eye(3), 2)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "convert", [np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.csr_matrix]
)
@pytest.mark.parametrize("k", [1, 3])
def test_each_row_gets_its_best_allowed_labels_even_at_minus_infinity(echo, convert, k):
    rng = np.random.default_rng(0)
    X = rng.choice([-np.inf, -np.inf, 0, 1, 2], size=(95, 6))
    allowed = rng.permuted(np.arange(6) < rng.integers(k, 7, size=(95, 1)), axis=1)
    labels, scores = predict_top_k(echo(6), X, k, allowed=convert(allowed))
    ranked = np.argsort(-X, kind="stable")
    assert_array_equal(labels, [r[a[r]][:k] for r, a in zip(ranked, allowed, strict=True)])
    assert_array_equal(scores, np.take_along_axis(X, labels, axis=1))


@pytest.mark.parametrize(
    "allowed",
    [
        [3, 0, 3],
        {0, 3, 77},
        pd.Series([0, 3], index=[5, 6]),
        [True, False, False, True],
        pd.DataFrame([[True, True, False, False]] * 2, columns=[3, 0, 1, 2]),
    ],
)
def test_one_list_serves_all_rows(echo, allowed):
    labels, _ = predict_top_k(echo(4), [[1, 9, 8, 2], [2, 9, 8, 1]], 2, allowed=allowed)
    assert labels.tolist() == [[3, 0], [0, 3]]


@pytest.mark.parametrize(
    ("allowed", "message"),
    [
        (["0", "1"], "no label that the estimator knows: it lists '0', '1'"),
        ([1, 1], "only 1 labels for every row"),
        ([], "it lists none"),
        ([[True] * 3, [True, False, False]], "only 1 labels for row 1"),
        ([[True] * 3], "allowed has 1 rows, but X has 2"),
        ([[True] * 2] * 2, "each of the 3 labels"),
        ([[0, 1, 2]] * 2, "boolean array"),
        ([[0, 1], [0, 1, 2]], "differ in length"),
        ("abc", "a list of labels"),
    ],
)
def test_bad_allowed(echo, allowed, message):
    with pytest.raises(ValueError, match=message):
        predict_top_k(echo(3), np.eye(2, 3), 2, allowed=allowed)


@pytest.mark.parametrize("X", [[], np.empty((0, 3)), pd.DataFrame(columns=list("abc"))])
def test_no_rows_give_an_empty_result(X):
    labels, scores = predict_top_k(LogisticRegression().fit(np.eye(3), list("xyz")), X, 2)
    assert labels.shape == scores.shape == (0, 2)
