"""The layers that bring raw columns into shape. They have no weights to train."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from skautkc._columns.scaling import SOFT_CLIP
from skautkc._training.mixed import MixedRows
from skautkc._training.sources import SparseRows

Clip = Literal["soft", "hard", "none"]
_HARD_CLIP = 8.0
_WAVE_HEIGHT = 0.6


class SplitColumns(nn.Module):
    """Splits dense rows into the numbers and the columns that are mostly zeros."""

    __module__ = "skautkc.neural_network"
    dense_columns: Tensor
    sparse_columns: Tensor

    def __init__(self, dense_columns: np.ndarray, sparse_columns: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("dense_columns", torch.tensor(dense_columns))
        self.register_buffer("sparse_columns", torch.tensor(sparse_columns))

    def forward(self, inputs: Tensor | MixedRows) -> MixedRows:
        if isinstance(inputs, MixedRows):
            return inputs
        dense = inputs.index_select(1, self.dense_columns) if len(self.dense_columns) else None
        return MixedRows(dense, inputs.index_select(1, self.sparse_columns).float().nan_to_num())


class Rescale(nn.Module):
    """Scales numbers and clips their outliers. A gap becomes 0, and may set an indicator.

    It subtracts `mean` in the input's type, so float64 keeps a small spread around a large value.
    Sparse columns are only divided by `sparse_scale`, which keeps zeros zero.
    """

    __module__ = "skautkc.neural_network"
    mean: Tensor
    scale: Tensor
    sparse_scale: Tensor
    gap_columns: Tensor

    def __init__(
        self,
        mean: np.ndarray,
        scale: np.ndarray,
        sparse_scale: np.ndarray,
        gap_columns: np.ndarray,
        clip: Clip,
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))
        self.register_buffer("sparse_scale", torch.tensor(sparse_scale, dtype=torch.float32))
        self.register_buffer("gap_columns", torch.tensor(gap_columns))
        self.clip = clip
        is_unscaled = not mean.any() and bool((scale == 1).all())
        self._only_fills_gaps = is_unscaled and clip == "none" and not len(gap_columns)

    def forward(self, inputs: Tensor | MixedRows) -> Tensor | MixedRows:
        if not isinstance(inputs, MixedRows):
            return self._numbers(inputs)
        dense, terms = inputs
        if isinstance(terms, SparseRows):
            values = terms.values / self.sparse_scale[terms.columns]
            terms = terms._replace(values=self._bounded(values))
        else:
            terms = self._bounded(terms / self.sparse_scale)
        return MixedRows(None if dense is None else self._numbers(dense), terms)

    def _numbers(self, raw: Tensor) -> Tensor:
        if self._only_fills_gaps:
            return raw.float().nan_to_num(0.0, torch.inf, -torch.inf)
        scaled = (raw - self.mean.to(raw.dtype)).div_(self.scale.to(raw.dtype)).float()
        scaled = scaled.nan_to_num(0.0, torch.inf, -torch.inf)
        if self.clip == "soft":
            scaled = SOFT_CLIP * (scaled / SOFT_CLIP).tanh()
        else:
            scaled = self._bounded(scaled)
        if not len(self.gap_columns):
            return scaled
        return torch.cat([scaled, raw.index_select(1, self.gap_columns).isnan().float()], 1)

    def _bounded(self, values: Tensor) -> Tensor:
        return values if self.clip == "none" else values.clamp(-_HARD_CLIP, _HARD_CLIP)

    def extra_repr(self) -> str:
        return f"clip={self.clip!r}"


class Waves(nn.Module):
    """Appends the sine and the cosine of some scaled numbers, each at its own frequency."""

    __module__ = "skautkc.neural_network"
    columns: Tensor
    frequencies: Tensor

    def __init__(self, columns: np.ndarray, frequencies: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("frequencies", torch.tensor(frequencies))

    def forward(self, inputs: Tensor | MixedRows) -> Tensor | MixedRows:
        if not isinstance(inputs, MixedRows):
            return self._append(inputs)
        return inputs if inputs.dense is None else inputs._replace(dense=self._append(inputs.dense))

    def _append(self, numbers: Tensor) -> Tensor:
        angles = numbers.index_select(1, self.columns) * self.frequencies
        return torch.cat([numbers, _WAVE_HEIGHT * angles.sin(), _WAVE_HEIGHT * angles.cos()], 1)


class Densify(nn.Module):
    """Joins numbers and sparse columns into one dense batch, for a module that takes no other."""

    __module__ = "skautkc.neural_network"

    def __init__(self, n_sparse_columns: int) -> None:
        super().__init__()
        self.n_sparse_columns = n_sparse_columns

    def forward(self, inputs: MixedRows) -> Tensor:
        dense, terms = inputs
        if isinstance(terms, SparseRows):
            columns, offsets, values = terms
            entries = torch.arange(len(values), device=values.device)
            rows = torch.searchsorted(offsets, entries, right=True) - 1
            terms = values.new_zeros(len(offsets), self.n_sparse_columns)
            terms[rows, columns] = values
        return terms if dense is None else torch.cat([dense, terms], 1)
