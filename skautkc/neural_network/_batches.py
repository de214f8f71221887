"""Rows, and how they reach the device in batches without all being copied or made dense."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, repeat
from typing import NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import torch
from scipy import sparse
from skorch.dataset import Dataset
from torch import Tensor
from torch.nn import functional as F

from skautkc._blocks import row_slices
from skautkc._cached import cached
from skautkc._devices import free_gpu_bytes, has_float64, send
from skautkc._vision.images import ImageSource
from skautkc.neural_network._architecture import Architecture, Features, Matrix, MixedMatrix

# The rest of a GPU's free memory is for the model, its optimizer and its activations.
_RESIDENT_SHARE = 0.5
_UPLOAD_CELLS = 2**24
# Many sparse batches are cut and sent at once, since SciPy and a GPU both charge by the call.
_BLOCK_CELLS = 2**19


class SparseRows(NamedTuple):
    """A batch in CSR form, as `torch.nn.functional.embedding_bag` takes it."""

    columns: Tensor
    offsets: Tensor
    values: Tensor

    def times(self, weight: Tensor) -> Tensor:
        """The matrix product."""
        columns, offsets, values = self
        return F.embedding_bag(columns, weight, offsets, mode="sum", per_sample_weights=values)


class MixedRows(NamedTuple):
    """A batch. Its sparse part is a tensor only where a dense batch was given to the module."""

    dense: Tensor | None
    sparse: SparseRows | Tensor


Batch: TypeAlias = Tensor | MixedRows


class Source(Protocol):
    """The inputs of a network, on its device."""

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Batch]:
        """Yield the given rows, in consecutive batches of the given sizes."""


@dataclass(eq=False)
class Rows(Dataset):
    """Some rows of X, picked by position, so that holding some out copies no features."""

    inputs: Matrix
    """All of X: as the user gave it at first, and encoded later."""
    positions: np.ndarray
    codes: np.ndarray
    """The class index of every row of X; -1 for a class that training never saw."""
    weights: np.ndarray | None = None
    """One for every row of X."""
    sample_weight: np.ndarray | None = None
    """The user's, without the classes' weights."""
    groups: np.ndarray | None = None
    """The user's, as numbers."""
    copies: np.ndarray | None = None
    """Equal for the user's rows that are copies of each other."""
    units: np.ndarray | None = None
    """Equal for rows that are held out together: copies, and the members of a group."""
    n_descriptions: int = 0
    """The last rows of the inputs are a codebook's descriptions. They are never held out."""
    source: Source | None = None

    def take(self, positions: np.ndarray) -> Self:
        """These rows to train on, whose weights get a mean of 1."""
        weights = None if self.weights is None else self.weights / self.weights[positions].mean()
        return replace(self, positions=positions, weights=weights)

    def held_out(self, positions: np.ndarray) -> Self:
        """These rows to validate on, where a class's weight does not count."""
        return replace(self, weights=self.sample_weight).take(positions)

    @property
    def n_distinct(self) -> int:
        """How many rows X has, if each of its copies counts once."""
        if self.copies is None or self.groups is not None:
            return len(self.codes) - self.n_descriptions
        return len(np.unique(self.copies))

    @property
    def real_positions(self) -> np.ndarray:
        """Without the descriptions."""
        return self.positions[self.positions < len(self.codes) - self.n_descriptions]

    @property
    def distinct_positions(self) -> np.ndarray:
        """Without the later copies of a row."""
        if self.copies is None:
            return self.positions
        return np.sort(self.positions[np.unique(self.copies[self.positions], return_index=True)[1]])

    def encoded(self, inputs: Features, codes: np.ndarray) -> Self:
        """`inputs` may end in descriptions of these classes. One whose class is -1 is left out."""
        if inputs.shape[0] == len(self.codes):
            return replace(self, inputs=inputs)
        added, ones = len(self.codes) + np.arange(len(codes)), np.ones(len(codes))

        def extended(values: np.ndarray | None, more: np.ndarray) -> np.ndarray | None:
            return None if values is None else np.append(values, more)

        return replace(
            self,
            inputs=inputs,
            positions=np.append(self.positions, added[codes >= 0]),
            codes=np.append(self.codes, codes),
            weights=extended(self.weights, ones),
            sample_weight=extended(self.sample_weight, ones),
            units=extended(self.units, added),
            n_descriptions=len(codes),
        )

    def opened(self, make_source: Callable[[Features], Source]) -> Self:
        return replace(self, source=make_source(self.inputs))

    def read(self, positions: np.ndarray, sizes: Sequence[int]) -> Iterator[Batch]:
        assert self.source is not None
        return self.source.read(positions, sizes)

    def batches(
        self, batch_size: int, device: torch.device, shuffle: np.random.Generator | None = None
    ) -> Iterator[tuple[Batch, Tensor, Tensor | None]]:
        """Yield inputs, class indices and weights, all on the device."""
        order = self.positions if shuffle is None else shuffle.permutation(self.positions)
        sizes = batch_sizes(len(order), batch_size)

        def split(values: np.ndarray) -> tuple[Tensor, ...]:
            return send(torch.from_numpy(values[order]), device).split(sizes)

        weights = repeat(None) if self.weights is None else split(self.weights.astype(np.float32))
        return zip(self.read(order, sizes), split(self.codes), weights, strict=False)

    def __len__(self) -> int:
        return len(self.positions)

    # skorch's scoring callbacks read single rows, and X and y when they do not cache predictions.
    def __getitem__(self, index: int) -> tuple[Batch, int]:
        [inputs] = self.read(self.positions[[index]], [1])
        return inputs[0] if isinstance(inputs, Tensor) else inputs, self.y[index]

    @cached
    def X(self) -> Features:
        return self.inputs[self.positions]

    @cached
    def y(self) -> np.ndarray:
        return self.codes[self.positions]

    @property
    def y_weights(self) -> np.ndarray | None:
        return None if self.weights is None else self.weights[self.positions]


