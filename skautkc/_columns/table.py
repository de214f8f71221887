"""Encoded rows."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array


@dataclass(frozen=True)
class Table:
    """Encoded rows, in four parts. A part that is absent has no columns.

    Attributes
    ----------
    numbers : ndarray of shape (n, p)
        Unscaled, with NaN for a gap. It may be the user's own array, so never write to it.
    categories : ndarray of shape (n, c)
        Codes. 0 is a value that training saw once or never.
    category_counts : tuple of c ints
        How many codes each category column has, 0 included.
    sparse : CSR array of shape (n, v)
        The TF-IDF of the text columns, or the user's sparse matrix with duplicates summed.
    embeddings : ndarray of shape (n, e)
        A vector of length 1 for each text column, side by side.
    """

    numbers: np.ndarray
    categories: np.ndarray
    category_counts: tuple[int, ...]
    sparse: csr_array
    embeddings: np.ndarray

    @classmethod
    def of_matrix(cls, matrix: np.ndarray | csr_array) -> "Table":
        """A table that holds nothing but this matrix."""
        n_rows = matrix.shape[0]
        is_dense = isinstance(matrix, np.ndarray)
        return cls(
            numbers=matrix if is_dense else np.empty((n_rows, 0)),
            categories=np.empty((n_rows, 0), np.int64),
            category_counts=(),
            sparse=csr_array((n_rows, 0), dtype=np.float32) if is_dense else matrix,
            embeddings=np.empty((n_rows, 0), np.float32),
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray | slice) -> "Table":
        return Table(
            self.numbers[rows],
            self.categories[rows],
            self.category_counts,
            self.sparse[rows],
            self.embeddings[rows],
        )

    def one_hot(self) -> csr_array:
        """The categories, with a column for each code but 0."""
        starts = np.cumsum([0, *(count - 1 for count in self.category_counts)])
        is_known = self.categories > 0
        index_type = np.int32 if max(is_known.size, starts[-1]) < 2**31 else np.int64
        columns = (self.categories + (starts[:-1] - 1))[is_known].astype(index_type)
        row_starts = np.append(0, is_known.sum(axis=1).cumsum()).astype(index_type)
        ones = np.ones(len(columns), np.float32)
        return csr_array((ones, columns, row_starts), shape=(len(self), starts[-1]))
