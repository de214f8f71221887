"""From a table's rows to columns of numbers and of text, with one format for each column.

`skautkc._written` says what a column's distinct cells mean. For speed, Arrow converts the columns
that are plainly numbers.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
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
from skautkc.datasets._cells import Cells, read_regular_csv, used_width
from skautkc.datasets._request import Columns, Request, as_slice

BATCH_CELLS = 30_000
LONG_COLUMN = 5000  # bytes of the file; below that, Arrow's cost for each column is not repaid
_MAX_STRAYS = 8
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d+)?$"


class Text(NamedTuple):
    """A column as its distinct cells, and each row's position among them."""

    cells: list[str]
    codes: np.ndarray


class Reading(NamedTuple):
    """What the distinct cells of a column mean."""

    numbers: np.ndarray
    is_word: np.ndarray
    dtype: type
    doubt: str = ""
    spelling: Spelling = Spelling()


class Sighted(NamedTuple):
    """For each column, whether such a cell was seen in it."""

    word: np.ndarray
    number: np.ndarray
    respelt: np.ndarray  # n/a or 1.0, which come back otherwise
    tenths: np.ndarray  # 1.1
    padded: np.ndarray  # 1.10
    grouped: np.ndarray  # 1.623, which may be 1623
    clear: np.ndarray  # any other fraction
    measured: np.ndarray  # 1.05, 0.125 or -1, unlike most codes

    @property
    def is_plain(self) -> np.ndarray:
        is_in_doubt = (self.tenths & self.padded) | (self.grouped & ~self.clear)
        return ~(self.word | (self.respelt & ~self.number) | is_in_doubt)


class Notation:
    """How a file writes its numbers, as far as its first rows show."""

    def __init__(self, request: Request, delimiter: str, sample: Iterable[str]) -> None:
        self.request, self.delimiter = request, delimiter
        marked = ((cell, fitting_marks(cell)) for cell in set(sample) if re.search(r"[.,]\d", cell))
        marks = {mark for cell, mark in marked if len(mark) == 1 == cell.count(mark)}
        self.shown = request.decimal or (marks.pop() if len(marks) == 1 else None)
        self.plain_mark = request.decimal or ("." if delimiter == "," else self.shown or ".")
        self.gaps = GAP_WORDS.union(request.na_values)

    def convert(self, cells: pa.Array, n_columns: int) -> tuple[np.ndarray, Sighted]:
        """The plain numbers among cells that come column by column, with a row for each column."""
        cells = pc.ascii_trim_whitespace(cells)
        lengths = np.asarray(pc.binary_length(cells))
        has_zero = np.asarray(pc.starts_with(cells, "0")) & (lengths > 1)
        is_number = np.asarray(pc.ascii_is_decimal(cells)) & ~has_zero & (lengths < 16)
        numbers, decimals = np.full(len(cells), np.nan), np.zeros(len(cells), int)
        numbers[is_number] = cells.filter(is_number).cast(pa.float64())
        is_gap, is_padded = lengths == 0, np.zeros(len(cells), bool)

        rest = np.flatnonzero(~is_number & ~is_gap)
        cells = cells.take(rest)
        is_gap[rest] = pc.is_in(cells, pa.array(self.gaps, cells.type))
        if self.plain_mark == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        is_number[rest] = np.asarray(pc.match_substring_regex(cells, _PLAIN_NUMBER)) & ~is_gap[rest]
        cells, rest = cells.filter(is_number[rest]), rest[is_number[rest]]
        numbers[rest], is_padded[rest] = cells.cast(pa.float64()), pc.ends_with(cells, "0")
        point = np.asarray(pc.find_substring(cells, "."))
        decimals[rest] = np.where(point < 0, 0, lengths[rest] - point - 1)

        is_grouped = (decimals == 3) & (abs(numbers) >= 1) & (abs(numbers) < 1000)
        is_grouped &= self.request.decimal is None
        sighted = [
            ~is_number & ~is_gap,
            is_number,
            np.where(is_gap, lengths, is_padded & (decimals > 0)),
            decimals == 1,
            (decimals > 1) & is_padded,
            is_grouped,
            (decimals > 0) & ~is_grouped,
            (decimals > 2)
            | (numbers < 0)
            | ((decimals == 2) & (numbers - np.floor(numbers) < 0.095)),
        ]
        by_column = np.array([seen.reshape(n_columns, -1).any(axis=1) for seen in sighted])
        return numbers.reshape(n_columns, -1), Sighted(*by_column)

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


