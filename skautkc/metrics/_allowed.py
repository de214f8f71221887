"""Which labels each row may be given."""

from collections.abc import Iterable, Iterator, Set

import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import ArrayLike
from scipy import sparse

from skautkc._validation import as_array, find_columns, list_labels
from skautkc.metrics._column_order import header_out_of_order

_FORMS = "a list of labels for all rows, or a boolean array of shape (n_samples, n_classes)"


class AllowedLabels:
    """`predict_top_k`'s `allowed`, checked against the classes and k."""

    def __init__(self, allowed: ArrayLike | Iterable[object], classes: np.ndarray, k: int) -> None:
        if sparse.issparse(allowed):
            self._table = sparse.csr_array(allowed)
        else:
            self._table = _as_table(allowed, classes)
        self._per_row = self._table.ndim == 2
        if self._table.dtype != bool or self._table.shape[-1] != len(classes):
            raise ValueError(
                f"allowed must be {_FORMS}, with a column for each of the {len(classes)} labels "
                f"in classes_; got {self._table.dtype} of shape {self._table.shape}."
            )
        if header_out_of_order(allowed, classes) is not None:
            raise ValueError(
                "allowed's columns are the labels in another order than classes_. Reorder them: "
                "allowed[estimator.classes_]."
            )
        counts = np.atleast_1d(self._table.sum(axis=-1))
        short = np.flatnonzero(counts < k)
        if len(short):
            where = f"row {short[0]}" if self._per_row else "every row, from row 0 on"
            others = f", and {len(short) - 1} more rows have too few" if len(short) > 1 else ""
            raise ValueError(
                f"k={k}, but allowed leaves only {counts[short[0]]} labels for {where}{others}. "
                "Allow more labels, or lower k."
            )

    def check_rows(self, n_rows: int) -> None:
        if self._per_row and self._table.shape[0] != n_rows:
            raise ValueError(f"allowed has {self._table.shape[0]} rows, but X has {n_rows}.")

    def mask(self, start: int, n_rows: int) -> np.ndarray:
        """Booleans of shape (n_rows, n_classes), for the rows from `start` on."""
        if not self._per_row:
            return np.broadcast_to(self._table, (n_rows, len(self._table)))
        block = self._table[start : start + n_rows]
        if block.shape[0] < n_rows:
            raise ValueError(f"allowed has {self._table.shape[0]} rows, but X has more.")
        return block.toarray() if sparse.issparse(block) else block


def _as_table(allowed: ArrayLike | Iterable[object], classes: np.ndarray) -> np.ndarray:
    """A list of labels as one boolean for each class. A table stays as it is."""
    given = list(allowed) if isinstance(allowed, Set | Iterator) else allowed
    try:
        values = as_array(given)
    except ValueError as error:
        raise ValueError(f"allowed must be {_FORMS}, but its rows differ in length.") from error
    if values.ndim not in (1, 2):
        raise ValueError(f"allowed must be {_FORMS}; got {allowed!r:.80}.")
    # True and False would match the labels 1 and 0.
    if values.ndim == 2:
        return values
    if values.dtype == bool and classes.dtype != bool:
        return _in_order_of(classes, values, given)
    columns = find_columns(values, classes)
    if (columns < 0).any():
        raise ValueError(
            f"allowed has labels that the estimator does not know: "
            f"{list_labels(values[columns < 0])}. Its classes_ are {list_labels(classes)}."
        )
    return np.isin(np.arange(len(classes)), columns)


def _in_order_of(classes: np.ndarray, flags: np.ndarray, given: object) -> np.ndarray:
    """A Series whose index holds the labels is read by label."""
    if not is_pandas_series(given):
        return flags
    columns = find_columns(as_array(given.index), classes)
    return flags[np.argsort(columns)] if sorted(columns) == list(range(len(classes))) else flags
