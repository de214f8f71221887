"""Reading training rows a block at a time, so that X is never converted or copied whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

SAMPLINGS = ("replacement", "reshuffle", "single_pass")

# Products of four such numbers still fit in a float.
SMALLEST, LARGEST = 1e-75, 1e75

_BLOCK_CELLS = 2**18
_STEPS_PER_DRAW = 2**16


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """A float64 copy of some rows: an array, or a CSR array with no repeated entries."""
    if not sparse.issparse(X):
        return np.asarray(X[rows], dtype=np.float64)
    block = sparse.csr_array(X[rows], dtype=np.float64)
    block.sum_duplicates()
    return block


def stack_rows(top: Any, bottom: Any) -> Any:
    if sparse.issparse(top) or sparse.issparse(bottom):
        return sparse.vstack([sparse.csr_array(top), sparse.csr_array(bottom)], format="csr")
    return np.vstack([top, bottom])


def entries_per_row(X: Any) -> int:
    return 1 + (X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1])


def block_size(cells_per_row: int) -> int:
    """How many rows of this width fit in a buffer about as large as the cache."""
    return max(1, _BLOCK_CELLS // cells_per_row)


def split(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def read_blocks(X: Any, rows: np.ndarray) -> Iterator[Any]:
    return (take_rows(X, block) for block in split(rows, block_size(entries_per_row(X))))


def check_magnitude(X: Any, rows: np.ndarray) -> None:
    """Refuse values whose squares would overflow, or all vanish."""
    largest = max(abs(block).max() for block in read_blocks(X, rows))
    if largest > LARGEST or 0 < largest < SMALLEST:
        raise ValueError(
            f"The largest value in X has size {largest:.3g}, outside the range that training can "
            f"handle, {SMALLEST:g} to {LARGEST:g}. Rescale X, for example with MaxAbsScaler."
        )


def draw_rows(
    rows: np.ndarray, n_epochs: int, replace: bool, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The rows to step on, in order. Short epochs come several at a time."""
    epochs_per_draw = max(1, _STEPS_PER_DRAW // len(rows))
    for done in range(0, n_epochs, epochs_per_draw):
        count = min(epochs_per_draw, n_epochs - done)
        if replace:
            yield rng.choice(rows, count * len(rows))
        else:
            yield rng.permuted(np.tile(rows, (count, 1)), axis=1).ravel()
