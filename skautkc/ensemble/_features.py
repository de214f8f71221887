"""Encoded rows on a common scale, which is what the members read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skautkc._columns import Table
from skautkc._columns.scaling import Scaling


@dataclass(frozen=True)
class Features:
    """A table, with float32 forms of its numbers and its sparse part.

    `dense` has the scaled numbers, with 0 for a gap, and then a flag for each column that had
    gaps in training. The rows of `sparse` have a length of about 1. `medians` are those of the
    numbers in training.
    """

    table: Table
    dense: np.ndarray
    sparse: csr_array
    medians: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray | slice) -> "Features":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self  # slicing a sparse matrix is slow beside predicting one row
        return Features(self.table.take(rows), self.dense[rows], self.sparse[rows], self.medians)

    @property
    def has_table(self) -> bool:
        """Whether there are numbers or categories."""
        return bool(self.dense.shape[1] or self.table.category_counts)

    @cached_property
    def one_hot(self) -> csr_array:
        return self.table.one_hot()


@dataclass(frozen=True)
class FeatureScaler:
    scaling: Scaling
    columns_with_gaps: np.ndarray
    sparse_scaling: csr_array | None

    @classmethod
    def fit(cls, table: Table, *, is_text: bool) -> "FeatureScaler":
        return cls(
            Scaling.robust(table.numbers, np.arange(len(table))),
            np.flatnonzero(np.isnan(table.numbers).any(axis=0)),
            None if is_text or not table.sparse.shape[1] else _sparse_scaling(table.sparse),
        )

    def apply(self, table: Table) -> Features:
        gaps = np.isnan(table.numbers[:, self.columns_with_gaps])
        dense = np.hstack([self.scaling.apply(table.numbers), gaps], dtype=np.float32)
        rest = table.sparse
        if self.sparse_scaling is not None:
            rest = narrow(rest @ self.sparse_scaling)
        return Features(table, dense, rest, self.scaling.center)

    def to_state(self) -> dict[str, Any]:
        return vars(self) | {"scaling": dict(vars(self.scaling))}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FeatureScaler":
        return cls(Scaling(**state["scaling"]), state["columns_with_gaps"], state["sparse_scaling"])


def _sparse_scaling(matrix: csr_array) -> csr_array:
    """The map that drops unused columns, and keeps a price from drowning the flags beside it."""
    largest = np.zeros(matrix.shape[1])
    np.maximum.at(largest, matrix.indices, np.abs(matrix.data, dtype=np.float64))
    used = np.flatnonzero(largest)
    if not len(used):
        return csr_array((matrix.shape[1], 1))
    scale = np.maximum(largest, np.median(largest[used]))
    row_length = np.sqrt(np.square(matrix.data / scale[matrix.indices]).sum() / matrix.shape[0])
    entries = (1 / (row_length * scale[used]), (used, np.arange(len(used))))
    return csr_array(entries, shape=(matrix.shape[1], len(used)))


def narrow(matrix: csr_array) -> csr_array:
    """With float32 values and sorted int32 indices, which scikit-learn's trees require."""
    matrix = csr_array(matrix).sorted_indices()
    indices = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return csr_array((matrix.data.astype(np.float32), *indices), shape=matrix.shape)
