"""Finds the table among a file's cells: its head, its body, and the margins at the body's ends.

Titles, totals and footers are told by their cells and never by their words, which differ by
language. A row is left out only if it cannot well be a sample, and doubt is an error.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice, pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skautkc._written import FLAGS, GAP_WORDS, UNIT, DateFormat, fitting_marks
from skautkc.datasets._cells import CsvFile, Row, read_json, read_workbook, used_width
from skautkc.datasets._labels import LABEL_HEADINGS
from skautkc.datasets._notation import Notation, Signs
from skautkc.datasets._request import Columns, Request, as_slice, fold, shorten

BATCH_CELLS = 100_000
LONG_COLUMN = 5000  # bytes of the file; below that, Arrow's cost for each column is not repaid
LAYOUT_ADVICE = (
    " If the separator was mistaken, pass delimiter=: delimiter=' ' for single spaces, or r'\\s+' "
    "for columns that are aligned with spaces. For lines above the table pass skip_rows=, for "
    "lines below it skip_footer=, and for an svmlight file format='svmlight'."
)
_Reader = Callable[[Request], Iterable[Row]]
_READERS: dict[str, _Reader] = {"csv": CsvFile, "workbook": read_workbook, "json": read_json}
_HEAD_ROWS, _HEAD_COLUMNS, _MARGIN_ROWS, _SUBTOTAL_ROWS = 100, 40, 20, 5000
_MANY_TERMS = 20  # hardly any sample is the sum of so many others
_GAP, _VALUE, _WORD = range(3)
_NAME = re.compile(r"\W*[^\W\d].*|[^\d]+", re.DOTALL)  # unlike 90+ or <5


class Head:
    """The first rows that are not blank, which show where the table starts and how wide it is."""

    def __init__(self, request: Request) -> None:
        self.request, self.lines, self.rows = request, list[int](), list[list[str]]()
        self.cells = _READERS[request.format](request)
        for line, row in self.cells:
            if any(stripped := list(map(str.strip, row))):
                self.lines.append(line)
                self.rows.append(stripped)
            if len(self.rows) >= min(_HEAD_ROWS, 6 + 10_000 // max(1, len(row))):
                break
        if not self.rows:
            raise ValueError(f"{request.path} has no rows of data.")
        # Of a wide table, the first columns and the last tell enough.
        used = max(map(used_width, self.rows))
        self.seen = sorted({*range(min(used, _HEAD_COLUMNS)), used - 1})
        grid = [[row[i] if i < len(row) else "" for i in self.seen] for row in self.rows]
        self._grid = np.array(grid, object)
        self._kinds = np.array([list(map(self.kind, row)) for row in grid])
        below = self._kinds[(self._kinds == _VALUE).any(axis=1).argmax() :]
        # The columns of numbers, dates or flags. A word there is a name, or a note.
        self.typed = (below == _VALUE).sum(axis=0) > (below == _WORD).sum(axis=0)
        self._n_values = (self._kinds[:, self.typed] == _VALUE).sum(axis=1)
        self._n_words = (self._kinds[:, self.typed] == _WORD).sum(axis=1)

        header = self._find_header(request.names)
        n_above = 0 if header is None else header + 1 + self._count_subheadings(header + 1)
        self.samples = self.rows[n_above:]
        if not self.samples:
            raise ValueError(f"{request.path} has no rows of data.")
        self.first_line = self.lines[n_above - 1] + 1 if n_above else self.lines[0]
        self.left_out = [line for row, line in enumerate(self.lines[:n_above]) if row != header]
        self.width = mode(map(len, self.rows)) if header is None else len(self.rows[header])
        if max(map(used_width, self.rows[header:])) < self.width:  # separators at the lines' ends
            below_title = (row for line, row in self.cells if line >= self.lines[header or 0])
            self.width = min(self.width, max(map(used_width, below_title)))
        self.names = [] if header is None else self.rows[header][: self.width]
        self.columns = Columns(request.path, self.width, self.names, LAYOUT_ADVICE)
        self.delimiter = ","  # typed cells are spelt as between commas
        if isinstance(self.cells, CsvFile):
            self.delimiter = self.cells.delimiter.strip(" ") or " "
            self.left_out += self.cells.left_out

    def kind(self, cell: str) -> int:
        if cell in GAP_WORDS or cell in self.request.na_values:
            return _GAP
        if cell.lower() in FLAGS or fitting_marks(cell):
            return _VALUE
        return _VALUE if DateFormat(True).read(cell) or DateFormat(False).read(cell) else _WORD

    def _find_header(self, wanted: set[str]) -> int | None:
        """Which row names the columns: the fullest that can, above the first sample."""
        request, found = self.request, []
        if request.header is False:
            return None
        sizes = [(len(row) - row.count(""), len(set(row) - {""})) for row in self.rows]
        for row, size in enumerate(sizes if request.skip_rows is None else sizes[:1]):
            is_fullest = all(above < size for above in sizes[:row])
            if wanted:
                names = Columns(request.path, 0, self.rows[row]).distinct_names
                has_names = wanted <= set(map(fold, names))
                is_header = has_names and (is_fullest or self._names_values(row))
            elif self.typed.any():
                is_header = is_fullest and self._names_values(row)
            else:  # above nothing but text, only a blank line sets a title apart
                is_apart = sizes[row - 1][0] == 1 < self.lines[row] - self.lines[row - 1]
                is_header = is_apart and is_fullest and not self._recurs(row)
            found += [row] * bool(is_header)
            # One cell may be a title, and two may be a note such as "Rows:,40".
            is_note = size[0] == 1 or (size[0] == 2 and self._kinds[row, 0] == _WORD)
            is_settled = is_header and wanted and size[0] > 1
            if is_settled or (self._n_values[row] and not is_note):
                break
        if found:
            return max(found, key=sizes.__getitem__)
        if wanted:  # a name is misspelt, and the error should list the real ones
            return self._find_header(set())
        return 0 if request.names or request.header or self._starts_with_header() else None

    def _recurs(self, row: int) -> bool:
        """Whether one of a row's words stands lower in its column, in a row that is no copy."""
        below = self._grid[row:][(self._grid[row:] != self._grid[row]).any(axis=1)]
        return bool(((below == self._grid[row]) & (self._kinds[row] == _WORD)).any())

    def _names_values(self, row: int) -> bool:
        """Whether a row plainly puts names above values."""
        names = set(self._grid[row, self.typed & (self._kinds[row] == _WORD)])
        is_filled = 2 * np.count_nonzero(self._grid[row, 1:] != "") >= len(self.seen) - 1
        is_new = len(names) > 1 or (len(names) == 1 and not self._recurs(row))
        return bool(is_filled and is_new and not self._n_values[row])

    def _starts_with_header(self) -> bool:
        """For a first row that does not plainly put names above values."""
        first, *below = self._grid.tolist()
        index = [row[0] for row in below]
        counts = [[str(start + row) for row in range(len(index))] for start in (0, 1)]
        start = int(not first[0] and index in counts)  # a saved index has no name
        if not self.typed[start:].any():
            if all(first[start:]) and not self._recurs(0):
                return True
        elif self._recurs(0) and (self._n_values[0] or not self._n_words[0]):
            return False
        elif not self._n_words[0] and not LABEL_HEADINGS.intersection(map(fold, first)):
            has_only_gaps = not self._n_values[0]
            if has_only_gaps and (self.request.na_values or self.typed.sum() > 1):
                return False
            if not has_only_gaps and not self._has_numbered_columns():
                return False
        raise ValueError(
            f"{self.request.path}: the first row, {shorten(', '.join(self.rows[0]))!r}, could be a "
            "header or data. Pass header=True or header=False, or skip_rows= if it is a title."
        )

    def _has_numbered_columns(self) -> bool:
        """Whether the first row counts from 0, as pandas names columns, or rises as years do."""
        values = self._grid[0, :_HEAD_COLUMNS][self._kinds[0, :_HEAD_COLUMNS] == _VALUE]
        if not (len(values) and all(map(str.isdecimal, values))):
            return False
        whole = list(map(int, values))
        rises = len(whole) > 2 and all(a < b for a, b in pairwise(whole))
        fractions = [re.search("[.,]", "".join(row)) for row in self._grid[1:, self.typed]]
        return whole == list(range(len(whole))) or (rises and bool(fractions) and all(fractions))

    def _count_subheadings(self, row: int) -> int:
        """How many rows, from this one, plainly belong to the header."""
        if row >= len(self.rows) - 1 or len(self.seen) < 2 or self.request.skip_rows is not None:
            return 0
        # Survey tools add a row of questions, and one with a JSON object for each column.
        has_objects = [all(re.fullmatch("{.*}", c) for c in cells) for cells in self._grid[row:]]
        if has_objects[:3] == [False, True, False] and not self._n_values[row]:
            return 2
        words = [cell.strip("()[]") for cell in self._grid[row, self._kinds[row] == _WORD]]
        # One letter is as often a size or a grade.
        has_unit = any(UNIT.fullmatch(word) and not re.fullmatch(r"\w", word) for word in words)
        has_text = any(re.match(r"[^(\[]*\w", cell) for cell in self._grid[row, ~self.typed])
        is_named = all(map(_NAME.fullmatch, words)) and not self._n_values[row]
        return int(has_unit and is_named and not has_text and not self._recurs(row))


