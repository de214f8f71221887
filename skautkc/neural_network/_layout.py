"""How the columns of a network's input are split, scaled and extended."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import nn

from skautkc.neural_network._input_layers import Clip, Rescale, SplitColumns, Waves


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    is_mixed: bool
    """Whether the input comes as a dense and a sparse matrix. Otherwise the columns index one."""
    dense_columns: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    clip: Clip
    sparse_columns: np.ndarray
    sparse_scale: np.ndarray
    sparse_unit: float
    """The scale of an ordinary sparse column."""
    entries_per_row: float
    """Of the sparse columns."""
    gap_columns: np.ndarray
    """Those among the dense columns that had gaps, and so get an indicator."""
    wave_columns: np.ndarray
    wave_frequencies: np.ndarray

    @property
    def has_sparse_part(self) -> bool:
        return self.is_mixed or len(self.sparse_columns) > 0

    @property
    def dense_width(self) -> int:
        """After the layers."""
        return len(self.dense_columns) + len(self.gap_columns) + 2 * len(self.wave_columns)

    def layers(self) -> dict[str, nn.Module]:
        """Their names are part of the stored format."""
        layers: dict[str, nn.Module] = {}
        if self.has_sparse_part and not self.is_mixed:
            layers["columns"] = SplitColumns(self.dense_columns, self.sparse_columns)
        layers["standardize"] = Rescale(
            self.center, self.scale, self.sparse_scale, self.gap_columns, self.clip
        )
        if len(self.wave_columns):
            layers["waves"] = Waves(self.wave_columns, self.wave_frequencies)
        return layers

    def to_state(self) -> dict[str, object]:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)
