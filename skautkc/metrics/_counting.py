"""The one pass over the scores that every metric rests on."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic

# Scores that must be converted first pass through a buffer small enough to stay in the cache.
_BUFFER_CELLS = 2**18
_CACHE_LINE_BYTES, _PREFETCH_BYTES = 64, 8192


def rank_range(
    scores: np.ndarray, columns: np.ndarray, first_row: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The best and the worst rank that each row's given column has among its ties.

    `first_row` is where these rows start in the user's input, for the error about NaN.
    """
    n_rows, n_classes = scores.shape
    best, worst = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    dtype = _comparable_dtype(scores.dtype)
    is_ready = scores.dtype == dtype and scores.flags.c_contiguous
    step = max(1, n_rows if is_ready else _BUFFER_CELLS // n_classes)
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


@intrinsic
def _prefetch(_typing_context: Any, address: Any) -> Any:
    """Ask the CPU to start loading `address`. Only a hint: an invalid address is ignored."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        read, keep_close, data_cache = int32(0), int32(3), int32(1)
        target = builder.inttoptr(arguments[0], pointer)
        builder.call(prefetch, [target, read, keep_close, data_cache])

    return numba.void(address), generate


@numba.njit(cache=True, nogil=True)
def _count(scores: np.ndarray, columns: np.ndarray, best: np.ndarray, worst: np.ndarray) -> int:
    """Fill `best` and `worst`. Returns the first row with a NaN, or -1."""
    for i in range(scores.shape[0]):
        row = scores[i]
        # The CPU's own prefetcher loses its way at the ends of rows, which can triple the time.
        ahead = np.intp(row.ctypes.data) + _PREFETCH_BYTES
        for offset in range(0, min(row.nbytes, _PREFETCH_BYTES), _CACHE_LINE_BYTES):
            _prefetch(ahead + offset)  # type: ignore[call-arg]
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
