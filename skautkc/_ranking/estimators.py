"""Gets a score for every class from any classifier, a block of rows at a time."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
from narwhals.dependencies import is_pyarrow_table
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skautkc._blocks import row_slices
from skautkc._ranking.labels import margins_to_columns, refuse_nan
from skautkc._state import VersionedState
from skautkc._validation import as_array, check_choice, find_columns

ResponseMethod = Literal["auto", "decision_function", "predict_proba"]
# An array, a sparse matrix, a frame, a list of texts or paths: only the estimator knows.
Inputs: TypeAlias = Any

_BLOCK_CELLS = 2**22
_SEVERAL_OUTPUTS = "The classifier has several outputs; ranking needs one label per row."


class Ranker:
    """A fitted classifier, and the method whose scores rank its classes.

    Of our own estimators it holds one state, whatever another thread goes on to do to them.
    """

    def __init__(self, estimator: BaseEstimator, response_method: ResponseMethod = "auto") -> None:
        is_ours = isinstance(estimator, VersionedState)
        self.estimator = estimator._snapshot() if is_ours else estimator
        self.classes = fitted_classes(self.estimator)
        check_choice(response_method, "response_method", get_args(ResponseMethod))
        # Raw scores come first: probabilities underflow.
        wanted = get_args(ResponseMethod)[1:] if response_method == "auto" else [response_method]
        if not (methods := [name for name in wanted if hasattr(estimator, name)]):
            raise ValueError(
                f"{type(estimator).__name__} has no {' or '.join(wanted)}. CalibratedClassifierCV "
                "adds probabilities to a classifier that has a decision_function."
            )
        self.method: ResponseMethod = methods[0]
        self.is_raw = self.method == "decision_function"
        if self.is_raw and (problem := _raw_score_problem(estimator)):
            raise ValueError(problem)

    @classmethod
    def usable(cls, estimator: BaseEstimator) -> Self:
        """For callers with no `response_method`: probabilities replace bad raw scores."""
        needs_probabilities = hasattr(estimator, "predict_proba") and not has_raw_scores(estimator)
        return cls(estimator, "predict_proba" if needs_probabilities else "auto")

    def scores(self, X: Inputs) -> np.ndarray:
        """The method's output with one column per class, for two classes too."""
        scores = as_array(getattr(self.estimator, self.method)(X))
        if scores.ndim == 1 and len(self.classes) == 2:
            return margins_to_columns(scores) if self.is_raw else np.c_[1 - scores, scores]
        if scores.shape[1:] != self.classes.shape:
            raise ValueError(
                f"{self.method} returned shape {scores.shape}, but ranking needs one column for "
                f"each of the {len(self.classes)} labels in classes_."
            )
        return scores

    def blocks(
        self, X: Inputs, check_length: Callable[[int], None] = lambda n_rows: None
    ) -> Iterator[tuple[slice, Inputs, np.ndarray]]:
        """The positions, inputs and scores of so few rows at a time that they take little memory.

        `check_length` is given the number of all rows, before the first block.
        """
        X = rereadable(X)
        n_rows, n_classes = count_rows(X), len(self.classes)
        if n_rows is None or n_rows * n_classes <= _BLOCK_CELLS:  # What cannot be cut comes whole.
            # Most estimators refuse an X without rows.
            scores = np.empty((0, n_classes)) if n_rows == 0 else refuse_nan(self.scores(X))
            check_length(len(scores))
            yield slice(0, len(scores)), X, scores
            return
        check_length(n_rows)
        source = _by_position(X)
        for rows in row_slices(n_rows, n_classes, _BLOCK_CELLS):
            block = source[rows]
            yield rows, block, refuse_nan(self.scores(block), range(rows.start, rows.stop))

    def predicted(self, X: Inputs, scores: np.ndarray) -> np.ndarray:
        """The column of `predict`'s label, or -1 for one that has none, such as an outlier's."""
        if predicts_best_score(self.estimator) or not len(scores):
            return scores.argmax(axis=1)
        predicted = as_array(self.estimator.predict(X)).ravel()
        if len(predicted) != len(scores):
            raise ValueError(_SEVERAL_OUTPUTS)
        return find_columns(predicted, self.classes)


