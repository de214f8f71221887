"""Gets a score for every class from any classifier, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skautkc._validation import as_array, check_choice
from skautkc.metrics._counting import rank_range
from skautkc.metrics._inputs import margins_to_columns, match_labels
from skautkc.metrics._ranks import Ranks, check_same_length

ResponseMethod = Literal["auto", "decision_function", "predict_proba"]

_BLOCK_CELLS = 2**22


def rank_with_estimator(
    estimator: Any, X: Any, y_true: ArrayLike, response_method: ResponseMethod
) -> Ranks:
    """Rank the true labels by the estimator's scores, never holding all the scores at once."""
    classes = fitted_classes(estimator)
    method = choose_method(estimator, response_method)
    truth = match_labels(y_true, classes, len(classes))
    n_labels = len(truth.codes)
    check_same_length(n_labels, count_rows(X) or n_labels, "X")
    spans, start = [], 0
    for block in row_blocks(X, len(classes)):
        scores = class_scores(estimator, block, method)
        if block is X:
            check_same_length(n_labels, len(scores), "X")
        spans.append(rank_range(scores, truth.columns[start : start + len(scores)], start))
        start += len(scores)
    best, worst = np.concatenate(spans, axis=1)
    return Ranks(truth, best, worst)


def fitted_classes(estimator: Any) -> np.ndarray:
    if not hasattr(estimator, "classes_"):
        if hasattr(estimator, "fit"):
            check_is_fitted(estimator)
        raise ValueError(
            f"Expected a fitted classifier, but {type(estimator).__name__} has no classes_. A "
            "search needs refit; to score an array, use autkc_score."
        )
    classes = estimator.classes_
    if np.ndim(classes[0]) > 0:
        raise several_outputs_error()
    return as_array(classes)


def several_outputs_error() -> ValueError:
    return ValueError("The classifier has several outputs; ranking needs one label per row.")


def choose_method(estimator: Any, response_method: ResponseMethod) -> str:
    """The name of the method to rank by. Raw scores come first: probabilities underflow."""
    check_choice(response_method, "response_method", get_args(ResponseMethod))
    wanted = (
        ["decision_function", "predict_proba"] if response_method == "auto" else [response_method]
    )
    method = next((name for name in wanted if hasattr(estimator, name)), None)
    if method is None:
        raise ValueError(
            f"{type(estimator).__name__} has no {' or '.join(wanted)}. CalibratedClassifierCV "
            "adds probabilities to a classifier that has a decision_function."
        )
    if method == "decision_function" and scores_pairs(estimator):
        raise ValueError(
            "With decision_function_shape='ovo', decision_function has a column for each pair of "
            "classes, not for each class. Set decision_function_shape='ovr'."
        )
    return method


def scores_pairs(estimator: Any) -> bool:
    """Whether `decision_function` is one-versus-one, which three classes' shape would hide."""
    final = final_estimator(estimator)
    if hasattr(final, "estimators_features_"):  # bagging
        return scores_pairs(final.estimators_[0])
    for name in ("final_estimator_", "estimator_"):  # stacking, and wrappers such as RFE
        inner = getattr(final, name, None)
        if hasattr(inner, "classes_"):
            return scores_pairs(inner)
    return getattr(final, "decision_function_shape", None) == "ovo" and len(final.classes_) > 2


def final_estimator(estimator: Any) -> Any:
    """The classifier inside any Pipelines, fitted searches and FrozenEstimators."""
    if isinstance(estimator, FrozenEstimator):
        return final_estimator(estimator.estimator)
    if hasattr(estimator, "steps"):
        return final_estimator(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return final_estimator(estimator.best_estimator_)
    return estimator


def class_scores(estimator: Any, X: Any, method: str) -> np.ndarray:
    """The method's output with one column per class, for two classes too."""
    scores = as_array(getattr(estimator, method)(X))
    n_classes = len(estimator.classes_)
    if scores.ndim == 1 and n_classes == 2:
        if method == "predict_proba":
            return np.column_stack([1 - scores, scores])
        return margins_to_columns(scores)
    if scores.shape[1:] != (n_classes,):
        raise ValueError(
            f"{method} returned shape {scores.shape}, but ranking needs one column for each of "
            f"the {n_classes} labels in classes_."
        )
    return scores


def row_blocks(X: Any, n_classes: int) -> Iterator[Any]:
    """Slices of X whose scores take little memory. What cannot be sliced comes whole."""
    if isinstance(X, Iterator):  # A block may be read more than once.
        X = list(X)
    n_rows, step = count_rows(X), max(1, _BLOCK_CELLS // n_classes)
    if n_rows is None or n_rows <= step:
        yield X
        return
    rows = X.tocsr() if sparse.issparse(X) else getattr(X, "iloc", X)
    for start in range(0, n_rows, step):
        yield rows[start : start + step]


def count_rows(X: Any) -> int | None:
    if isinstance(X, list | tuple):
        return len(X)
    return X.shape[0] if hasattr(X, "shape") else None
