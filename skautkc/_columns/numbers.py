"""Columns that are numbers already, and columns that are left out."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from skautkc._columns.cells import as_numbers
from skautkc._columns.rows import row_blocks


@dataclass(frozen=True)
class NumberReader:
    """Numbers, among which the `gap_words` of training, such as "?", are gaps."""

    kind: ClassVar = "number"
    gap_words: tuple[str, ...] = ()

    def read(self, cells: np.ndarray) -> np.ndarray:
        return as_numbers(cells, self.gap_words)[:, None]

    def to_state(self) -> tuple[str, ...]:
        return self.gap_words

    @classmethod
    def from_state(cls, state: tuple[str, ...]) -> "NumberReader":
        return cls(state)


@dataclass(frozen=True)
class Ignored:
    """A column that is never read. Among numbers, it keeps its place as a column of zeros."""

    kind: ClassVar = "ignored"
    keeps_place: bool

    def to_state(self) -> bool:
        return self.keeps_place

    @classmethod
    def from_state(cls, state: bool) -> "Ignored":
        return cls(state)


def constant_columns(matrix: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """A mask of the columns that have one value, or only gaps, in all of `rows`."""
    positions = np.arange(len(matrix)) if rows is None else rows
    first = matrix[positions[0]]
    is_constant = np.ones(matrix.shape[1], dtype=bool)
    for block in row_blocks(len(positions), matrix.shape[1]):
        values = matrix[positions[block]]
        is_constant &= ((values == first) | (np.isnan(values) & np.isnan(first))).all(axis=0)
        if not is_constant.any():
            break
    return is_constant
