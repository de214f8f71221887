"""From the cells of a text table to numbers and strings."""

import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import TYPE_CHECKING

import numpy as np

from skautkc.datasets._pandas import import_pandas
from skautkc.datasets._text_blocks import Block
from skautkc.datasets._text_file import TextOptions

if TYPE_CHECKING:
    import pandas as pd

THOUSANDS = ".,' \u2019\xa0\u202f"
FLAGS = ("true", "false")
_FLAG_VALUES = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "0"], 0.0),
}
# Digits that a number would not keep: leading zeros, or more than a float holds.
_CODE = re.compile(r"0\d.*|\d{16,}")


class CellReader:
    """Says what a cell's value is. With `keep_codes`, one such as 007 is no number."""

    def __init__(self, options: TextOptions, keep_codes: bool = False) -> None:
        self.options, self.keep_codes = options, keep_codes
        self.gaps = {"", *options.na_values}
        point, whole = re.escape(options.decimal), r"\d+"
        if options.thousands:
            whole += rf"|[1-9]\d{{0,2}}(?:{re.escape(options.thousands)}\d{{3}})+"
        self._number = re.compile(
            rf"[+-]?(?:(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?|inf|infinity)"
            r"|[+-]?nan(?:\(\w*\))?",
            re.ASCII | re.IGNORECASE,
        )
        # A mark that was passed as a float has a point, whatever the file has.
        plain = CellReader(TextOptions()) if options.na_values else self
        marks = [reader._parse(mark) for mark in options.na_values for reader in (self, plain)]
        self.missing_numbers = sorted({mark for mark in marks if mark is not None})
        self.missing_words = [gap for gap in self.gaps if plain._parse(gap) is None]

    def value(self, cell: str, is_flag: bool = False) -> float | None:
        """NaN for a gap, and None for text."""
        cell = cell.strip()
        if cell in self.gaps:
            return math.nan
        if is_flag:
            return _FLAG_VALUES.get(cell.lower())
        return None if self.keep_codes and _CODE.fullmatch(cell) else self._parse(cell)

    def could_be_feature(self, cell: str) -> bool:
        return cell.strip().lower() in FLAGS or self.value(cell) is not None

    def advise_on(self, cell: str) -> str | None:
        """What to pass if the cell is a number in another notation."""
        cell = cell.strip()
        readings = []
        for decimal in ".,":
            for thousands in (None, *THOUSANDS.replace(decimal, "")):
                options = TextOptions(decimal=decimal, thousands=thousands)
                if (number := CellReader(options)._parse(cell)) is not None:
                    grouping = f" and thousands={thousands!r}" if thousands else ""
                    readings.append(
                        f"If it means {number:.15g}, pass decimal={decimal!r}{grouping}."
                    )
                    break
        if not readings and _is_amount(cell):
            return "Remove currency and percent signs from the file, and write negatives as -1."
        return " ".join(readings) or None

    def _parse(self, cell: str) -> float | None:
        if not self._number.fullmatch(cell):
            return None
        digits = cell.partition("(")[0]  # some C libraries write -nan(ind)
        return float(digits.replace(self.options.thousands or "", "").replace(",", "."))


def _is_amount(cell: str) -> bool:
    """Whether this is a number as a spreadsheet displays it, such as $1.50, 5% or (2.25)."""
    found = re.fullmatch(r"(\D{0,3}?)\d[\d.,' \xa0]*+(\D{0,3})", cell, re.ASCII)
    signs = found[1] + found[2] if found else ""
    return bool(signs) and all(
        sign in "%()-\u2212 \xa0" or unicodedata.category(sign) == "Sc" for sign in signs
    )


@dataclass(frozen=True)
class Values:
    """The chosen columns of some rows."""

    numbers: np.ndarray
    is_integer: np.ndarray  # for each column of `numbers`, whether it is written so
    texts: np.ndarray  # of objects
    faults: dict[int, tuple[int, str]]  # by position: the first row that is no number, and its cell


def read_values(
    blocks: list[Block],
    reader: CellReader,
    numeric: Sequence[int],
    text: Sequence[int],
    flags: set[int],
) -> Values:
    """pandas converts the columns that it can, and `reader` settles the others cell by cell."""
    positions = sorted({*numeric, *text})
    unsettled = set(flags)
    if reader.keep_codes:
        unsettled.update(*(block.columns_with_leading_zeros() for block in blocks))
    while True:  # again for columns that pandas turns out not to have converted faithfully
        frame, strings = _read_csv(blocks, positions, unsettled.union(text), reader)
        kinds = dict(zip(positions, (dtype.kind for dtype in frame.dtypes), strict=True))
        if not (failed := {position for position in numeric if kinds[position] not in "iuf"}):
            table = frame.to_numpy(np.float64)
            if reader.keep_codes:
                is_long = (np.abs(table) >= 1e15).any(axis=0)
                failed = set(compress(positions, is_long))
        if not failed:
            break
        unsettled |= failed

    numbers, faults = table.T[np.searchsorted(positions, numeric)].T, {}
    for index, position in enumerate(numeric):
        if position in unsettled:
            codes = numbers[:, index].astype(int)
            values = [reader.value(cell, position in flags) for cell in strings[position]]
            numbers[:, index] = np.array(values, float)[codes]
            if None in values:
                first = values.index(None)
                faults[position] = int((codes == first).argmax()), strings[position][first]
    for mark in reader.missing_numbers:
        numbers[numbers == mark] = np.nan
    texts = np.empty((len(table), len(text)), object)
    for index, position in enumerate(text):
        texts[:, index] = np.array(strings[position], object)[frame[position]]
    is_integer = np.array([kinds[p] == "i" and p not in unsettled for p in numeric], bool)
    if reader.missing_numbers:
        is_integer &= ~np.isnan(numbers).any(axis=0)
    return Values(numbers, is_integer, texts, faults)


def _read_csv(
    blocks: list[Block], positions: list[int], as_strings: set[int], reader: CellReader
) -> tuple["pd.DataFrame", dict[int, list[str]]]:
    """The columns `as_strings` hold indices into their distinct cells, which are returned too.

    With dtype= instead, pandas would look for gaps in them, and be slow on wide tables.
    """
    pd = import_pandas()
    codes = {p: defaultdict[str, int](count().__next__) for p in as_strings.intersection(positions)}
    # From 3.1 on, pandas always finds the nearest float, and warns of this option.
    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    frame = pd.read_csv(
        io.BytesIO(b"".join(block.data for block in blocks)),
        sep=blocks[0].delimiter,
        header=None,
        usecols=None if len(positions) == blocks[0].width else positions,
        converters={position: code.__getitem__ for position, code in codes.items()},
        na_values=["nan", "NaN", *reader.missing_words],
        keep_default_na=False,
        decimal=reader.options.decimal,
        skip_blank_lines=False,
        low_memory=False,
        **({} if is_exact else {"float_precision": "round_trip"}),
    )
    return frame, {position: list(code) for position, code in codes.items()}
