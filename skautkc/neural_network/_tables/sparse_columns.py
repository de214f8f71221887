"""Tells a matrix's sparse columns from its numbers by their values, never by their storage."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from skautkc._columns.rows import row_blocks
from skautkc._training.sources import Matrix
from skautkc.neural_network._mlp import MANY_NUMBERS

_MAX_DENSITY = 1 / 3
_UNUSUALLY_LARGE, _UNUSUALLY_SMALL = 4.0, 1 / 64


@dataclass(frozen=True, eq=False)
class Census:
    """What the nonzero values of each column are like."""

    n_rows: int
    count: np.ndarray
    low: np.ndarray
    high: np.ndarray
    typical: np.ndarray
    """The geometric mean of their magnitudes, which a few outliers hardly move."""

    @classmethod
    def take(cls, X: Matrix, rows: np.ndarray) -> Self:
        n_columns = X.shape[1]
        count, low, high, logs = np.zeros((4, n_columns))
        for block in row_blocks(
            len(rows), X.nnz // X.shape[0] if sparse.issparse(X) else n_columns
        ):
            part = X[rows[block]]
            cells = sparse.coo_array(part if sparse.issparse(part) else part.astype(np.float64))
            is_value = np.abs(cells.data) > 0  # neither a stored zero nor a gap
            columns, values = cells.col[is_value], cells.data[is_value].astype(np.float64)
            np.add.at(count, columns, 1.0)
            np.add.at(logs, columns, np.log(np.abs(values)))
            np.minimum.at(low, columns, values)
            np.maximum.at(high, columns, values)
        return cls(len(rows), count, low, high, np.exp(logs / count.clip(min=1)))

    @property
    def peaks(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def unit(self) -> float:
        """How large the values of an ordinary column get: 1 for one-hot columns."""
        peaks = self.peaks[self.count > 0]
        return float(np.median(peaks)) if len(peaks) else 1.0

    def numbers(self) -> np.ndarray:
        """The mostly filled columns that are unlike the rest, such as a price beside one-hots."""
        has_both_signs = (self.low < 0) & (self.high > 0)
        is_unlike = has_both_signs | (self.peaks > _UNUSUALLY_LARGE * self.unit)
        return is_unlike & (self.count > self.n_rows / 2)

    def scales(self, unit: float) -> np.ndarray:
        """One unit for all, which keeps TF-IDF's proportions, but for columns far from it."""
        is_far = (self.typical > unit) | (self.typical < _UNUSUALLY_SMALL * unit)
        return np.where(is_far & (self.count > 0), self.typical, unit)


def is_mostly_zeros(X: Matrix, rows: np.ndarray) -> bool:
    """Narrow matrices don't count: their columns are more likely to have units of their own."""
    if X.shape[1] < MANY_NUMBERS:
        return False
    sample = X[rows[:: len(rows) // 1000 + 1]]
    n_filled = np.count_nonzero(sample.data if sparse.issparse(X) else sample)
    return n_filled <= _MAX_DENSITY * sample.shape[0] * sample.shape[1]
