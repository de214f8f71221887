"""Each row's best few classes, among those that it may be given."""

from collections.abc import Callable, Iterable, Iterator, Set, ValuesView
from typing import TypeAlias

import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import ArrayLike
from scipy import sparse

from skautkc._ranking.labels import in_order_of
from skautkc._validation import as_array, find_columns, list_labels

Allowed: TypeAlias = ArrayLike | Iterable[object]

_FORMS = "a list of labels for all rows, or a boolean array of shape (n_samples, n_classes)"


class AllowedLabels:
    """A checked `allowed`: None, one list for all rows, or a table with a row for each."""

    def __init__(self, allowed: Allowed | None, classes: np.ndarray, at_least: int = 0) -> None:
        self.listed = classes[:0]  # the labels of a list, whether they are classes or not
        self._table = None if allowed is None else self._read(allowed, classes)
        if self._table is None:
            return
        counts = np.atleast_1d(self._table.sum(axis=-1))
        if len(short := np.flatnonzero(counts < at_least)):
            where = f"row {short[0]}" if self._table.ndim == 2 else "every row, from row 0 on"
            others = f", and {len(short) - 1} more rows have too few" if len(short) > 1 else ""
            raise ValueError(
                f"k={at_least}, but allowed leaves only {counts[short[0]]} labels for {where}"
                f"{others}. Allow more labels, or lower k."
            )

    def _read(self, allowed: Allowed, classes: np.ndarray) -> np.ndarray | sparse.csr_array:
        """Booleans with a column for each class."""
        given = list(allowed) if isinstance(allowed, Set | Iterator | ValuesView) else allowed
        try:
            table = sparse.csr_array(given) if sparse.issparse(given) else as_array(given)
        except ValueError as error:
            raise ValueError(f"allowed must be {_FORMS}, but its rows differ in length.") from error
        if table.ndim not in (1, 2):
            raise ValueError(f"allowed must be {_FORMS}; got {allowed!r:.80}.")
        # True and False are no labels here, although they would match 1 and 0.
        if table.ndim == 1 and (table.dtype != bool or classes.dtype == bool):
            self.listed, columns = table, find_columns(table, classes)
            if (columns < 0).all():
                raise ValueError(
                    f"allowed has no label that the estimator knows: it lists "
                    f"{list_labels(table) or 'none'}, and the classes_ are {list_labels(classes)}."
                )
            return np.isin(np.arange(len(classes)), columns)
        if table.dtype != bool or table.shape[-1] != len(classes):
            raise ValueError(
                f"allowed must be {_FORMS}, with a column for each of the {len(classes)} labels "
                f"in classes_; got {table.dtype} of shape {table.shape}."
            )
        named = given.to_frame().T if is_pandas_series(given) else given
        return table[..., in_order_of(classes, named)] if hasattr(named, "columns") else table

    def check_length(self, n_rows: int) -> None:
        if self._table is not None and self._table.shape[:-1] not in [(), (n_rows,)]:
            raise ValueError(f"allowed has {self._table.shape[0]} rows, but X has {n_rows}.")

    def mask(self, rows: slice) -> np.ndarray | None:
        """Booleans of shape (n_rows, n_classes)."""
        if self._table is None:
            return None
        if self._table.ndim == 1:
            return np.broadcast_to(self._table, (rows.stop - rows.start, len(self._table)))
        block = self._table[rows]
        return block if isinstance(block, np.ndarray) else block.toarray()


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
