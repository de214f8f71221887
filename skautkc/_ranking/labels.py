"""Checks labels and scores, and decides which column belongs to which label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skautkc._validation import as_array, find_columns, label_kind, list_labels, plain_labels

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class TrueLabels:
    """The true labels, matched with the columns of the scores."""

    distinct: np.ndarray
    """The sorted distinct true labels."""
    codes: np.ndarray
    """Each row's position in `distinct`."""
    column_labels: np.ndarray
    """The label of each column of the scores."""
    columns: np.ndarray
    """Each row's true column, or -1 if its label has none."""

    def without_column(self) -> np.ndarray:
        return self.distinct[np.unique(self.codes[self.columns < 0])]


def check_scores(y_score: ArrayLike, name: str = "y_score") -> np.ndarray:
    """Scores as a numeric matrix, not copied if they already are one."""
    if sparse.issparse(y_score):
        raise ValueError(f"{name} is sparse. Pass a dense score for every class: .toarray().")
    try:
        scores = as_array(y_score)
        if scores.dtype.kind == "O":
            scores = scores.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold a number for every row and class, with none missing."
        ) from error
    if scores.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} must hold real numbers, not {scores.dtype}. Pass the output of "
            "decision_function or predict_proba, not of predict."
        )
    if scores.size == 0:
        raise ValueError(f"{name} is empty (shape {scores.shape}): there is nothing to score.")
    if scores.ndim == 1:
        if ((scores >= 0) & (scores <= 1)).all():
            raise ValueError(
                f"{name} is one-dimensional and within [0, 1], so it could hold probabilities or "
                "margins. Pass two columns: np.column_stack([1 - p, p]) for probabilities, or "
                "np.column_stack([-m, m]) for margins."
            )
        return margins_to_columns(scores)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise ValueError(
            f"{name} must have shape (n_samples, n_classes) with at least two columns, got "
            f"{scores.shape}."
        )
    return scores