class Text(NamedTuple):
    """A column as its distinct cells, and each row's position among them."""

    cells: list[str]
    codes: np.ndarray


class _Batch(NamedTuple):
    lines: np.ndarray
    n_cells: np.ndarray
    n_filled: np.ndarray
    floats: list[int]  # the columns that Arrow has converted
    strings: pa.Array  # the cells of the others, column by column

    def column(self, position: int) -> pa.Array:
        n_before, n_rows = position - bisect(self.floats, position), len(self.lines)
        return self.strings.slice(n_before * n_rows, n_rows)


class Body:
    """The rows below the header. Columns of plain numbers are in `numbers`, others in `texts`."""

    numbers: np.ndarray

    def __init__(self, head: Head, as_written: set[int]) -> None:
        shown = [position for position in head.seen if position not in as_written]
        sample = (cell for row in head.samples for i in shown for cell in row[i : i + 1])
        self.head, self.notation = head, Notation(head.request, head.delimiter, sample)
        self._is_text = np.isin(np.arange(head.width), list(as_written))
        self._read()
        # A column that came as floats may have turned out to be text, whose cells are needed.
        while any(self._is_text[batch.floats].any() for batch in self._batches):
            self._read()
        if not self._batches:
            raise ValueError(f"{head.request.path} has no rows of data.")
        self.lines = np.concatenate([batch.lines for batch in self._batches])
        self.n_cells = np.concatenate([batch.n_cells for batch in self._batches])
        self.n_filled = np.concatenate([batch.n_filled for batch in self._batches])
        self.texts: dict[int, Text] = {}
        for position in np.flatnonzero(self._is_text).tolist():
            column = pa.concat_arrays([batch.column(position) for batch in self._batches])
            column = column.dictionary_encode()
            self.texts[position] = Text(column.dictionary.to_pylist(), np.asarray(column.indices))
            self.numbers[:, position] = np.nan
        self._batches.clear()

    def keep_rows(self, keep: np.ndarray) -> None:
        # A slice is no copy, and most often only the last few rows go.
        rows = slice(keep.sum()) if keep[: keep.sum()].all() else keep
        self.numbers, self.lines = self.numbers[rows], self.lines[rows]
        self.texts = {i: Text(text.cells, text.codes[rows]) for i, text in self.texts.items()}

    def _read(self) -> None:
        """Row by row, but by Arrow as far as a long table of numbers is regular."""
        head, file, width = self.head, self.head.cells, self.head.width
        self.numbers = np.empty((0, width))
        self.repeats: list[int] = []  # the lines that repeat the header
        self._batches: list[_Batch] = []
        self.signs: Signs = defaultdict(lambda: np.zeros(width, bool))
        rows: Iterator[Row] = dropwhile(lambda row: row[0] < head.first_line, file)
        *first, following = islice(rows, min(_HEAD_ROWS, 2 + BATCH_CELLS // width))
        self._add_rows(first)
        rows = chain([following], rows)
        is_numeric = self.notation.are_plain(self.signs) & self.signs["number"] & ~self._is_text
        is_long = head.request.path.stat().st_size > LONG_COLUMN * width
        is_regular = width > 1 and following[0] == head.first_line + len(first)
        if isinstance(file, CsvFile) and is_long and is_regular and 2 * is_numeric.sum() >= width:
            # In a frame, other numbers may be codes, as a leading zero far down would show.
            if head.request.as_frame or head.delimiter != ",":
                is_numeric &= self.signs["measured"]
            is_numeric[0] = False  # where a footer would have its words
            marks = {"null_values": self.notation.gaps, "decimal_point": self.notation.plain_mark}
            with suppress(pa.ArrowInvalid):  # then the rest is read row by row
                for lines, table in file.regular_blocks(following[0] - 1, is_numeric, **marks):
                    self._add_table(lines, table, np.flatnonzero(is_numeric).tolist())
                    rows = file.rows_below(int(lines[-1]))
                rows = iter([])
        self._add_rows(rows)
        self._is_text |= ~self.notation.are_plain(self.signs)

    def _add_rows(self, rows: Iterable[Row]) -> None:
        width, fitted = self.head.width, self._fitted(rows)
        while some := list(islice(fitted, 1 + BATCH_CELLS // width)):
            lines, counts, cells = zip(*some, strict=True)
            strings = pa.array(list(chain(*zip(*cells, strict=True))), pa.large_string())
            n_filled = _count_filled(strings, len(lines)) + (np.array(counts) > width)
            self._add(_Batch(np.array(lines), np.array(counts), n_filled, [], strings))

    def _fitted(self, rows: Iterable[Row]) -> Iterator[tuple[int, int, list[str]]]:
        """Each row but a repeated header: its line, its number of cells, and it at full width."""
        width, names = self.head.width, self.head.names
        # A sample may equal a header of numbers, or of a single word.
        may_repeat = width > 1 and any(re.search(r"[^\W\d]", name) for name in names)
        for line, row in rows:
            is_alike = may_repeat and row[1:] and row[1].strip() == names[1]
            if is_alike and [cell.strip(' \ufeff"') for cell in row[:width]] == names:
                self.repeats.append(line)
                continue
            n_cells = len(row) if len(row) <= width else max(width, used_width(row))
            yield line, n_cells, row if len(row) == width else (row + [""] * width)[:width]

    def _add_table(self, lines: np.ndarray, table: pa.Table, floats: list[int]) -> None:
        numbers, names = np.empty((len(lines), 0)), self.head.names
        if floats:  # which would have refused a repeated header themselves
            parts = table.select(floats).to_batches()
            numbers = np.concatenate([part.to_tensor(null_to_nan=True) for part in parts])
        elif any(names[-1:]) and pc.any(pc.equal(table[-1], names[-1])).as_py():
            raise pa.ArrowInvalid("the header may be repeated")
        others = (column for column in table.columns if column.type != pa.float64())
        strings = pa.concat_arrays([part for column in others for part in column.chunks])
        n_filled = np.sum(numbers == numbers, axis=1) + _count_filled(strings, len(lines))
        if not n_filled.all():
            raise pa.ArrowInvalid("a row may be blank, or only marked as missing")
        self._add(_Batch(lines, np.full(len(lines), self.head.width), n_filled, floats, strings))
        self.numbers[-len(lines) :, as_slice(floats)] = numbers

    def _add(self, batch: _Batch) -> None:
        width, n_rows = self.head.width, len(self.numbers)
        others = as_slice(np.delete(np.arange(width), batch.floats).tolist())
        numbers, signs = self.notation.convert(batch.strings, len(batch.lines))
        # Growing in place needs half the memory of joining the batches at the end.
        self.numbers.resize((n_rows + len(batch.lines), width), refcheck=False)
        self.numbers[n_rows:, others] = numbers
        for name, is_shown in signs.items():
            self.signs[name][others] |= is_shown
        self._batches.append(batch)


def _count_filled(cells: pa.Array, n_rows: int) -> np.ndarray:
    is_filled = (np.asarray(pc.binary_length(cells)) > 0) & ~np.asarray(pc.utf8_is_space(cells))
    return is_filled.reshape(-1, n_rows).sum(axis=0)


def find_margins(body: Body, is_unlabelled: np.ndarray, target: int | None) -> list[int]:
    """The rows at either end of the body that are titles, totals or notes."""
    head, request, is_sample, margins = body.head, body.head.request, body.n_filled > 0, []
    for step, argument in [(-1, "skip_footer"), (1, "skip_rows")]:
        if getattr(request, argument) is not None:
            continue
        order = np.flatnonzero(is_sample)[::step]
        # A few rows are set apart if the last blank row from this end parts them from the rest.
        n_apart = 1 + np.flatnonzero(np.abs(np.diff(order)) > 1).max(initial=-1)
        n_apart *= n_apart <= min(_MARGIN_ROWS, len(order) / 2)
        for count, row in enumerate(order[:-1][:_MARGIN_ROWS], 1):
            is_margin = _is_margin(row, body, is_sample, target, count <= n_apart)
            if is_margin or (is_margin is None and is_unlabelled[row]):
                is_sample[row] = False
                margins.append(row)
            elif is_margin is None:
                remedy = f"pass skip_footer={count}, and to keep it pass skip_footer=0"
                if step > 0:
                    remedy = "remove it" if head.names else f"pass skip_rows={body.lines[row]}"
                    remedy += f", and to keep it pass skip_rows={max(0, head.first_line - 2)}"
                raise ValueError(
                    f"{request.path}, line {body.lines[row]} could be a sample, or else a title, "
                    f"total or note. To leave it out, {remedy}."
                )
            elif not is_unlabelled[row]:
                break
    return margins


def _is_margin(
    row: int, body: Body, is_sample: np.ndarray, target: int | None, is_apart: bool
) -> bool | None:
    """Whether a row at an end of the table is a total or a note, or None in doubt."""
    head = body.head
    texts = {i: text for i, text in body.texts.items() if np.isnan(body.numbers[row, i])}
    cells = {i: cell for i, text in texts.items() if (cell := text.cells[text.codes[row]].strip())}
    words = {position: cell for position, cell in cells.items() if head.kind(cell) == _WORD}
    typed = np.array(head.seen)[head.typed].tolist()
    is_misplaced, width = not words.keys().isdisjoint(typed), head.width
    recurs = any(np.count_nonzero(texts[i].codes == texts[i].codes[row]) > 1 for i in cells)
    if recurs and not is_misplaced:
        return False
    is_ragged = body.n_cells[row] != width
    if is_apart and is_ragged and is_misplaced:
        return True
    # A note starts at the left. Further right, one cell is a sample with gaps.
    if 0 in words and body.n_filled[row] == 1 < width and not recurs:
        n_words = len(words[0].split())
        is_prose = n_words > 2 and (
            is_misplaced or sum(len(cell.split()) > 2 for cell in texts[0].cells) == 1
        )
        is_bare = width > 4 and np.trim_zeros(body.n_filled[is_sample] - 1).all()
        # A sample may show any one of these signs.
        n_signs = sum(map(bool, [is_misplaced, is_prose, is_bare, is_apart, is_ragged]))
        if target == 0 and not is_ragged:
            return None if n_signs or width > 2 else False
        return n_signs > 2 or (None if n_signs == 2 or is_ragged else False)
    names = [words.get(position, "") for position in typed]
    if not recurs and len(set(names)) > 1 and all(map(_NAME.fullmatch, names)):
        return None  # perhaps a second header, or units in words
    is_total = _is_total(row, body, is_sample, len(set(words.values())), is_misplaced)
    # A currency recurs in a total, and a class in a sample.
    return None if recurs and is_total else is_total


def _is_total(
    row: int, body: Body, is_sample: np.ndarray, n_words: int, is_misplaced: bool
) -> bool | None:
    summed = np.flatnonzero(np.isfinite(body.numbers[row]) & (body.numbers[row] != 0))[:8]
    own, terms = body.numbers[row, summed], body.numbers[:, summed]
    is_term = is_sample[:, None] & np.isfinite(terms) & (terms != 0)
    with np.errstate(all="ignore"):
        is_sum = np.isclose(terms.sum(axis=0, where=is_term) - own, own, rtol=1e-3, atol=0)
    # One other number, or two in a single column, give such a sum by chance.
    n_terms = is_term[:, is_sum].sum(axis=0) - 1
    if 2 * is_sum.sum() < len(own) or n_terms[n_terms > 1].sum() < 3:
        return False
    # So do small and round numbers.
    is_unlikely = _count_digits(own[is_sum]) > 3
    is_sparse = body.n_filled[row] < np.median(body.n_filled[is_sample])
    is_plain = is_sparse and (is_sum.sum() > 1 or n_terms.max() >= _MANY_TERMS)
    if is_unlikely and n_words < 2 and (is_misplaced or is_plain):
        return True
    return None if is_unlikely or is_sparse or n_words < 2 or n_terms.max() > 4 else False


def find_subtotals(numbers: np.ndarray) -> list[int]:
    """The first two rows that sum the group above them, or none. One may do so by chance."""
    sizes = np.abs(np.nan_to_num(numbers[:_SUBTOTAL_ROWS, :_HEAD_COLUMNS], posinf=0, neginf=0))
    rows, n_digits = [-1], 0
    for _ in range(2):
        group = sizes[rows[-1] + 1 :]
        with np.errstate(all="ignore"):
            is_sum = np.isclose(group.cumsum(axis=0), 2 * group, rtol=1e-9, atol=0)
        is_sum &= (group > 0) & ((group > 0).cumsum(axis=0) > 2)
        if not (found := np.flatnonzero(2 * is_sum.sum(axis=1) > (group > 0).sum(axis=1))).size:
            return []
        rows.append(rows[-1] + 1 + found[0])
        n_digits += _count_digits(group[found[0], is_sum[found[0]]])
    return rows[1:] if n_digits > 5 else []


def _count_digits(totals: np.ndarray) -> int:
    return sum(len(f"{abs(total):g}".strip("0.")) for total in totals)


def find_blank_samples(body: Body, is_sample: np.ndarray) -> np.ndarray:
    """The blank rows that count as samples, so that predictions line up with the file's rows."""
    samples, is_blank = np.flatnonzero(is_sample), body.n_filled == 0
    is_inner = np.arange(len(is_sample)) < samples[-1]
    is_written_out = body.n_cells == body.head.width
    if len(samples) > 2 and (np.diff(samples) > 1).all():  # the lines are double-spaced
        return np.zeros_like(is_blank)
    if body.head.width == 1:  # an empty line is an empty cell, and pandas writes that as ""
        return is_blank & (is_inner | is_written_out)
    return is_blank & is_inner & is_written_out
