"""Gets a score for every class from any classifier, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from narwhals.dependencies import is_pyarrow_table
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skautkc._ranking.labels import margins_to_columns
from skautkc._state import VersionedState
from skautkc._validation import as_array, check_choice, find_columns

ResponseMethod = Literal["auto", "decision_function", "predict_proba"]
# An array, a sparse matrix, a frame, a list of texts or paths: only the estimator knows.
Inputs: TypeAlias = Any

_BLOCK_CELLS = 2**22


def snapshot(estimator: BaseEstimator) -> BaseEstimator:
    """One state of an estimator of ours, whatever another thread goes on to do to it."""
    return estimator._snapshot() if isinstance(estimator, VersionedState) else estimator


def fitted_classes(estimator: BaseEstimator) -> np.ndarray:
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


def choose_method(estimator: BaseEstimator, response_method: ResponseMethod) -> ResponseMethod:
    """The name of the method to rank by. Raw scores come first: probabilities underflow."""
    check_choice(response_method, "response_method", get_args(ResponseMethod))
    wanted: list[ResponseMethod] = (
        ["decision_function", "predict_proba"] if response_method == "auto" else [response_method]
    )
    method = next((name for name in wanted if hasattr(estimator, name)), None)
    if method is None:
        raise ValueError(
            f"{type(estimator).__name__} has no {' or '.join(wanted)}. CalibratedClassifierCV "
            "adds probabilities to a classifier that has a decision_function."
        )
    if method == "decision_function" and (problem := _raw_score_problem(estimator)):
        raise ValueError(problem)
    return method


def has_raw_scores(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "decision_function") and not _raw_score_problem(estimator)


def usable_method(estimator: BaseEstimator) -> ResponseMethod:
    """Like "auto", for callers with no `response_method`: probabilities replace bad raw scores."""
    needs_probabilities = hasattr(estimator, "predict_proba") and not has_raw_scores(estimator)
    return choose_method(estimator, "predict_proba" if needs_probabilities else "auto")


def _raw_score_problem(estimator: BaseEstimator) -> str | None:
    """Why `decision_function` would not give a column for each class, which its shape can hide."""
    final = final_estimator(estimator)
    if hasattr(final, "estimators_features_"):  # bagging
        if any(len(member.classes_) < len(final.classes_) for member in final.estimators_):
            return (
                f"Some members of this {type(final).__name__} drew no row of a rare class, and its "
                "decision_function cannot combine their scores. Pass "
                'response_method="predict_proba".'
            )
        return _raw_score_problem(final.estimators_[0])
    for name in ("final_estimator_", "estimator_"):  # stacking, and wrappers such as RFE
        inner = getattr(final, name, None)
        if hasattr(inner, "classes_") and not getattr(final, "_rescales_scores", False):
            return _raw_score_problem(inner)
    if getattr(final, "decision_function_shape", None) == "ovo" and len(final.classes_) > 2:
        return (
            "With decision_function_shape='ovo', decision_function has a column for each pair of "
            "classes, not for each class. Set decision_function_shape='ovr'."
        )
    return None


def final_estimator(estimator: BaseEstimator) -> BaseEstimator:
    """The classifier inside any Pipelines, fitted searches and FrozenEstimators."""
    if isinstance(estimator, FrozenEstimator):
        return final_estimator(estimator.estimator)
    if hasattr(estimator, "steps"):
        return final_estimator(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return final_estimator(estimator.best_estimator_)
    return estimator


def last_step(estimator: BaseEstimator, X: Inputs) -> tuple[BaseEstimator, Inputs]:
    """`final_estimator`, and X as it reaches that one."""
    if isinstance(estimator, FrozenEstimator):
        return last_step(estimator.estimator, X)
    if hasattr(estimator, "steps"):
        for _, step in estimator.steps[:-1]:
            X = step.transform(X) if hasattr(step, "transform") else X
        return last_step(estimator.steps[-1][1], X)
    if hasattr(estimator, "best_estimator_"):
        return last_step(estimator.best_estimator_, X)
    return estimator, X


def predicted_columns(estimator: BaseEstimator, X: Inputs, scores: np.ndarray) -> np.ndarray:
    """The column of `predict`'s label, or -1 for one outside `classes_`, such as an outlier's."""
    if predicts_best_score(estimator):
        return scores.argmax(axis=1)
    predicted = as_array(estimator.predict(X)).ravel()
    if len(predicted) != len(scores):
        raise several_outputs_error()
    return find_columns(predicted, as_array(estimator.classes_))


def predicts_best_score(estimator: BaseEstimator) -> bool:
    """Whether `predict` is known to agree with the scores, which saves a second pass over X."""
    # Not inherited: a subclass may have its own predict.
    final = final_estimator(estimator)
    traits = vars(type(final))
    if traits.get("_rescales_scores", False):
        return predicts_best_score(final.estimator_)
    return traits.get("_predicts_best_score", False)


def refuse_nan(scores: np.ndarray, first_row: int = 0) -> None:
    has_nan = np.isnan(scores).any(axis=1)
    if has_nan.any():
        raise nan_scores_error(first_row + int(has_nan.argmax()))


def nan_scores_error(row: int) -> ValueError:
    return ValueError(
        f"The scores contain NaN, first in row {row}, so the classes cannot be ranked. The model "
        "has diverged, or its input had missing values."
    )


def class_scores(estimator: BaseEstimator, X: Inputs, method: str) -> np.ndarray:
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


def row_blocks(X: Inputs, n_classes: int) -> Iterator[Inputs]:
    """Slices of X whose scores take little memory. What cannot be sliced comes whole.

    An X without rows, which most estimators refuse, has no blocks.
    """
    if isinstance(X, Iterator):  # A block may be read more than once.
        X = list(X)
    n_rows, step = count_rows(X), max(1, _BLOCK_CELLS // n_classes)
    if n_rows is None or 0 < n_rows <= step:
        yield X
        return
    rows = by_position(X)
    for start in range(0, n_rows, step):
        yield rows[start : start + step]


def take_rows(X: Inputs, rows: np.ndarray) -> Inputs:
    """The rows at these positions, whatever the index of a frame says."""
    if not hasattr(X, "shape"):
        return [X[row] for row in rows]
    return X.take(rows) if is_pyarrow_table(X) else by_position(X)[rows]


def by_position(X: Inputs) -> Inputs:
    """X, ready to be indexed by the positions of rows."""
    return X.tocsr() if sparse.issparse(X) else getattr(X, "iloc", X)


def count_rows(X: Inputs) -> int | None:
    if isinstance(X, list | tuple):
        return len(X)
    return X.shape[0] if hasattr(X, "shape") else None
