"""Each row's best few classes, among those that it may be given."""

from collections.abc import Callable, Iterable, Iterator, Set, ValuesView
from typing import TypeAlias

import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from skautkc._ranking.estimators import Inputs, class_scores, count_rows, refuse_nan, row_blocks
from skautkc._ranking.labels import in_order_of
from skautkc._validation import as_array, find_columns, list_labels

Allowed: TypeAlias = ArrayLike | Iterable[object]

_FORMS = "a list of labels for all rows, or a boolean array of shape (n_samples, n_classes)"


class AllowedLabels:
    """A checked `allowed`, which is one list for all rows or a table with a row for each."""

    def __init__(self, allowed: Allowed, classes: np.ndarray) -> None:
        self.listed = classes[:0]  # the labels of a list, whether they are classes or not
        if sparse.issparse(allowed):
            self._table = sparse.csr_array(allowed)
        else:
            self._table, self.listed = _as_table(allowed, classes)
        self._per_row = self._table.ndim == 2
        if self._table.dtype != bool or self._table.shape[-1] != len(classes):
            raise ValueError(
                f"allowed must be {_FORMS}, with a column for each of the {len(classes)} labels "
                f"in classes_; got {self._table.dtype} of shape {self._table.shape}."
            )
        if hasattr(allowed, "columns"):
            self._table = self._table[:, in_order_of(classes, allowed)]

    def require(self, k: int) -> None:
        counts = np.atleast_1d(self._table.sum(axis=-1))
        short = np.flatnonzero(counts < k)
        if len(short):
            where = f"row {short[0]}" if self._per_row else "every row, from row 0 on"
            others = f", and {len(short) - 1} more rows have too few" if len(short) > 1 else ""
            raise ValueError(
                f"k={k}, but allowed leaves only {counts[short[0]]} labels for {where}{others}. "
                "Allow more labels, or lower k."
            )

    def check_rows(self, n_rows: int | None) -> None:
        if self._per_row and n_rows not in (None, self._table.shape[0]):
            raise ValueError(f"allowed has {self._table.shape[0]} rows, but X has {n_rows}.")

    def mask(self, start: int, n_rows: int) -> np.ndarray:
        """Booleans of shape (n_rows, n_classes), for the rows from `start` on."""
        if not self._per_row:
            return np.broadcast_to(self._table, (n_rows, len(self._table)))
        block = self._table[start : start + n_rows]
        if block.shape[0] < n_rows:
            raise ValueError(f"allowed has {self._table.shape[0]} rows, but X has more.")
        return block.toarray() if sparse.issparse(block) else block


def scored_blocks(
    estimator: BaseEstimator, X: Inputs, method: str, allowed: AllowedLabels | None = None
) -> Iterator[tuple[Inputs, np.ndarray, np.ndarray | None]]:
    """A block of rows at a time, with its scores, and its mask of the allowed classes."""
    if allowed is not None:
        allowed.check_rows(count_rows(X))
    start = 0
    for block in row_blocks(X, len(estimator.classes_)):
        scores = class_scores(estimator, block, method)
        refuse_nan(scores, start)
        yield block, scores, None if allowed is None else allowed.mask(start, len(scores))
        start += len(scores)
    if allowed is not None:
        allowed.check_rows(start)


def _as_table(allowed: Allowed, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Booleans with a column for each class, and the labels if it is a list of them."""
    given = list(allowed) if isinstance(allowed, Set | Iterator | ValuesView) else allowed
    try:
        values = as_array(given)
    except ValueError as error:
        raise ValueError(f"allowed must be {_FORMS}, but its rows differ in length.") from error
    if values.ndim not in (1, 2):
        raise ValueError(f"allowed must be {_FORMS}; got {allowed!r:.80}.")
    # True and False would match the labels 1 and 0.
    if values.ndim == 2:
        return values, classes[:0]
    if values.dtype == bool and classes.dtype != bool:
        return _flags_by_label(classes, values, given), classes[:0]
    columns = find_columns(values, classes)
    if (columns < 0).all():
        raise ValueError(
            f"allowed has no label that the estimator knows: it lists "
            f"{list_labels(values) or 'none'}, and the classes_ are {list_labels(classes)}."
        )
    return np.isin(np.arange(len(classes)), columns), values


def _flags_by_label(classes: np.ndarray, flags: np.ndarray, given: object) -> np.ndarray:
    """A Series whose index holds the labels is read by label."""
    if not is_pandas_series(given):
        return flags
    columns = find_columns(as_array(given.index), classes)
    return flags[np.argsort(columns)] if sorted(columns) == list(range(len(classes))) else flags


def best_columns(
    scores: np.ndarray,
    k: int,
    mask: np.ndarray | None,
    first: np.ndarray | None,
    break_ties: Callable[[], np.ndarray] | None = None,
) -> np.ndarray:
    """The k best columns of each row. Those that `mask` rules out come last.

    A row's `first` column leads if it is allowed and not -1. Ties go by the scores from
    `break_ties`, and then by the order of the columns.
    """
    n_candidates = min(k + 1, scores.shape[1])
    masked = scores if mask is None else np.where(mask, scores, -np.inf)
    candidates = np.argpartition(masked, -n_candidates, axis=1)[:, -n_candidates:]
    rows = np.arange(len(scores))[:, None]
    candidates = candidates[rows, np.argsort(masked[rows, candidates], axis=1)[:, ::-1]]
    values, columns = masked[rows, candidates], candidates[:, :k]
    tied = (values[:, 1:] == values[:, :-1]).any(axis=1)
    if tied.any():
        # The last key decides first.
        keys = [None if break_ties is None else break_ties(), scores, mask]
        falling = np.negative([key[tied] for key in keys if key is not None], dtype=np.float64)
        columns[tied] = np.lexsort(falling)[:, :k]
    if first is None:
        return columns
    leads = (first >= 0) if mask is None else (first >= 0) & mask[rows[:, 0], first]
    first = np.where(leads, first, columns[:, 0])[:, None]
    others = np.argsort(columns == first, axis=1, kind="stable")[:, :-1]
    return np.hstack([first, columns[rows, others]])
