"""Rows and their inner products, a block at a time, so that X is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.metrics.pairwise import pairwise_kernels

Matrix: TypeAlias = np.ndarray | sparse.csr_array | sparse.csr_matrix

# Those that are positive semi-definite. Under any other, a class's weights have no norm.
KERNELS = ("linear", "poly", "polynomial", "rbf", "laplacian", "chi2", "cosine")
KERNELS_WITH_GAMMA = ("poly", "polynomial", "rbf", "laplacian", "chi2")

# Products of four such numbers still fit in a float.
SMALLEST, LARGEST = 1e-75, 1e75

TILE_ROWS = 256
_TILE_CELLS = 2**18  # No kernel matrix is ever larger.
_BLOCK_CELLS = 2**18


@dataclass(frozen=True)
class Standardized:
    """The rows of ``(X - mean) / scale``, computed as they are read."""

    X: Matrix
    mean: np.ndarray
    scale: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return (as_dense(self.X[rows]) - self.mean) / self.scale


Rows: TypeAlias = Matrix | Standardized


def as_dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def take_rows(X: Rows, rows: np.ndarray) -> Matrix:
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


def entries_per_row(X: Rows) -> int:
    return 1 + (X.shape[1] if isinstance(X, np.ndarray | Standardized) else X.nnz // X.shape[0])


def block_size(cells_per_row: int) -> int:
    """How many rows of this width fit in a buffer about as large as the cache."""
    return max(1, _BLOCK_CELLS // cells_per_row)


def split(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def read_blocks(X: Rows, rows: np.ndarray) -> Iterator[Matrix]:
    return (take_rows(X, block) for block in split(rows, block_size(entries_per_row(X))))


def check_magnitude(X: Rows, rows: np.ndarray) -> None:
    """Refuse values whose squares would overflow, or all vanish."""
    largest = max(abs(block).max() for block in read_blocks(X, rows))
    if largest > LARGEST or 0 < largest < SMALLEST:
        raise ValueError(
            f"The largest value in X has size {largest:.3g}, outside the range that training can "
            f"handle, {SMALLEST:g} to {LARGEST:g}. Rescale X, for example with MaxAbsScaler."
        )


def measure_columns(X: Matrix, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and its mean distance from its median over the cells that differ from it.

    Unlike a standard deviation, that does not blow up a column that is seldom used, such as a rare
    category or a pixel at the border, and one outlier hardly moves it.
    """
    median = np.median(take_rows(X, rows[:: len(rows) // 1000 + 1]), axis=0, overwrite_input=True)
    shifts, distances, counts = np.zeros((3, X.shape[1]))
    for block in read_blocks(X, rows):
        block -= median
        shifts += block.sum(axis=0)
        distances += np.abs(block).sum(axis=0)
        counts += np.count_nonzero(block, axis=0)
    scale = distances / counts.clip(min=1)
    varies = scale > 1e-12 * np.abs(median)  # by more than rounding
    usual = np.median(scale[varies]) if varies.any() else 1.0
    return median + shifts / len(rows), np.where(varies, scale, np.maximum(usual, np.abs(median)))


@dataclass(frozen=True)
class Kernel:
    """The arguments of `pairwise_kernels`."""

    metric: str
    gamma: float | None
    degree: int
    coef0: float


def kernel_matrix(kernel: Kernel, A: Matrix, B: Matrix) -> np.ndarray:
    if kernel.metric == "laplacian":
        A, B = _with_short_indices(A), _with_short_indices(B)
    # The estimator has checked its input once; checking each tile again takes much of the time.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return pairwise_kernels(A, B, filter_params=True, **vars(kernel))


def _with_short_indices(A: Matrix) -> Matrix:
    """scikit-learn's sparse Manhattan distance needs 32-bit indices, which csr_matrix prefers."""
    if isinstance(A, np.ndarray):
        return A
    return sparse.csr_matrix((A.data, A.indices, A.indptr), A.shape)


def add_kernel_scores(
    scores: np.ndarray,
    kernel: Kernel,
    coefficients: np.ndarray,
    vectors: Rows,
    support: np.ndarray,
    X: Rows,
    rows: np.ndarray,
) -> None:
    """``scores += coefficients @ K(vectors[support], X[rows])``, a tile at a time."""
    most_rows = max(TILE_ROWS, block_size(entries_per_row(X)))
    height = min(max(TILE_ROWS, _TILE_CELLS // len(rows)), most_rows)
    for top in range(0, len(support), height):
        part = take_rows(vectors, support[top : top + height])
        width = min(_TILE_CELLS // part.shape[0], most_rows)
        for left in range(0, len(rows), width):
            tile = kernel_matrix(kernel, part, take_rows(X, rows[left : left + width]))
            scores[:, left : left + width] += coefficients[:, top : top + height] @ tile


def squared_lengths(kernel: Kernel | None, X: Rows, rows: np.ndarray) -> np.ndarray:
    """K(x, x) for each of these rows."""
    with np.errstate(over="ignore", invalid="ignore"):
        if kernel is None:
            parts = [(block * block).sum(axis=1) for block in read_blocks(X, rows)]
        else:
            blocks = (take_rows(X, part) for part in split(rows, TILE_ROWS))
            parts = [kernel_matrix(kernel, A, A).diagonal().copy() for A in blocks]
    squares = np.concatenate(parts)
    if not np.isfinite(squares).all():
        raise ValueError("The kernel overflows on X. Lower gamma or degree, or scale X down.")
    return squares


def scaled_gamma(metric: str, X: Rows, rows: np.ndarray) -> float:
    """The gamma under which a kernel does not depend on the unit of X."""
    n_cells = len(rows) * X.shape[1]
    mean = sum(block.sum() for block in read_blocks(X, rows)) / n_cells
    squares = 0.0
    for block in read_blocks(X, rows):
        stored = block if isinstance(block, np.ndarray) else block.data
        n_zeros = block.shape[0] * block.shape[1] - stored.size
        squares += np.square(stored - mean).sum() + n_zeros * mean**2
    variance = squares / n_cells
    if variance == 0:
        return 1.0
    if metric in ("laplacian", "chi2"):
        # These two add up lengths, where the others add up squares.
        return float(1 / (X.shape[1] * np.sqrt(variance)))
    return float(1 / (X.shape[1] * variance))