def refuse_nan(scores: np.ndarray, rows: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
    """`rows` is where these rows are in the user's input, if they are only some of it."""
    if scores.size and np.isnan(scores.max()):
        found = np.flatnonzero(np.isnan(scores).any(axis=1))
        first = found[0] if rows is None else np.take(rows, found).min()
        raise ValueError(
            f"The scores contain NaN, first in row {first}, so the classes cannot be ranked. The "
            "model has diverged, or its input had missing values."
        )
    return scores


def are_probabilities(scores: np.ndarray) -> bool:
    """Whether each row is a distribution, allowing for values that were rounded."""
    return bool(scores.min() >= 0 and (np.abs(scores.sum(axis=1, dtype=float) - 1) <= 0.05).all())


def margins_to_columns(margins: np.ndarray) -> np.ndarray:
    signed = margins.astype(np.result_type(margins, np.float32))
    return np.column_stack([-signed, signed])


def match_labels(
    y_true: ArrayLike, labels: ArrayLike | None, n_columns: int, *, allow_all_unseen: bool = False
) -> TrueLabels:
    """Find each true label's column, among `labels` or among labels that are safe to infer.

    A small fold may hold only unseen labels, but labels of another type are always a mistake.
    """
    distinct, codes = distinct_values(y_true, "y_true")
    if labels is None:
        column_labels = _infer_column_labels(distinct, n_columns)
    else:
        column_labels = _check_column_labels(labels, n_columns)
    columns = find_columns(distinct, column_labels)
    may_be_unseen = allow_all_unseen and label_kind(distinct) == label_kind(column_labels)
    if (columns < 0).all() and not may_be_unseen:
        raise ValueError(
            f"No true label has a column in the scores: y_true has {list_labels(distinct)}, and "
            f"the columns' labels are {list_labels(column_labels)}. Are they of the same type?"
        )
    return TrueLabels(distinct, codes, column_labels, columns[codes])


def named_labels(table: object, labels: np.ndarray) -> np.ndarray | None:
    """The label that each column of a frame is named after, if most of `labels` are among them.

    Names are compared as text, because a header that went through a file has lost its type.
    """
    is_arrow = hasattr(table, "column_names")
    names = list(getattr(table, "column_names" if is_arrow else "columns", ()))
    header = [str(name) for name in names]
    if header == [str(position) for position in range(len(header))]:
        return None
    by_text = {str(label): label for label in plain_labels(labels)}
    found = [by_text.get(text, name) for text, name in zip(header, names, strict=True)]
    named = np.fromiter(found, dtype=object)
    columns = find_columns(named, labels)
    if 2 * len(np.unique(columns[columns >= 0])) < len(labels):
        return None
    return labels[columns] if (columns >= 0).all() else named


def in_order_of(labels: np.ndarray, table: object) -> np.ndarray | slice:
    """An index that reorders the columns of a frame that has these labels in another order."""
    named = named_labels(table, labels)
    if named is None or len(named) != len(labels):
        return slice(None)
    columns = find_columns(labels, named)
    if (columns < 0).any():
        raise ValueError(
            f"The columns are named {list_labels(named)}, but none is named after "
            f"{list_labels(labels[columns < 0])}. Pass a column for each label."
        )
    return slice(None) if (np.diff(columns) > 0).all() else columns


def distinct_values(values: ArrayLike, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels of the rows, and each row's position among them."""
    labels = as_array(values)
    if labels.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy would turn a NaN or a number among strings into a string.
        given = np.array(values, dtype=object)
        labels = labels if all(isinstance(label, str) for label in given.flat) else given
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or len(labels) == 0:
        hint = " For one-hot labels, pass y_true.argmax(axis=1)." if name == "y_true" else ""
        raise ValueError(f"{name} must hold one label per row, got shape {labels.shape}.{hint}")
    if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < len(labels):
        # Small integers, the usual labels, can be counted, which is ten times faster than sorting.
        indices = labels.astype(np.intp, copy=False)
        occurs = np.bincount(indices) > 0
        return np.flatnonzero(occurs).astype(labels.dtype), (occurs.cumsum() - 1)[indices]
    problem = f"{name} has missing labels (NaN or None), or mixes strings and numbers."
    try:
        distinct, codes = np.unique(labels, return_inverse=True)
        has_missing = any(label is None or label != label for label in distinct.tolist())
    except TypeError as error:
        raise ValueError(problem) from error
    if has_missing:
        raise ValueError(problem)
    return distinct, codes


def _infer_column_labels(distinct: np.ndarray, n_columns: int) -> np.ndarray:
    if len(distinct) == n_columns:
        return distinct
    indices = np.arange(n_columns)
    positions = find_columns(distinct, indices)
    # Without a 0, the labels might count from 1.
    if positions.min() == 0:
        return indices
    if n_columns == 2 and len(distinct) > 2:
        raise ValueError(
            f"y_true has {len(distinct)} distinct labels, but y_score is for two classes. Pass a "
            "score for every class: the output of decision_function or predict_proba, not of "
            "predict. If the model knows only two of the labels, pass labels=estimator.classes_."
        )
    raise ValueError(
        f"y_score has {n_columns} columns and y_true has {len(distinct)} distinct labels "
        f"({list_labels(distinct)}), so which column is which is unknown. Pass the columns' "
        f"labels in order: labels=estimator.classes_, or labels=range({n_columns}) if y_true "
        "holds column indices."
    )


def _check_column_labels(labels: ArrayLike, n_columns: int) -> np.ndarray:
    column_labels = as_array(labels)
    if column_labels.shape != (n_columns,):
        raise ValueError(
            f"labels must list one label for each of y_score's {n_columns} columns, in order; "
            f"got shape {column_labels.shape}."
        )
    repeated = find_columns(column_labels, column_labels) != np.arange(n_columns)
    if repeated.any():
        raise ValueError(f"labels has duplicates: {list_labels(column_labels[repeated])}.")
    return column_labels


def name_columns(column_labels: np.ndarray, target_names: ArrayLike | None) -> list[str]:
    """The text to show for each column."""
    names = column_labels if target_names is None else as_array(target_names)
    if names.shape != column_labels.shape:
        raise ValueError(
            f"target_names must have one name for each of the {len(column_labels)} classes, in "
            f"the order of the columns; got shape {names.shape}."
        )
    return [printable(name) for name in plain_labels(names)]


def name_true_labels(truth: TrueLabels, column_names: list[str]) -> list[str]:
    """The text to show for each distinct true label."""
    columns = find_columns(truth.distinct, truth.column_labels)
    return [
        printable(label) if column < 0 else column_names[column]
        for label, column in zip(plain_labels(truth.distinct), columns, strict=True)
    ]


def printable(label: object) -> str:
    """A label as one line of text, with control characters spelled out."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(label))
