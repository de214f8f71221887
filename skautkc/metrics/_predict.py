"""The best few labels for each row."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skautkc._validation import check_count
from skautkc.metrics._allowed import AllowedLabels
from skautkc.metrics._response import (
    Inputs,
    ResponseMethod,
    choose_method,
    class_scores,
    count_rows,
    fitted_classes,
    has_raw_scores,
    predicted_columns,
    predicts_best_score,
    refuse_nan,
    row_blocks,
)


def predict_top_k(
    estimator: BaseEstimator,
    X: Inputs,
    k: int,
    *,
    response_method: ResponseMethod = "auto",
    allowed: ArrayLike | Iterable[object] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each row's `k` best labels, with their scores.

    The first label is the one from `predict`, if it is allowed, even for a classifier such as
    `SVC` whose scores can disagree with it. The rest follow by falling score; tied ones are in the
    order of `classes_`.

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
    allowed : collection of labels, or boolean array of shape (n_samples, n_classes), default=None
        The only labels that may be returned: the same ones for all rows, or for each row those
        that are True, in the order of `classes_`. A label that the estimator does not know is an
        error, and so is a row with fewer than `k` allowed labels. Scores stay as they are, so
        probabilities are not rescaled to the allowed labels.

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
    >>> predict_top_k(model, [[1], [9]], k=1, allowed=["low", "mid"])[0].tolist()
    [['low'], ['mid']]
    """
    classes = fitted_classes(estimator)
    k = min(check_count(k, "k"), len(classes))
    method = choose_method(estimator, response_method)
    restriction = None if allowed is None else AllowedLabels(allowed, classes, k)
    if restriction is not None and (n_rows := count_rows(X)) is not None:
        restriction.check_rows(n_rows)
    top_columns, top_scores, start = [], [], 0
    for block in row_blocks(X, len(classes)):
        scores = class_scores(estimator, block, method)
        refuse_nan(scores, start)
        mask = None if restriction is None else restriction.mask(start, len(scores))
        columns = _rank_block(estimator, block, scores, method, k, mask)
        top_columns.append(columns)
        top_scores.append(np.take_along_axis(scores, columns, axis=1))
        start += len(scores)
    if restriction is not None:
        restriction.check_rows(start)
    return classes[np.concatenate(top_columns)], np.concatenate(top_scores)


def _rank_block(
    estimator: BaseEstimator,
    X: Inputs,
    scores: np.ndarray,
    method: str,
    k: int,
    mask: np.ndarray | None,
) -> np.ndarray:
    """The k best columns of each row, among those that the mask allows."""
    columns, tied = _best_columns(scores if mask is None else np.where(mask, scores, -np.inf), k)
    if tied.any():
        keys = [scores[tied]]  # The last key decides first.
        if method == "predict_proba" and has_raw_scores(estimator):
            # Probabilities that underflowed to the same value still differ in raw score.
            keys.insert(0, class_scores(estimator, X, "decision_function")[tied])
        if mask is not None:
            keys.append(mask[tied])
        columns[tied] = np.lexsort(np.negative(keys, dtype=np.float64))[:, :k]
    if predicts_best_score(estimator):
        return columns
    first = predicted_columns(estimator, X, scores)
    if mask is not None:
        first = np.where(mask[np.arange(len(first)), first], first, -1)
    return _move_to_front(columns, first)


def _best_columns(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best columns in order, and the rows in which ties make that order arbitrary."""
    n_candidates = min(k + 1, scores.shape[1])
    candidates = np.argpartition(scores, -n_candidates, axis=1)[:, -n_candidates:]
    order = np.argsort(np.take_along_axis(scores, candidates, axis=1), axis=1)[:, ::-1]
    columns = np.take_along_axis(candidates, order, axis=1)
    values = np.take_along_axis(scores, columns, axis=1)
    return columns[:, :k], (values[:, 1:] == values[:, :-1]).any(axis=1)


def _move_to_front(columns: np.ndarray, first: np.ndarray) -> np.ndarray:
    """A row whose `first` is -1 stays as it is."""
    first = np.where(first >= 0, first, columns[:, 0])[:, None]
    others = np.argsort(columns == first, axis=1, kind="stable")[:, :-1]
    return np.hstack([first, np.take_along_axis(columns, others, axis=1)])
