"""Reading training rows a block at a time, so that X is never converted or copied whole."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_array | sparse.csr_matrix

# Products of four such numbers still fit in a float.
SMALLEST, LARGEST = 1e-75, 1e75

_BLOCK_CELLS = 2**18


def take_rows(X: Matrix, rows: np.ndarray) -> Matrix:
    """A float64 copy of some rows: an array, or a CSR array with no repeated entries."""
    if not sparse.issparse(X):
        return np.asarray(X[rows], dtype=np.float64)
    block = sparse.csr_array(X[rows], dtype=np.float64)
    block.sum_duplicates()
    return block


def stack_rows(top: Matrix, bottom: Matrix) -> Matrix:
    if sparse.issparse(top) or sparse.issparse(bottom):
        return sparse.vstack([sparse.csr_array(top), sparse.csr_array(bottom)], format="csr")
    return np.vstack([top, bottom])


def entries_per_row(X: Matrix) -> int:
    return 1 + (X.shape[1] if isinstance(X, np.ndarray) else X.nnz // X.shape[0])


def block_size(cells_per_row: int) -> int:
    """How many rows of this width fit in a buffer about as large as the cache."""
    return max(1, _BLOCK_CELLS // cells_per_row)


def split(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def read_blocks(X: Matrix, rows: np.ndarray) -> Iterator[Matrix]:
    return (take_rows(X, block) for block in split(rows, block_size(entries_per_row(X))))


def check_magnitude(X: Matrix, rows: np.ndarray) -> None:
    """Refuse values whose squares would overflow, or all vanish."""
    largest = max(abs(block).max() for block in read_blocks(X, rows))
    if largest > LARGEST or 0 < largest < SMALLEST:
        raise ValueError(
            f"The largest value in X has size {largest:.3g}, outside the range that training can "
            f"handle, {SMALLEST:g} to {LARGEST:g}. Rescale X, for example with MaxAbsScaler."
        )
