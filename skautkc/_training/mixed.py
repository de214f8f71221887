"""Inputs that are part numbers and part sparse, such as prices beside categories and words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from skautkc._devices import send
from skautkc._training.sources import Matrix, SparseRows, batch_type

# Many batches are cut and sent at once, since SciPy and a GPU both charge by the call.
_BLOCK_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class MixedMatrix:
    dense: np.ndarray
    """Numbers, and after them any embeddings."""
    sparse: sparse.csr_array
    n_numbers: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.dense.shape[1] + self.sparse.shape[1]

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: np.ndarray) -> "MixedMatrix":
        return MixedMatrix(self.dense[rows], self.sparse[rows], self.n_numbers)


Features: TypeAlias = Matrix | MixedMatrix


class MixedRows(NamedTuple):
    """A batch. Its sparse part is a tensor only where a dense batch was given to the module."""

    dense: Tensor | None
    sparse: SparseRows | Tensor


class MixedSource:
    """Streams `MixedRows`. From one matrix, however it is stored, it takes the given columns."""

    def __init__(
        self,
        X: Features,
        *,
        dense_columns: np.ndarray,
        sparse_columns: np.ndarray,
        device: torch.device,
    ) -> None:
        self.X, self.device = X, device
        self.dense_columns, self.sparse_columns = dense_columns, sparse_columns

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[MixedRows]:
        X = self.X.sparse if isinstance(self.X, MixedMatrix) else self.X
        cells = X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1]
        step = max(1, _BLOCK_CELLS // (sizes[0] * (cells + len(self.dense_columns) + 1)))
        starts = [0, *accumulate(sizes)]
        for first in range(0, len(sizes), step):
            edges = np.array(starts[first : first + step + 1])
            yield from self._batches(rows[edges[0] : edges[-1]], np.diff(edges))

    def _batches(self, rows: np.ndarray, sizes: np.ndarray) -> Iterator[MixedRows]:
        dense, terms = self._parts(self.X[rows])
        edges = terms.indptr[np.append(0, sizes.cumsum())]
        offsets = terms.indptr[:-1] - edges[:-1].repeat(sizes)
        parts = zip(
            self._split(terms.indices, np.int64, np.diff(edges)),
            self._split(offsets, np.int64, sizes),
            self._split(terms.data, np.float32, np.diff(edges)),
            strict=True,
        )
        dtype = batch_type(dense.dtype, self.device).type
        numbers = self._split(dense, dtype, sizes) if dense.size else [None] * len(sizes)
        return (MixedRows(n, SparseRows(*part)) for n, part in zip(numbers, parts, strict=True))

    def _parts(self, block: Features) -> tuple[np.ndarray, sparse.csr_array]:
        if isinstance(block, MixedMatrix):
            return block.dense, block.sparse
        if not sparse.issparse(block):
            terms = np.nan_to_num(block[:, self.sparse_columns].astype(np.float32))
            return block[:, self.dense_columns], sparse.csr_array(terms)
        block.eliminate_zeros()  # as in a dense matrix, so that dropout draws the same
        if np.array_equal(self.sparse_columns, np.arange(block.shape[1])):
            return np.empty(0), block
        return block[:, self.dense_columns].toarray(), block[:, self.sparse_columns]

    def _split(self, values: np.ndarray, dtype: type, sizes: np.ndarray) -> Sequence[Tensor]:
        tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
        return send(tensor, self.device).split(sizes.tolist())
