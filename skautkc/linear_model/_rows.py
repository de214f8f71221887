"""Rows and their inner products, a block at a time, so that X is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.metrics.pairwise import pairwise_kernels

from skautkc._blocks import row_slices

Matrix: TypeAlias = np.ndarray | sparse.csr_array | sparse.csr_matrix

# Products of four such numbers still fit in a float.
SMALLEST, LARGEST = 1e-75, 1e75

TILE_ROWS = 256
_TILE_CELLS = 2**18  # No kernel matrix is ever larger.


class Rows:
    """Some rows of X, or of ``(X - mean) / scale``. Nothing is copied until they are read."""

    def __init__(
        self,
        X: Matrix,
        positions: np.ndarray | None = None,
        mean: np.ndarray | None = None,
        scale: np.ndarray | None = None,
    ) -> None:
        self.X, self.mean, self.scale = X, mean, scale
        self.positions = np.arange(X.shape[0]) if positions is None else positions
        self.n_columns = X.shape[1]
        self.is_sparse = sparse.issparse(X) and scale is None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.X, self.positions[rows], self.mean, self.scale)

    @property
    def width(self) -> int:
        """The entries of a typical row, with the intercept's."""
        return 1 + (self.X.size // self.X.shape[0] if self.is_sparse else self.n_columns)

    def read(self) -> Matrix:
        """A float64 copy: an array, or a CSR array with no repeated entries."""
        if self.is_sparse:
            block = sparse.csr_array(self.X[self.positions], dtype=np.float64)
            block.sum_duplicates()
            return block
        block = np.asarray(as_dense(self.X[self.positions]), dtype=np.float64)
        if self.scale is not None:
            block -= self.mean
            block /= self.scale
        return block

    def blocks(self) -> Iterator[Matrix]:
        return (self[part].read() for part in row_slices(len(self), self.width))


def as_dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def tiles(n_rows: int, width: int) -> Iterator[slice]:
    """Slices that about fill the cache, but have enough rows for a fast product however wide."""
    return row_slices(n_rows, min(width, _TILE_CELLS // TILE_ROWS), _TILE_CELLS)


def check_magnitude(rows: Rows) -> None:
    """Refuse values whose squares would overflow, or all vanish."""
    largest = max(abs(block).max() for block in rows.blocks())
    if largest > LARGEST or 0 < largest < SMALLEST:
        raise ValueError(
            f"The largest value in X has size {largest:.3g}, outside the range that training can "
            f"handle, {SMALLEST:g} to {LARGEST:g}. Rescale X, for example with MaxAbsScaler."
        )


def measure_columns(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and its mean distance from its median over the cells that differ from it.

    Unlike a standard deviation, that does not blow up a column that is seldom used, such as a rare
    category or a pixel at the border, and one outlier hardly moves it.
    """
    median = np.median(rows[:: len(rows) // 1000 + 1].read(), axis=0, overwrite_input=True)
    shifts, distances, counts = np.zeros((3, rows.n_columns))
    for block in rows.blocks():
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
    """The fields are the arguments of `pairwise_kernels`."""

    metric: str
    gamma: float | None
    degree: int
    coef0: float

    def between(self, A: Matrix, B: Matrix) -> np.ndarray:
        if self.metric == "laplacian":
            A, B = _with_short_indices(A), _with_short_indices(B)
        # The estimator has checked its input once; checking each tile again takes much of the time.
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return pairwise_kernels(A, B, filter_params=True, **vars(self))

    def add_scores(self, scores: np.ndarray, weights: np.ndarray, vectors: Rows, X: Rows) -> None:
        """``scores += weights @ K(vectors, X)``, a tile at a time."""
        for down in tiles(len(vectors), max(len(X), X.width)):
            part = vectors[down].read()
            for across in tiles(len(X), max(part.shape[0], X.width)):
                scores[:, across] += weights[:, down] @ self.between(part, X[across].read())


def _with_short_indices(A: Matrix) -> Matrix:
    """scikit-learn's sparse Manhattan distance needs 32-bit indices, which csr_matrix prefers."""
    if isinstance(A, np.ndarray):
        return A
    return sparse.csr_matrix((A.data, A.indices, A.indptr), A.shape)


def squared_lengths(rows: Rows, kernel: Kernel | None) -> np.ndarray:
    """K(x, x) for each row."""
    with np.errstate(over="ignore", invalid="ignore"):
        if kernel is None:
            parts = [(block * block).sum(axis=1) for block in rows.blocks()]
        else:
            blocks = (rows[part].read() for part in row_slices(len(rows), 1, TILE_ROWS))
            parts = [kernel.between(A, A).diagonal().copy() for A in blocks]
    squares = np.concatenate(parts)
    if not np.isfinite(squares).all():
        raise ValueError("The kernel overflows on X. Lower gamma or degree, or scale X down.")
    return squares


def variance(rows: Rows) -> float:
    """That of all the cells together."""
    n_cells = len(rows) * rows.n_columns
    mean = sum(block.sum() for block in rows.blocks()) / n_cells
    squares = 0.0
    for block in rows.blocks():
        stored = block if isinstance(block, np.ndarray) else block.data
        n_zeros = block.shape[0] * block.shape[1] - stored.size
        squares += np.square(stored - mean).sum() + n_zeros * mean**2
    return float(squares / n_cells)