def fitted_classes(estimator: BaseEstimator) -> np.ndarray:
    if not hasattr(estimator, "classes_"):
        if hasattr(estimator, "fit"):
            check_is_fitted(estimator)
        raise ValueError(
            f"Expected a fitted classifier, but {type(estimator).__name__} has no classes_. A "
            "search needs refit; to score an array, use autkc_score."
        )
    if np.ndim(estimator.classes_[0]) > 0:
        raise ValueError(_SEVERAL_OUTPUTS)
    return as_array(estimator.classes_)


def has_raw_scores(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "decision_function") and not _raw_score_problem(estimator)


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
    scores_pairs = getattr(final, "decision_function_shape", None) == "ovo"
    if scores_pairs and len(getattr(final, "classes_", ())) > 2:
        return (
            "With decision_function_shape='ovo', decision_function has a column for each pair of "
            "classes, not for each class. Set decision_function_shape='ovr'."
        )
    return None


def predicts_best_score(estimator: BaseEstimator) -> bool:
    """Whether `predict` is known to agree with the scores, which saves a second pass over X."""
    # Not inherited: a subclass may have its own predict.
    final = final_estimator(estimator)
    traits = vars(type(final))
    if traits.get("_rescales_scores", False):
        return predicts_best_score(final.estimator_)
    return traits.get("_predicts_best_score", False)


def steps_of(estimator: BaseEstimator) -> list[BaseEstimator]:
    """What X passes through in turn, inside any Pipelines, fitted searches and FrozenEstimators."""
    if isinstance(estimator, FrozenEstimator):
        return steps_of(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in steps_of(step)]
    if hasattr(estimator, "best_estimator_"):
        return steps_of(estimator.best_estimator_)
    return [estimator]


def final_estimator(estimator: BaseEstimator) -> BaseEstimator:
    return steps_of(estimator)[-1]


def input_of_step(estimator: BaseEstimator, X: Inputs, position: int = -1) -> Inputs:
    """X as it reaches one of `steps_of(estimator)`."""
    for step in steps_of(estimator)[:position]:
        X = step.transform(X) if hasattr(step, "transform") else X
    return X


def rereadable(X: Inputs) -> Inputs:
    return list(X) if isinstance(X, Iterator) else X


def count_rows(X: Inputs) -> int | None:
    if isinstance(X, list | tuple):
        return len(X)
    return X.shape[0] if hasattr(X, "shape") else None


def take_rows(X: Inputs, rows: np.ndarray) -> Inputs:
    """The rows at these positions, whatever the index of a frame says."""
    if not hasattr(X, "shape"):
        return [X[row] for row in rows]
    return X.take(rows) if is_pyarrow_table(X) else _by_position(X)[rows]


def count_fields(X: Inputs) -> Counter[Hashable]:
    """If X is a list of dicts, how many of them have each field."""
    are_records = isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)
    return Counter(field for record in X for field in record) if are_records else Counter()


def as_table(X: Inputs, fields: Sequence[Hashable] = ()) -> np.ndarray:
    """An array in which a list's numbers have not become strings. Dicts give their `fields`."""
    if not isinstance(X, list | tuple) or not X:
        return as_array(X)
    if isinstance(X[0], Mapping):
        cells = np.fromiter((record.get(field) for record in X for field in fields), object)
        return cells.reshape(len(X), len(fields))
    is_row = isinstance(X[0], list | tuple) or getattr(X[0], "ndim", 0) == 1
    cells = np.array(X, object) if is_row else np.fromiter(X, object)
    has_only_numbers = all(issubclass(kind, Real) for kind in set(map(type, cells.flat)))
    return as_array(X) if has_only_numbers else cells


def _by_position(X: Inputs) -> Inputs:
    return X.tocsr() if sparse.issparse(X) else getattr(X, "iloc", X)
