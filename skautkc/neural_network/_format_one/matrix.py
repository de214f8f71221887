"""Passes over a matrix of features that hold only a block of rows at a time."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from skautkc._training.sources import Matrix

_BLOCK_CELLS = 2**18


def _blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    step = max(1, _BLOCK_CELLS // n_columns)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _row_blocks(X: Matrix, positions: np.ndarray) -> Iterator[Matrix]:
    cells_per_row = X.nnz // X.shape[0] + 1 if sparse.issparse(X) else X.shape[1]
    return (X[positions[block]] for block in _blocks(len(positions), cells_per_row))


def check_finite(X: Matrix) -> None:
    cells = X.data[:, None] if sparse.issparse(X) else X
    for block in _blocks(*cells.shape):
        is_finite = np.isfinite(cells[block])
        if is_finite.all():
            continue
        row, column = np.argwhere(~is_finite)[0] + (block.start, 0)
        kind = "NaN" if np.isnan(cells[row, column]) else "infinity"
        if sparse.issparse(X):
            row, column = np.searchsorted(X.indptr, row, side="right") - 1, X.indices[row]
        raise ValueError(
            f"Input X contains {kind}, first in row {row}, column {column}. Replace such values, "
            "for example with sklearn.impute.SimpleImputer in a Pipeline."
        )


def shrinking_scale(X: Matrix, positions: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude in the given rows, but at least 1."""
    scale = np.ones(X.shape[1])
    for rows in _row_blocks(X, positions):
        if sparse.issparse(rows):
            np.maximum.at(scale, rows.indices, np.abs(rows.data, dtype=float))
        else:
            np.maximum(scale, np.abs(rows, dtype=float).max(0), out=scale)
    return scale


def typical_row_norm(X: Matrix, is_shrunk: bool) -> float:
    """The root mean square of a CSR matrix's row lengths, to the nearest power of two."""
    positions = np.arange(X.shape[0])
    scale = shrinking_scale(X, positions) if is_shrunk else np.ones(X.shape[1])
    squares = (np.square(r.data / scale[r.indices]).sum() for r in _row_blocks(X, positions))
    mean_square = sum(squares) / X.shape[0]
    return 2.0 ** round(np.log2(mean_square) / 2) if 0 < mean_square < np.inf else 1.0


def mean_and_scale(
    X: Matrix, positions: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and standard deviation over the given rows; 1 if constant."""

    def dense(rows: np.ndarray) -> np.ndarray:
        return (X[rows].toarray() if sparse.issparse(X) else X[rows]).astype(np.float64, copy=False)

    shares = np.ones(len(positions)) if weights is None else weights[positions]
    shares = shares / shares.sum()
    # Sums are taken around a typical row, so that a large mean does not swallow the variance.
    origin = dense(positions[[shares.argmax()]])[0]
    shift, square = np.zeros((2, X.shape[1]))
    for block in _blocks(len(positions), X.shape[1]):
        deviations = dense(positions[block])
        deviations -= origin
        shift += shares[block] @ deviations
        square += shares[block] @ np.square(deviations, out=deviations)
    mean, scale = origin + shift, np.sqrt((square - shift**2).clip(min=0))
    rounding_noise = 4 * np.finfo(np.result_type(X.dtype, np.float32)).eps * np.abs(mean)
    return mean, np.where(scale > rounding_noise, scale, 1.0)
