"""Notices columns that are probably in another order than the one they are read in."""

import re

import numpy as np
from numpy.typing import ArrayLike

from skautkc._validation import find_columns, list_labels, plain_labels
from skautkc._warn import warn_user
from skautkc.metrics._counting import rank_range
from skautkc.metrics._inputs import TrueLabels

_DIGITS = re.compile(r"([0-9]{1,18})")


def header_out_of_order(table: object, column_labels: np.ndarray) -> np.ndarray | None:
    """A DataFrame's column names, if they are the labels in another order."""
    # As text, because a header that went through a file has lost its type.
    header = [str(column) for column in getattr(table, "columns", ())]
    if not header or header == [str(position) for position in range(len(header))]:
        return None
    expected = [str(label) for label in plain_labels(column_labels)]
    return np.array(header) if header != expected and sorted(header) == sorted(expected) else None


def warn_of_column_order(
    y_score: ArrayLike,
    scores: np.ndarray,
    truth: TrueLabels,
    name: str,
    unlabelled: ArrayLike | None = None,
) -> None:
    """`unlabelled` is `y_true` as it was given, if the columns' labels were inferred from it."""
    read_as = list_labels(truth.column_labels)
    header = header_out_of_order(y_score, truth.column_labels)
    if header is not None:
        warn_user(
            f"{name}'s columns are read by position, as {read_as}, but their names are in another "
            f"order: {list_labels(header)}. Reorder the columns, or pass their order as labels=."
        )
    elif unlabelled is not None and len(truth.distinct) == scores.shape[1]:
        order = _natural_order(unlabelled, truth.distinct)
        if (np.diff(order) < 0).any() and not _scores_favour_sorted(scores, truth, order):
            warn_user(
                f"Without labels=, {name}'s columns are taken in sorted (text) order, as "
                f"{read_as}. If they are in the order {list_labels(truth.distinct[order])}, the "
                "result is wrong. Pass their order as labels=, usually estimator.classes_."
            )


def _natural_order(y_true: ArrayLike, distinct: np.ndarray) -> np.ndarray:
    """Positions in `distinct`, as a person would list them: by category, or "2" before "10"."""
    categories = getattr(getattr(y_true, "dtype", None), "categories", None)
    if categories is not None and hasattr(categories, "to_numpy"):
        return np.argsort(find_columns(distinct, categories.to_numpy()))
    if not isinstance(distinct[0], str):
        return np.arange(len(distinct))
    try:
        return np.argsort(distinct.astype(float), kind="stable")
    except ValueError:
        parts = [_DIGITS.split(label) for label in distinct.tolist()]
        keys = [[int(part) if i % 2 else part for i, part in enumerate(row)] for row in parts]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def _scores_favour_sorted(scores: np.ndarray, truth: TrueLabels, order: np.ndarray) -> bool:
    """A sign test. scikit-learn's columns are sorted, and its users need no warning."""
    _, as_sorted = rank_range(scores, truth.columns)
    _, as_natural = rank_range(scores, np.argsort(order)[truth.codes])
    signs = np.sign(as_natural - as_sorted)
    return bool(signs.sum() > 2 * np.sqrt(np.count_nonzero(signs)))