def batch_sizes(n_rows: int, batch_size: int) -> list[int]:
    n_full, rest = divmod(n_rows, batch_size)
    if rest == 1 and n_full:  # BatchNorm cannot train on one row
        return [batch_size] * (n_full - 1) + [batch_size + 1]
    return [batch_size] * n_full + [rest] * (rest > 0)


def source_maker(
    architecture: Architecture, device: torch.device, n_jobs: int | None, reused: bool = False
) -> Callable[[Features], Source]:
    """What makes the fastest source, and pickles with `net_`. `reused`: X is read many times."""
    if architecture.backbone is not None:
        framing = architecture.backbone["framing"]
        return partial(ImageSource, framing=framing, device=device, n_jobs=n_jobs)
    if architecture.has_sparse_part:
        return partial(MixedSource, architecture=architecture.without_module(), device=device)
    keep_float64 = architecture.standardize in (True, "robust")
    return partial(dense_source, device=device, keep_float64=keep_float64, reused=reused)


def dense_source(X: Matrix, *, device: torch.device, keep_float64: bool, reused: bool) -> Source:
    dtype = _batch_type(X.dtype, device) if keep_float64 else np.dtype(np.float32)
    if reused and not sparse.issparse(X) and ResidentSource.fits(X, device, dtype):
        with suppress(torch.OutOfMemoryError):  # another process may have taken the memory since
            return ResidentSource(X, device, dtype)
    return DenseSource(X, device, dtype)


def _batch_type(stored: np.dtype, device: torch.device) -> np.dtype:
    """Float32, unless that would round the stored numbers."""
    is_wide = has_float64(device) and not np.can_cast(stored, np.float32)
    return np.dtype(np.float64 if is_wide else np.float32)


class DenseSource:
    """Streams dense batches of an array, a memmap or a CSR matrix from the CPU."""

    def __init__(self, X: Matrix, device: torch.device, dtype: np.dtype) -> None:
        self.X, self.device, self.dtype = X, device, dtype

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Tensor]:
        is_sparse = sparse.issparse(self.X)
        for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False):
            batch = self.X[rows[start : start + size]]
            batch = np.ascontiguousarray(batch.toarray() if is_sparse else batch, self.dtype)
            yield send(torch.from_numpy(batch), self.device)


class ResidentSource(DenseSource):
    """Holds the whole array on the device, and cuts batches there."""

    def __init__(self, X: np.ndarray, device: torch.device, dtype: np.dtype) -> None:
        super().__init__(X, device, dtype)
        self.resident = torch.empty(X.shape, dtype=getattr(torch, dtype.name), device=device)
        for rows in row_slices(len(X), X.shape[1], _UPLOAD_CELLS):
            self.resident[rows].copy_(torch.from_numpy(np.require(X[rows], dtype, ["C", "W"])))

    @staticmethod
    def fits(X: np.ndarray, device: torch.device, dtype: np.dtype) -> bool:
        size = X.size * dtype.itemsize
        return device.type == "cuda" and size <= _RESIDENT_SHARE * free_gpu_bytes(device)

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[Tensor]:
        for batch in send(torch.from_numpy(rows), self.device).split(list(sizes)):
            yield self.resident.index_select(0, batch)


class MixedSource:
    """Streams `MixedRows`: the architecture's dense and sparse columns, however X is stored."""

    def __init__(self, X: Features, *, architecture: Architecture, device: torch.device) -> None:
        self.X, self.architecture, self.device = X, architecture, device

    def read(self, rows: np.ndarray, sizes: Sequence[int]) -> Iterator[MixedRows]:
        X = self.X.sparse if isinstance(self.X, MixedMatrix) else self.X
        cells = X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1]
        batch_cells = sizes[0] * (cells + len(self.architecture.dense_columns) + 1)
        starts = [0, *accumulate(sizes)]
        for block in row_slices(len(sizes), batch_cells, _BLOCK_CELLS):
            block_rows = rows[starts[block.start] : starts[block.stop]]
            yield from self._batches(block_rows, np.array(sizes[block]))

    def _batches(self, rows: np.ndarray, sizes: np.ndarray) -> Iterator[MixedRows]:
        block: Matrix = self.X[rows]
        if sparse.issparse(block):
            block.eliminate_zeros()  # as in a dense matrix, so that dropout draws the same
        dense, terms = self.architecture.split(block)
        assert terms is not None
        edges = terms.indptr[np.append(0, sizes.cumsum())]
        offsets = terms.indptr[:-1] - edges[:-1].repeat(sizes)
        parts = zip(
            self._split(terms.indices, np.int64, np.diff(edges)),
            self._split(offsets, np.int64, sizes),
            self._split(terms.data, np.float32, np.diff(edges)),
            strict=True,
        )
        dtype = _batch_type(dense.dtype, self.device).type
        numbers = self._split(dense, dtype, sizes) if dense.size else [None] * len(sizes)
        return (MixedRows(n, SparseRows(*part)) for n, part in zip(numbers, parts, strict=True))

    def _split(self, values: np.ndarray, dtype: type, sizes: np.ndarray) -> Sequence[Tensor]:
        tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
        return send(tensor, self.device).split(sizes.tolist())
