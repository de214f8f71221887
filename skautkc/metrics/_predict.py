"""The best few labels for each row."""

from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from skautkc._ranking.estimators import (
    Inputs,
    Ranker,
    ResponseMethod,
    has_raw_scores,
    predicts_best_score,
)
from skautkc._ranking.short_lists import Allowed, AllowedLabels, best_columns
from skautkc._validation import check_count


def predict_top_k(
    estimator: BaseEstimator,
    X: Inputs,
    k: int,
    *,
    response_method: ResponseMethod = "auto",
    allowed: Allowed | None = None,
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
        that are True, in the order of `classes_`. A list may hold labels that the estimator lacks.
        A row with fewer than `k` allowed labels is an error. Scores stay as they are, so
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
    ranker = Ranker(estimator, response_method)
    k = min(check_count(k, "k"), len(ranker.classes))
    restriction = AllowedLabels(allowed, ranker.classes, at_least=k)
    # Probabilities that underflowed to the same value still differ in raw score.
    raw = Ranker(ranker.estimator) if not ranker.is_raw and has_raw_scores(estimator) else None
    top_columns, top_scores = [], []
    for rows, block, scores in ranker.blocks(X, restriction.check_length):
        first = None if predicts_best_score(estimator) else ranker.predicted(block, scores)
        break_ties = None if raw is None else partial(raw.scores, block)
        top_columns.append(best_columns(scores, k, restriction.mask(rows), first, break_ties))
        top_scores.append(np.take_along_axis(scores, top_columns[-1], axis=1))
    return ranker.classes[np.concatenate(top_columns)], np.concatenate(top_scores)
