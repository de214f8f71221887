"""A column of categories as codes."""

from collections import Counter
from functools import cached_property
from typing import ClassVar

import numpy as np

from skautkc._columns.cells import as_strings, parse_number
from skautkc._columns.strings import PackedStrings, pack, unpack

_TRUTHS = {"false": 0.0, "true": 1.0}


class CategoryReader:
    """Codes from 1 for the values that training saw twice, of which a gap can be one.

    Values seen once share code 0 with unseen ones, so that a model learns what a new value means.
    """

    kind: ClassVar = "category"

    def __init__(self, values: list[str]) -> None:
        self.codes = {value: code for code, value in enumerate(values, start=1)}

    @classmethod
    def fit(cls, cells: np.ndarray) -> "CategoryReader":
        counts = Counter(as_strings(cells))
        return cls(sorted(value for value, count in counts.items() if count > 1))

    @property
    def n_codes(self) -> int:
        return len(self.codes) + 1

    def read(self, cells: np.ndarray) -> np.ndarray:
        strings = as_strings(cells)
        codes = np.array([self.codes.get(string, 0) for string in strings], dtype=np.int64)
        if cells.dtype.kind in "fiub":
            # A CSV reader may turn "007" into 7, and one gap turns booleans into floats.
            for row in np.flatnonzero(codes == 0):
                codes[row] = self._codes_of_numbers.get(cells[row].item(), 0)
        return codes

    @cached_property
    def _codes_of_numbers(self) -> dict[float | None, int]:
        return {
            _TRUTHS.get(value.lower(), parse_number(value)): code
            for value, code in self.codes.items()
            if len(value) < 16
        }

    def to_state(self) -> PackedStrings:
        return pack(self.codes)

    @classmethod
    def from_state(cls, state: PackedStrings) -> "CategoryReader":
        return cls(unpack(state))
