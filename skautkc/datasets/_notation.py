"""What the cells of a file's columns mean, with one format for each column.

`skautkc._written` reads a column's distinct cells. For speed, Arrow converts the columns that are
plainly numbers.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skautkc._written import (
    CLOCK,
    FLAGS,
    GAP_WORDS,
    NumberFormat,
    Spelling,
    find_number_format,
    fitting_marks,
)
from skautkc.datasets._cells import UNUSED
from skautkc.datasets._request import Request

_MAX_STRAYS = 8
_NAN = pa.scalar("NaN", pa.large_string())
_PLAIN_CELL = r"(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d+)?|NaN)"
_PLAIN_COLUMN = f"^{_PLAIN_CELL}({UNUSED}{_PLAIN_CELL})*$"
# What is sought in a column of plain numbers.
_SIGNS = {
    "fraction": r"\.",
    "respelt": r"\.\d*0\b",  # 1.0 comes back otherwise, as a gap word does
    "tenths": r"\.\d\b",
    "padded": r"\.\d+0\b",  # 1.10 beside 1.1 may be a code
    "clear": r"\.(\d\d?\b|\d{4}|\d+[eE])|(\b0|\d{4})\.",  # unlike 1.623, which may be 1623
    "measured": r"\.0\d\b|\.\d{3}|-",  # 1.05, 0.125 or -1, unlike most codes
}

Signs = dict[str, np.ndarray]  # for each column, whether a cell shows the sign


class Reading(NamedTuple):
    """What the distinct cells of a column mean."""

    numbers: np.ndarray
    is_word: np.ndarray
    dtype: type
    doubt: str = ""
    spelling: Spelling = Spelling()


class Notation:
    """How a file writes its numbers, as far as its first rows show."""

    def __init__(self, request: Request, delimiter: str, sample: Iterable[str]) -> None:
        self.request, self.delimiter = request, delimiter
        marked = ((cell, fitting_marks(cell)) for cell in set(sample) if re.search(r"[.,]\d", cell))
        marks = {mark for cell, mark in marked if len(mark) == 1 == cell.count(mark)}
        self.shown = request.decimal or (marks.pop() if len(marks) == 1 else None)
        self.plain_mark = request.decimal or ("." if delimiter == "," else self.shown or ".")
        self.gaps = GAP_WORDS.union(request.na_values)

    def convert(self, cells: pa.Array, n_rows: int) -> tuple[np.ndarray, Signs]:
        """Cells that come column by column, as a matrix. It has NaN for a column with a word."""
        cells, n_columns = pc.ascii_trim_whitespace(cells), len(cells) // n_rows
        is_gap = np.asarray(pc.is_in(cells, pa.array(self.gaps, cells.type)))
        is_gap_word = is_gap & (np.asarray(pc.binary_length(cells)) > 0)
        if self.plain_mark == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        cells = pc.if_else(is_gap, _NAN, cells) if is_gap.any() else cells
        # One search of a whole column is much faster than one of each cell.
        columns = pa.LargeListArray.from_arrays(np.arange(n_columns + 1) * n_rows, cells)
        columns = pc.binary_join(columns, pa.scalar(UNUSED, cells.type))
        is_plain = np.asarray(pc.match_substring_regex(columns, _PLAIN_COLUMN))
        is_plain = is_plain & (np.asarray(pc.count_substring(columns, UNUSED)) == n_rows - 1)
        columns = pc.if_else(is_plain, columns, _NAN)
        signs = {key: np.array(pc.match_substring_regex(columns, _SIGNS[key])) for key in _SIGNS}
        signs["word"], signs["number"] = ~is_plain, np.any(~is_gap.reshape(n_columns, -1), axis=1)
        signs["respelt"] |= is_gap_word.reshape(n_columns, -1).any(axis=1)
        signs["respelt"] |= signs["fraction"] & (self.plain_mark == ",")
        numbers = np.full((n_columns, n_rows), np.nan)
        plain = cells.filter(is_plain.repeat(n_rows)).cast(pa.float64())
        numbers[is_plain] = np.reshape(plain, (-1, n_rows))
        return numbers.T, signs

    def are_plain(self, signs: Signs) -> np.ndarray:
        """The columns for which `convert` gives what `read` would."""
        may_be_grouped = signs["fraction"] & ~signs["clear"] & (self.request.decimal is None)
        may_be_words = signs["respelt"] & ~signs["number"]  # such as NA and None
        return ~(
            signs["word"] | may_be_words | may_be_grouped | (signs["tenths"] & signs["padded"])
        )

    def read(self, cells: list[str], deciding: np.ndarray) -> Reading:
        """Distinct cells, in the format of those at `deciding`, of which a few may be words."""
        first = [cells[index] for index in deciding[:200]]
        is_text = len(first) == 200 and not find_number_format(first, max_strays=100, decimal=".")
        if is_text and self.request.as_frame:  # which spares reading every text
            return Reading(np.full(len(cells), np.nan), np.zeros(len(cells), bool), object)
        cells = ["" if cell in self.gaps else cell for cell in map(str.strip, cells)]
        filled, doubt = list(filter(None, (cells[index] for index in deciding))), ""
        try:
            found = self._find_format(filled, self._likely_mark(filled))
        except ValueError as error:  # which matters only if the column turns out to be numbers
            found, doubt = self._find_format(filled, "."), str(error)
        if not (found or self.request.as_frame or FLAGS.keys() & map(str.lower, filled)):
            found = NumberFormat(self.plain_mark)  # so that the error names the right cell
        if found is None or (found.unit == CLOCK and self.request.as_frame):
            values = [FLAGS.get(cell.lower()) if cell else np.nan for cell in cells]
            dtype: type = bool if filled else object
        else:
            values = list(map(found.read, cells))
            dtype = float if any(found.decimal in cell for cell in filled) else int
        numbers, is_word = np.array(values, float), np.array([value is None for value in values])
        if found and found.unit == "%":  # 0.5 beside 50% may be on another scale
            is_word |= (abs(numbers) > 0) & ["%" not in cell for cell in cells]
        marked = [] if self.request.decimal else [c for c in filled if "." in c or "," in c]
        is_guess = bool(marked) and all(fitting_marks(cell) == ".," for cell in marked)
        return Reading(numbers, is_word, dtype, doubt, Spelling(*found or (".", ""), is_guess))

    def _likely_mark(self, cells: list[str]) -> str | None:
        if self.request.decimal or any("," in cell for cell in cells):
            return self.shown
        is_mixed = any(cell.isdecimal() and cell != "0" for cell in cells)
        mark = "." if self.delimiter == "," else self.shown
        # Who writes 44 for a whole number does not write 2.090 for a fraction.
        is_padded = is_mixed and any(re.search(r"\.\d\d0$", cell) for cell in cells)
        return None if mark == "." and is_padded else mark

    def _find_format(self, cells: list[str], mark: str | None) -> NumberFormat | None:
        if cells and set(cells) <= {"inf", "-inf"}:
            return NumberFormat()
        codes, given = self.request.as_frame, self.request.decimal
        found = find_number_format(cells, max_strays=_MAX_STRAYS, decimal=mark, codes=codes)
        return found._replace(decimal=given) if found and given else found
