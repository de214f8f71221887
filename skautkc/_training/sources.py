"""Cuts batches from a matrix of features, without ever copying or densifying all of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from skautkc._devices import free_gpu_bytes, has_float64, send

# The rest of a GPU's free memory is for the model, its optimizer and its activations.
_RESIDENT_SHARE = 0.5
_UPLOAD_CELLS = 2**24

# Dense, or CSR. SciPy has no types, so a union would be checked as the array alone.
Matrix: TypeAlias = Any


class Source(Protocol):
    """The inputs of a network, on its device."""

    X: Any

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Any]:
        """Yield the given rows, in consecutive batches of the given sizes."""


SourceFactory = Callable[[Any], Source]


class SparseRows(NamedTuple):
    """A batch in CSR form, as `torch.nn.functional.embedding_bag` takes it."""

    columns: Tensor
    offsets: Tensor
    values: Tensor


def feature_source(
    X: Any, *, device: torch.device, keep_sparse: bool, keep_float64: bool, reused: bool
) -> Source:
    """The fastest source for an array or a CSR matrix. `reused`: it will be read many times."""
    dtype = batch_type(X.dtype, device) if keep_float64 else np.dtype(np.float32)
    if sparse.issparse(X):
        return SparseSource(X, device) if keep_sparse else DensifyingSource(X, device, dtype)
    if reused and ResidentSource.fits(X, device, dtype):
        with suppress(torch.OutOfMemoryError):  # another process may have taken the memory since
            return ResidentSource(X, device, dtype)
    return DenseSource(X, device, dtype)


def batch_type(stored: np.dtype, device: torch.device) -> np.dtype:
    """Float32, unless that would round the stored numbers."""
    is_wide = has_float64(device) and not np.can_cast(stored, np.float32)
    return np.dtype(np.float64 if is_wide else np.float32)


def split_rows(rows: np.ndarray, sizes: Sequence[int]) -> Iterator[np.ndarray]:
    start = 0
    for size in sizes:
        yield rows[start : start + size]
        start += size


class DenseSource:
    """Streams batches of an array or a memmap from the CPU."""

    def __init__(self, X: Any, device: torch.device, dtype: np.dtype) -> None:
        self.X, self.device, self.dtype = X, device, dtype

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Any]:
        for batch in split_rows(rows, sizes):
            yield self._tensor(self.X[batch])

    def _tensor(self, batch: np.ndarray) -> Tensor:
        return send(torch.from_numpy(np.ascontiguousarray(batch, self.dtype)), self.device)


class ResidentSource(DenseSource):
    """Holds the whole array on the device, and cuts batches there."""

    def __init__(self, X: np.ndarray, device: torch.device, dtype: np.dtype) -> None:
        super().__init__(X, device, dtype)
        self.resident = torch.empty(X.shape, dtype=getattr(torch, dtype.name), device=device)
        step = max(1, _UPLOAD_CELLS // X.shape[1])
        for start in range(0, len(X), step):
            block = np.require(X[start : start + step], dtype, ["C", "W"])
            self.resident[start : start + step].copy_(torch.from_numpy(block))

    @staticmethod
    def fits(X: np.ndarray, device: torch.device, dtype: np.dtype) -> bool:
        size = X.size * dtype.itemsize
        return device.type == "cuda" and size <= _RESIDENT_SHARE * free_gpu_bytes(device)

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Tensor]:
        for batch in send(torch.from_numpy(rows), self.device).split(list(sizes)):
            yield self.resident.index_select(0, batch)


class DensifyingSource(DenseSource):
    """Streams a CSR matrix as dense batches."""

    def _tensor(self, batch: Any) -> Tensor:
        return super()._tensor(batch.astype(self.dtype, copy=False).toarray())


class SparseSource:
    """Streams a CSR matrix as `SparseRows`."""

    def __init__(self, X: Any, device: torch.device) -> None:
        self.X, self.device = X, device

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[SparseRows]:
        for batch_rows in split_rows(rows, sizes):
            batch = self.X[batch_rows]
            parts = (
                batch.indices.astype(np.int64),
                batch.indptr[:-1].astype(np.int64),
                batch.data.astype(np.float32),
            )
            yield SparseRows(*(send(torch.from_numpy(part), self.device) for part in parts))
