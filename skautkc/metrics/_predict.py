"""The best few labels for each row."""

from typing import Any

import numpy as np

from skautkc._validation import as_array, check_count, find_columns
from skautkc.metrics._counting import nan_scores_error
from skautkc.metrics._response import (
    ResponseMethod,
    choose_method,
    class_scores,
    fitted_classes,
    row_blocks,
    scores_pairs,
    several_outputs_error,
)


def predict_top_k(
    estimator: Any, X: Any, k: int, *, response_method: ResponseMethod = "auto"
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each row's `k` best labels, with their scores.

    The first label is always the one from `predict`, even for a classifier such as `SVC` whose
    scores can disagree with it. The rest follow by falling score; tied ones are in the order of
    `classes_`.

    Parameters
    ----------
    estimator : classifier
        Any fitted scikit-learn classifier, Pipeline or search.
    X : array-like of shape (n_samples, ...)
        What the estimator takes. Large input is worked through in blocks of rows.
    k : int
        How many labels to return for each row, at most the number of classes.
    response_method : {"auto", "decision_function", "predict_proba"}, default="auto"
        Where the scores come from. "auto" is `decision_function` where the estimator has one;
        "predict_proba" makes them probabilities.

    Returns
    -------
    labels : ndarray of shape (n_samples, min(k, n_classes))
    scores : ndarray of shape (n_samples, min(k, n_classes))

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skautkc import predict_top_k
    >>> model = LogisticRegression().fit([[0], [5], [10]], ["low", "mid", "high"])
    >>> labels, scores = predict_top_k(model, [[1], [9]], k=2)
    >>> labels.tolist()
    [['low', 'mid'], ['high', 'mid']]
    """
    classes = fitted_classes(estimator)
    k = min(check_count(k, "k"), len(classes))
    method = choose_method(estimator, response_method)
    top_columns, top_scores, start = [], [], 0
    for block in row_blocks(X, len(classes)):
        scores = class_scores(estimator, block, method)
        has_nan = np.isnan(scores).any(axis=1)
        if has_nan.any():
            raise nan_scores_error(start + int(has_nan.argmax()))
        columns, tied = _best_columns(scores, k)
        if tied.any():
            keys = [scores[tied]]
            if method == "predict_proba" and _has_raw_scores(estimator):
                # Probabilities that underflowed to the same value still differ in raw score.
                keys.insert(0, class_scores(estimator, block, "decision_function")[tied])
            columns[tied] = np.lexsort(np.negative(keys, dtype=np.float64))[:, :k]
        if not _predicts_best_score(estimator):
            predicted = as_array(estimator.predict(block)).ravel()
            if len(predicted) != len(scores):
                raise several_outputs_error()
            columns = _move_to_front(columns, find_columns(predicted, classes))
        top_columns.append(columns)
        top_scores.append(np.take_along_axis(scores, columns, axis=1))
        start += len(scores)
    return classes[np.concatenate(top_columns)], np.concatenate(top_scores)


def _best_columns(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best columns in order, and the rows in which ties make that order arbitrary."""
    n_candidates = min(k + 1, scores.shape[1])
    candidates = np.argpartition(scores, -n_candidates, axis=1)[:, -n_candidates:]
    order = np.argsort(np.take_along_axis(scores, candidates, axis=1), axis=1)[:, ::-1]
    columns = np.take_along_axis(candidates, order, axis=1)
    values = np.take_along_axis(scores, columns, axis=1)
    return columns[:, :k], (values[:, 1:] == values[:, :-1]).any(axis=1)


def _move_to_front(columns: np.ndarray, first: np.ndarray) -> np.ndarray:
    # A prediction outside classes_, such as an outlier label, has no score to return.
    first = np.where(first >= 0, first, columns[:, 0])[:, None]
    others = np.argsort(columns == first, axis=1, kind="stable")[:, :-1]
    return np.hstack([first, np.take_along_axis(columns, others, axis=1)])


def _has_raw_scores(estimator: Any) -> bool:
    return hasattr(estimator, "decision_function") and not scores_pairs(estimator)


def _predicts_best_score(estimator: Any) -> bool:
    """Whether `predict` is known to agree with the scores, which saves a second pass over X."""
    if hasattr(estimator, "steps"):
        return _predicts_best_score(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return _predicts_best_score(estimator.best_estimator_)
    # Not inherited: a subclass may have its own predict.
    return vars(type(estimator)).get("_predicts_best_score", False)
