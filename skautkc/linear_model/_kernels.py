"""Inner products of rows: plain ones, or scikit-learn's pairwise kernels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.metrics.pairwise import pairwise_kernels

from skautkc.linear_model._rows import (
    Matrix,
    block_size,
    entries_per_row,
    read_blocks,
    split,
    take_rows,
)

# Those that are positive semi-definite. Under any other, a class's weights have no norm.
KERNELS = ("linear", "poly", "polynomial", "rbf", "laplacian", "chi2", "cosine")
KERNELS_WITH_GAMMA = ("poly", "polynomial", "rbf", "laplacian", "chi2")

TILE_ROWS = 256
_TILE_CELLS = 2**18  # No kernel matrix is ever larger.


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
    vectors: Matrix,
    support: np.ndarray,
    X: Matrix,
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


def squared_lengths(kernel: Kernel | None, X: Matrix, rows: np.ndarray) -> np.ndarray:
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


def scaled_gamma(metric: str, X: Matrix, rows: np.ndarray) -> float:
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
