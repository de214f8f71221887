"""The one pass over the scores that every metric rests on."""

import numba
import numpy as np

# Scores that must be converted first pass through a buffer small enough to stay in the cache.
_BUFFER_CELLS = 2**18


def rank_range(
    scores: np.ndarray, columns: np.ndarray, first_row: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The best and the worst rank that each row's given column has among its ties.

    `first_row` is where these rows start in the user's input, for the error about NaN.
    """
    n_rows, n_classes = scores.shape
    best, worst = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    dtype = _comparable_dtype(scores.dtype)
    step = max(1, _BUFFER_CELLS // n_classes)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        block = np.ascontiguousarray(scores[rows], dtype=dtype)
        nan_row = _count(block, columns[rows], best[rows], worst[rows])
        if nan_row >= 0:
            raise nan_scores_error(first_row + start + nan_row)
    return best, worst


def nan_scores_error(row: int) -> ValueError:
    return ValueError(
        f"The scores contain NaN, first in row {row}, so the classes cannot be ranked. The model "
        "has diverged, or its input had missing values."
    )


def _comparable_dtype(dtype: np.dtype) -> np.dtype:
    """A type that the compiled loop takes, and in which distinct scores stay distinct."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


@numba.njit(cache=True, nogil=True)
def _count(scores: np.ndarray, columns: np.ndarray, best: np.ndarray, worst: np.ndarray) -> int:
    """Fill `best` and `worst`. Returns the first row with a NaN, or -1."""
    for i in range(scores.shape[0]):
        row = scores[i]
        own = row[columns[i]]
        # Counters as narrow as float32 let the loop vectorise at full width.
        above = at_least = nans = np.int32(0)
        for j in range(row.shape[0]):
            above = np.int32(above + (row[j] > own))
            at_least = np.int32(at_least + (row[j] >= own))
            nans = np.int32(nans + (row[j] != row[j]))
        if nans:
            return i
        best[i] = above + 1
        worst[i] = at_least
    return -1
