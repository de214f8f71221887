"""The compiled pass over the scores that every metric rests on. Prediction never imports it."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic

_CACHE_LINE_BYTES, _PREFETCH_BYTES = 64, 8192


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
def count_ranks(
    scores: np.ndarray, columns: np.ndarray, best: np.ndarray, worst: np.ndarray
) -> bool:
    """Fill `best` and `worst`, and return True, unless the scores have a NaN."""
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
            return False
        best[i] = above + 1
        worst[i] = at_least
    return True
