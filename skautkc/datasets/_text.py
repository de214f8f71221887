"""CSV and its relatives. No row is ever skipped or padded, and no type is guessed from a sample."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import joblib
import numpy as np

from skautkc._warn import warn_user
from skautkc.datasets._columns import ColumnFinder, Contents, shorten
from skautkc.datasets._labels import text_array
from skautkc.datasets._margins import find_notes, find_totals
from skautkc.datasets._pandas import import_pandas
from skautkc.datasets._table import Table
from skautkc.datasets._text_blocks import MARGIN, Block, batch_blocks, read_blocks
from skautkc.datasets._text_cells import FLAGS, CellReader, Values, read_values
from skautkc.datasets._text_file import TextFile, TextOptions
from skautkc.datasets._text_frame import find_spoilt_numbers, make_frame
from skautkc.datasets._text_layout import (
    ALIGNED_ADVICE,
    check_not_aligned,
    choose_splitter,
    sample_rows,
)

if TYPE_CHECKING:
    import pandas as pd

_HEAD_ROWS = 20
_MAX_THREADS = 4


class TextTable(Table):
    """Every row counts as data until `use_header` is called."""

    def __init__(self, path: Path, options: TextOptions) -> None:
        self.path, self.options, self.names = path, options, []
        self.cells = CellReader(options)
        self._splitter = choose_splitter(TextFile(path, options))
        self.delimiter = self._splitter.delimiter
        rows = list(sample_rows(self._splitter))
        if not rows:
            raise ValueError(f"{path} has no rows of data.")
        check_not_aligned(self._splitter, rows)

        self._first_row = rows[0]
        self.width = len(rows[0].cells)
        if all(row.used_width < self.width for row in rows):
            blocks = read_blocks(self._splitter, rows[0], skip_first=False)
            self.width = min(self.width, max(int(b.used_widths.max(initial=1)) for b in blocks))
        self.has_trailing_separator = any(len(row.cells) > self.width for row in rows)
        for row in rows[:_HEAD_ROWS]:
            self._check_width(row.line, len(row.cells), row.used_width)
        self.sample = [row.cells[: self.width] for row in rows if len(row.cells) >= self.width]
        self._has_warned = False
        # These describe the rows that were last read.
        self._lines = np.empty(0, int)
        self._blank_lines: list[int] = []
        self._last_rows: deque[list[str]] = deque(maxlen=MARGIN)

    @property
    def head(self) -> list[list[str]]:
        return self.sample[: _HEAD_ROWS - bool(self.names)]

    def use_header(self) -> None:
        self.names = [name.strip() for name in self.sample.pop(0)]

    def finder(self) -> ColumnFinder:
        advice = " If a title stands above the table, pass skip_rows=."
        if self.width == 1:
            advice += (
                " If the separator is unusual, pass delimiter=, and for an svmlight file "
                "format='svmlight'."
            )
        return ColumnFinder(self.path, self.width, self.names, advice)

    def inner_blank_lines(self) -> list[int]:
        """Where each run of blank lines between two rows of data starts."""
        blanks = np.array(self._blank_lines, int)
        rows_below, firsts = np.unique(np.searchsorted(self._lines, blanks), return_index=True)
        return blanks[firsts[(rows_below > 0) & (rows_below < len(self._lines))]].tolist()

    def describe_row(self, row: int) -> str:
        return f"row {row + 1} of the data (line {self._lines[row]})"

    def read(self, features: Sequence[int], target: int | None) -> Contents:
        values = self._read(features, [] if target is None else [target], self.cells)
        return self._contents(values.numbers, values, features, target)

    def read_frame(
        self, features: Sequence[int], target: int | None, text: Collection[int]
    ) -> Contents:
        reader, flags = CellReader(self.options, keep_codes=True), self._flags(features)
        found = {
            position
            for position in features
            if any(reader.value(row[position], position in flags) is None for row in self.head)
        }
        while True:  # a second time if text turns up below the head
            as_text = sorted(found.union(text).intersection(features))
            numeric = sorted(set(features).difference(as_text))
            values = self._read(numeric, as_text + ([] if target is None else [target]), reader)
            if not values.faults:
                break
            found.update(values.faults)
        for position, column in zip(as_text, values.texts.T, strict=False):
            if position not in text and (doubt := find_spoilt_numbers(column, reader)):
                row, advice = doubt
                warn_user(
                    f"{self.locate(row, position)}: {shorten(column[row])!r} is not a number, so "
                    f"the whole column is loaded as text. {advice} If it is text, name it in "
                    "text_columns=."
                )
        frame = make_frame(values, numeric, as_text, flags, reader)[list(features)]
        return self._contents(frame, values, features, target)

    def read_text(self, position: int) -> np.ndarray:
        return self._read([], [position], self.cells).texts[:, 0]

    def read_labels(self, position: int) -> np.ndarray:
        return self._as_labels(self.read_text(position), position)

    def advise_on(self, cell: str) -> str:
        if re.search(r"\s\d+:\S", cell):
            return "If this is an svmlight file, pass format='svmlight'."
        if notation := self.cells.advise_on(cell):
            return f"{notation} If the table was split in the wrong places, pass delimiter=."
        if self.width == 1 and len(cell.split()) > 1:
            return (
                "If single spaces separate the columns, as np.savetxt writes them, pass "
                f"delimiter=' '. {ALIGNED_ADVICE} To load text, pass as_frame=True."
            )
        advice = (
            "Correct it, or pass na_values= if it marks a missing value. If the whole column is "
            "text, pass as_frame=True, make it the target= or leave it out with drop=. If the "
            "table was split in the wrong places, pass delimiter=. For lines above its header "
            "pass skip_rows=, and for lines below its end skip_footer=."
        )
        if re.search(r"\d,\d", cell):
            advice += " If the file has decimal commas, pass decimal=','."
        return advice

    def _contents(
        self,
        data: "np.ndarray | pd.DataFrame",
        values: Values,
        features: Sequence[int],
        target: int | None,
    ) -> Contents:
        labels = None if target is None else self._as_labels(values.texts[:, -1], target)
        self._warn_of_margins(values)
        # With no label to miss, a sample that lacks every feature looks like a blank row.
        if target is None and (blanks := self.inner_blank_lines()):
            warn_user(
                f"{self.path}: blank rows between the samples are left out, the first on line "
                f"{blanks[0]}. To keep a sample whose features are all missing, write nan."
            )
        return Contents(data, labels, self.feature_names(features))

    def _warn_of_margins(self, values: Values) -> None:
        n_rows = len(self._lines)
        ends = dict(enumerate(self.sample[:MARGIN]))
        last_rows = self._splitter.rows(chain.from_iterable(self._last_rows), 0)
        ends |= dict(enumerate((row.cells for row in last_rows), n_rows - len(self._last_rows)))
        inner = self.sample[MARGIN : max(0, n_rows - MARGIN)]
        totals = find_totals(values.numbers, list(ends))
        odd = totals | find_notes(ends, inner, values.texts, self.cells)
        n_above = next((row for row in range(n_rows) if row not in odd), 0)
        n_below = next((count for count in range(n_rows) if n_rows - 1 - count not in odd), 0)

        def point_out(row: int, kind: str, remedy: str) -> None:
            start = shorten(next(filter(str.strip, ends[row]), ""))
            warn_user(
                f"{self.path}, {self.describe_row(row)}, which starts with {start!r}, looks like "
                f"{'a total of the other rows' if row in totals else kind}, but is loaded as a "
                f"sample. To leave it out, {remedy}."
            )

        if n_above:
            skip = f"pass skip_rows={self._lines[n_above] - 1}"
            point_out(0, "a title", "remove it from the file" if self.names else skip)
        if n_below:
            skip = f"pass skip_footer={self.options.skip_footer + n_below}"
            point_out(n_rows - n_below, "a footer", skip)

    def _as_labels(self, cells: np.ndarray, position: int) -> np.ndarray:
        advice = " If they stand below the table's end, pass skip_footer=."
        return self.check_labels(text_array(cells.tolist()), position, advice)

    def _flags(self, positions: Sequence[int]) -> set[int]:
        """The columns of True and False, as pandas writes them."""
        flags, head = set(), self.head
        for position in positions:
            cells = (row[position].strip() for row in head)
            filled = (cell.lower() for cell in cells if cell not in self.cells.gaps)
            if next(filled, None) in FLAGS and all(cell in FLAGS for cell in filled):
                flags.add(position)
        return flags

    def _read(self, numeric: Sequence[int], text: Sequence[int], reader: CellReader) -> Values:
        """Text among the numbers is an error, unless `reader` reads for a frame."""
        numbers, is_integer = np.empty((0, len(numeric))), np.ones(len(numeric), bool)
        texts, lines = [np.empty((0, len(text)), object)], [np.empty(0, int)]
        faults: dict[int, tuple[int, str]] = {}
        for batch_lines, values in self._parse(numeric, text, reader):
            n_above = len(numbers)
            # Growing in place needs half the memory of joining the blocks at the end.
            numbers.resize((n_above + len(batch_lines), len(numeric)), refcheck=False)
            numbers[n_above:] = values.numbers
            is_integer &= values.is_integer
            texts.append(values.texts)
            lines.append(batch_lines)
            faults |= values.faults
            if faults and not reader.keep_codes:
                self._lines = np.concatenate(lines)
                row, position, cell = min((row, p, cell) for p, (row, cell) in faults.items())
                raise self.not_a_number(n_above + row, position, cell, self.advise_on(cell))
        self._lines = np.concatenate(lines)
        if not len(numbers):
            raise ValueError(f"{self.path} has no rows of data.")
        return Values(numbers, is_integer, np.concatenate(texts), faults)

    def _parse(
        self, numeric: Sequence[int], text: Sequence[int], reader: CellReader
    ) -> Iterator[tuple[np.ndarray, Values]]:
        """The lines and values of each batch of rows. Threads convert while the next is read."""
        import_pandas()
        flags, n_threads = self._flags(numeric), min(joblib.cpu_count(), _MAX_THREADS)
        ahead: deque[tuple[np.ndarray, Future[Values]]] = deque()
        with ThreadPoolExecutor(n_threads) as pool:
            for batch in batch_blocks(self._checked_blocks()):
                lines = np.concatenate([block.lines for block in batch])
                ahead.append((lines, pool.submit(read_values, batch, reader, numeric, text, flags)))
                if len(ahead) > n_threads:
                    done, future = ahead.popleft()
                    yield done, future.result()
            for done, future in ahead:
                yield done, future.result()

    def _checked_blocks(self) -> Iterator[Block]:
        self._blank_lines = []
        self._last_rows.clear()
        for block in read_blocks(self._splitter, self._first_row, bool(self.names)):
            self._blank_lines += block.blank_lines
            self._last_rows += block.last_rows
            if not len(block.lines):
                continue
            odd = ((block.written_widths < self.width) | (block.used_widths > self.width)).argmax()
            self._check_width(block.lines[odd], block.written_widths[odd], block.used_widths[odd])
            if (row := block.merged_row) and self.options.quoting is None and not self._has_warned:
                self._has_warned = True
                warn_user(
                    f"{self.path}: quotes join lines {row.line} to "
                    f"{row.line + len(row.source) - 1} into one row, though each looks like a "
                    "whole row. Pass quoting=False if quotes are ordinary characters in this "
                    "file, or quoting=True if the cell really spans those lines."
                )
            yield replace(block, last_rows=[])  # in a wide table they are a copy of the block

    def _check_width(self, line: int, written: int, used: int) -> None:
        if written < self.width or used > self.width:
            raise ValueError(
                f"{self.path}, line {line} has {written} cells between {self.delimiter!r}, but "
                f"line {self._first_row.line} has {self.width}. Every row needs the same number, "
                "and quotes around any cell that holds the separator. If the separator was "
                "mistaken, pass delimiter=. For a title above the table pass skip_rows=, and for "
                f"notes below it skip_footer=. {ALIGNED_ADVICE * (self.delimiter == ' ')}".rstrip()
            )