def _by_column(rows: Sequence[list[str]]) -> pa.Array:
    return pa.array(list(chain.from_iterable(zip(*rows, strict=True))), pa.large_string())


# Some rows' lines, their numbers of cells, the columns that are floats already, and the others.
_Batch = tuple[np.ndarray, np.ndarray, np.ndarray, pa.Array]


class Body:
    """The rows below the header. Columns of plain numbers are in `numbers`, others in `texts`."""

    numbers: np.ndarray
    texts: dict[int, Text]
    has_fraction: np.ndarray  # for each column
    is_respelt: np.ndarray  # for each column: whether its numbers no longer show its cells
    lines: np.ndarray
    n_cells: np.ndarray
    n_filled: np.ndarray

    def __init__(
        self,
        cells: Cells,
        first_line: int,
        sample: list[list[str]],
        columns: Columns,
        as_written: set[int],
        notation: Notation,
    ) -> None:
        """`sample` is the first of those rows, and the columns `as_written` are kept as text."""
        self.columns, self.notation, self.repeats = columns, notation, list[int]()
        self._is_text = np.isin(np.arange(columns.width), list(as_written))
        size = columns.path.stat().st_size
        is_long = size > LONG_COLUMN * columns.width
        is_regular = set(map(len, sample)) == {columns.width}
        if cells.suits_arrow and is_long and is_regular and columns.width > 1:
            seen = notation.convert(_by_column(sample), columns.width)[1]
            is_numeric = seen.is_plain & seen.number & ~self._is_text
            # Other numbers may be codes, as a leading zero far down would show.
            is_measured = is_numeric & seen.measured
            if not notation.request.as_frame and cells.delimiter == ",":
                is_measured = is_numeric  # an array keeps no codes
            if 2 * is_numeric.sum() >= columns.width:
                row_length = max(len(",".join(row)) for row in sample)
                with suppress(pa.ArrowInvalid):  # then the file is read row by row
                    batches = self._regular_batches(cells, first_line, is_measured)
                    self._gather(batches, is_measured, expected_rows=size // row_length * 5 // 4)
                    self.has_fraction[is_measured] = (seen.clear | seen.grouped)[is_measured]
                    return
        self._gather(self._batches(cells, first_line), np.zeros(columns.width, bool))

    def keep_rows(self, keep: np.ndarray) -> None:
        # A slice is no copy, and most often only the last few rows go.
        rows = slice(keep.sum()) if keep[: keep.sum()].all() else keep
        self.numbers, self.lines = self.numbers[rows], self.lines[rows]
        self.texts = {i: Text(text.cells, text.codes[rows]) for i, text in self.texts.items()}

    def _regular_batches(
        self, cells: Cells, first_line: int, is_measured: np.ndarray
    ) -> Iterator[_Batch]:
        request, names = self.notation.request, self.columns.names
        conversion = {"null_values": self.notation.gaps, "decimal_point": self.notation.plain_mark}
        for lines, table in read_regular_csv(
            request, cells.delimiter, first_line, is_measured, **conversion
        ):
            floats = np.empty((len(table), 0))
            if is_measured.any():
                batches = table.select(np.flatnonzero(is_measured).tolist()).to_batches()
                floats = np.concatenate(
                    [batch.to_tensor(null_to_nan=True, row_major=True) for batch in batches]
                )
            others = table.select(np.flatnonzero(~is_measured).tolist()).columns
            strings = pa.chunked_array(
                [chunk for column in others for chunk in column.chunks], pa.string()
            )
            # A measured column would have refused a name itself.
            last_name = names[-1] if names and not is_measured.any() else ""
            if last_name and pc.any(pc.equal(others[-1], last_name)).as_py():
                raise pa.ArrowInvalid("the header may be repeated")
            yield lines, np.full(len(table), table.num_columns), floats, strings.combine_chunks()

    def _batches(self, cells: Cells, first_line: int) -> Iterator[_Batch]:
        width, names = self.columns.width, list(self.columns.names)
        # A sample may equal a header of numbers, or of a single word.
        may_repeat = width > 1 and any(re.search(r"[^\W\d]", name) for name in names)

        def fitted() -> Iterator[tuple[int, int, list[str]]]:
            for line, row in cells.rows():
                if line < first_line:
                    continue
                is_alike = may_repeat and row[1:] and row[1].strip() == names[1]
                if is_alike and [cell.strip(' \ufeff"') for cell in row[:width]] == names:
                    self.repeats.append(line)
                    continue
                n_cells = len(row) if len(row) <= width else max(width, used_width(row))
                yield line, n_cells, row if len(row) == width else (row + [""] * width)[:width]

        all_rows = fitted()
        while batch := list(islice(all_rows, 1 + BATCH_CELLS // width)):
            lines, counts, rows = zip(*batch, strict=True)
            yield np.array(lines), np.array(counts), np.empty((len(rows), 0)), _by_column(rows)

    def _gather(
        self, batches: Iterator[_Batch], is_measured: np.ndarray, expected_rows: int = 0
    ) -> None:
        width, others = self.columns.width, np.flatnonzero(~is_measured)
        measured = as_slice(np.flatnonzero(is_measured).tolist())
        self.numbers, n_rows, kept, facts = np.empty((expected_rows, width)), 0, [], []
        seen = np.zeros((len(Sighted._fields), width), bool)
        for lines, n_cells, floats, strings in batches:
            rows = slice(n_rows, n_rows := n_rows + len(lines))
            # Growing in place needs half the memory of joining the batches at the end.
            if n_rows > len(self.numbers):
                self.numbers.resize((n_rows, width), refcheck=False)
            self.numbers[rows, measured] = floats
            n_filled = np.count_nonzero(floats == floats, axis=1)
            if len(others):
                numbers, sighted = self.notation.convert(strings, len(others))
                self.numbers[rows, others] = numbers.T
                seen[:, others] |= sighted
                lengths = np.asarray(pc.binary_length(pc.utf8_trim_whitespace(strings)))
                n_filled += np.count_nonzero(lengths.reshape(len(others), -1), axis=0)
            if is_measured.any() and not n_filled.all():
                raise pa.ArrowInvalid("a row may be blank, or only marked as missing")
            n_filled += n_cells > width  # a cell beyond the table's width
            kept.append((strings.cast(pa.large_string()), len(lines)))
            facts.append((lines, n_cells, n_filled))
        self.numbers.resize((n_rows, width), refcheck=False)
        self.lines, self.n_cells, self.n_filled = map(np.concatenate, zip(*facts, strict=True))
        sighted, self.texts = Sighted(*seen), dict[int, Text]()
        self.has_fraction, self.is_respelt = sighted.clear | sighted.grouped, sighted.respelt
        for index in np.flatnonzero((self._is_text | ~sighted.is_plain)[others]):
            column = pa.concat_arrays([strings.slice(index * n, n) for strings, n in kept])
            encoded = column.dictionary_encode()
            text = Text(encoded.dictionary.to_pylist(), np.asarray(encoded.indices))
            self.texts[int(others[index])], self.numbers[:, others[index]] = text, np.nan
