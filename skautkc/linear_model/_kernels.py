"""Inner products of rows: plain ones, or scikit-learn's pairwise kernels."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.metrics.pairwise import pairwise_kernels

from skautkc.linear_model._rows import read_blocks, split, take_rows

# Those that are positive semi-definite. Under any other, a class's weights have no norm.
KERNELS = ("linear", "poly", "polynomial", "rbf", "laplacian", "chi2", "cosine")
KERNELS_WITH_GAMMA = ("poly", "polynomial", "rbf", "laplacian", "chi2")

# No kernel matrix is ever larger than TILE_ROWS x _TILE_COLUMNS.
TILE_ROWS = 256
_TILE_COLUMNS = 1024

Kernel = dict[str, Any]
"""The arguments of `pairwise_kernels`: metric, gamma, degree and coef0."""


def kernel_matrix(kernel: Kernel, A: Any, B: Any) -> np.ndarray:
    # The estimator has checked its input once; checking each tile again takes much of the time.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return pairwise_kernels(A, B, filter_params=True, **kernel)


def kernel_scores(
    kernel: Kernel, block: Any, X: Any, support: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """``coefficients @ K(X[support], block)``, a tile at a time."""
    scores = np.zeros((len(coefficients), block.shape[0]))
    for start in range(0, len(support), _TILE_COLUMNS):
        tile = slice(start, start + _TILE_COLUMNS)
        scores += coefficients[:, tile] @ kernel_matrix(kernel, take_rows(X, support[tile]), block)
    return scores


def squared_lengths(kernel: Kernel | None, X: Any, rows: np.ndarray) -> np.ndarray:
    """K(x, x) for each of these rows."""
    if kernel is None:
        return np.concatenate([(block * block).sum(axis=1) for block in read_blocks(X, rows)])
    blocks = (take_rows(X, part) for part in split(rows, TILE_ROWS))
    return np.concatenate([kernel_matrix(kernel, A, A).diagonal().copy() for A in blocks])


def scaled_gamma(metric: str, X: Any, rows: np.ndarray) -> float:
    """The gamma under which a kernel does not depend on the unit of X."""
    n_cells = len(rows) * X.shape[1]
    mean = sum(block.sum() for block in read_blocks(X, rows)) / n_cells
    squares = 0.0
    for block in read_blocks(X, rows):
        stored = block.data if sparse.issparse(block) else block
        n_zeros = block.shape[0] * block.shape[1] - stored.size
        squares += np.square(stored - mean).sum() + n_zeros * mean**2
    variance = squares / n_cells
    if variance == 0:
        return 1.0
    if metric in ("laplacian", "chi2"):
        # These two add up lengths, where the others add up squares.
        return float(1 / (X.shape[1] * np.sqrt(variance)))
    return float(1 / (X.shape[1] * variance))
