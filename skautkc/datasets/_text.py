"""CSV and its relatives.

DuckDB sniffs the layout and splits the rows. Every cell is read as text and cast afterwards, so
that no type is guessed from a sample, and the data is never read with rows skipped or padded.
"""

import io
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from skautkc.datasets._columns import ColumnFinder
from skautkc.datasets._duckdb import Session, connect
from skautkc.datasets._files import FORMATS, open_decompressed
from skautkc.datasets._table import Table

MAX_LINE_LENGTH = 2_000_000  # DuckDB's own limit
_HEAD_ROWS = 20
_FLAGS = ("true", "false")
# A lone "" is no blank row: it is how pandas writes a missing value in a single column.
_BLANK_ROW = re.compile(r'(?!""$)(?:[\s,;|]|"")*+')
# Left to itself, the sniffer may take "'" for a quote and "#" for a comment, and skip rows.
_DIALECT = """quote = '"', escape = '"', comment = '', skip = 0"""
_LAYOUT_ADVICE = (
    " Every row needs the same number of cells, and quotes around any that holds the separator. "
    "If the separator was mistaken, pass delimiter=. If a title stands above the table, pass "
    "skip_rows=."
)


@dataclass(frozen=True)
class TextOptions:
    header: bool | None = None
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0
    na_values: tuple[str, ...] = ()


class TextTable(Table):
    """Every row counts as data until `use_header` is called."""

    def __init__(self, session: Session, copy: Path, lines: np.ndarray, options: TextOptions):
        super().__init__(session)
        self.options = options
        self._copy, self._lines = str(copy), lines
        self._empty_cells = ["", *options.na_values]
        self.names = []
        self.delimiter, self.width, self.sniffed_header = self._sniff()
        self.head = self._first_rows()
        used_width = self.width if self.head[0][-1] else self._width_in_use()
        self.has_trailing_separator = used_width < self.width
        if self.has_trailing_separator:
            self.width = used_width  # DuckDB accepts empty cells past the last column
            self.head = self._first_rows()

    def use_header(self) -> None:
        self.names, *self.head = self.head

    def inner_blank_lines(self) -> list[int]:
        """Where each run of blank lines between two rows of data starts."""
        lines = self._lines[bool(self.names) :]
        return (lines[:-1][np.diff(lines) > 1] + 1).tolist()

    def finder(self) -> ColumnFinder:
        advice = " If a title stands above the table, pass skip_rows=."
        if self.width == 1:
            advice += (
                " If the separator is unusual, pass delimiter=, and for an svmlight file "
                "format='svmlight'. A quote that is never closed also leaves a single column."
            )
        return ColumnFinder(self.path, self.width, self.names, advice)

    def select_many(self, expressions: Sequence[str], **parameters: Any) -> list[np.ndarray]:
        source = f"(FROM {self._source()} OFFSET {int(bool(self.names))})"
        return self.session.columns(
            expressions, source, file=self._copy, delim=self.delimiter, **parameters
        )

    def numbers(self, positions: Sequence[int]) -> list[np.ndarray]:
        columns = self.select_many([self._column_as_numbers(position) for position in positions])
        # Any column may hold na_values, because they can be numbers, such as -999.
        unsettled = [
            index
            for index, column in enumerate(columns)
            if self.options.na_values or np.ma.is_masked(column)
        ]
        if unsettled:
            lookups = [
                f"list_position($empty, trim(coalesce(c{positions[index]}, '')))"
                for index in unsettled
            ]
            results = self.select_many(lookups, empty=self._empty_cells)
            for index, found in zip(unsettled, results, strict=True):
                columns[index] = np.ma.where(np.ma.getmaskarray(found), columns[index], np.nan)
        return columns

    def are_numbers(self, cells: Sequence[str]) -> np.ndarray:
        """Whether each cell could be a feature's value. An empty one could."""
        [numbers] = self.session.columns(
            [self._as_number("cell")],
            "unnest($cells::VARCHAR[]) AS t(cell)",
            cells=[
                "0" if cell in self._empty_cells or cell.lower() in _FLAGS else cell
                for cell in map(str.strip, cells)
            ],
        )
        return ~np.ma.getmaskarray(numbers)

    def describe_row(self, row: int) -> str:
        lines = self._lines[bool(self.names) :]
        if len(self.select("c0 IS NULL")) != len(lines):  # a cell spans lines
            return f"row {row + 1} of the data"
        return f"row {row + 1} of the data (line {lines[row]})"

    def advise_on(self, cell: str) -> str:
        if re.search(r"\s\d+:\S", cell):
            return "If this is an svmlight file, pass format='svmlight'."
        if self.width == 1 and len(cell.split()) > 1:
            return (
                "If single spaces separate the columns, as np.savetxt writes them, pass "
                "delimiter=' '. Columns aligned with several spaces need np.loadtxt."
            )
        if re.fullmatch(r"[\d\s.,;'\u2019eE+-]*\d", cell.strip()):
            comma = "If that is a decimal comma, pass decimal=',' (and delimiter=). "
            return (
                f"{comma if ',' in cell else ''}Thousands separators must be removed, and a "
                "column of dates or codes left out with drop=."
            )
        return (
            "Correct it, or pass na_values= if it marks a missing value. If the whole column is "
            "text, make it the target= or leave it out with drop=. If the table was split in the "
            "wrong places, pass delimiter=, or skip_rows= for the lines above its header."
        )

    def _sniff(self) -> tuple[str, int, bool]:
        given = {} if self.options.delimiter is None else {"delim": self.options.delimiter}
        # Without ignore_errors, one ragged row makes the sniffer settle for a single column.
        [layout] = self.session.rows(
            f"SELECT Delimiter, len(Columns), HasHeader FROM sniff_csv($file, {_DIALECT}, "
            "ignore_errors = true, auto_type_candidates = ['BOOLEAN', 'DOUBLE'], nullstr = $empty, "
            f"decimal_separator = $decimal, sample_size = 1000{', delim = $delim' * len(given)})",
            file=self._copy,
            empty=self._empty_cells,
            decimal=self.options.decimal,
            **given,
        )
        return layout

    def _first_rows(self) -> list[list[str]]:
        # A malformed row can be passed over here, because reading the data reports it.
        rows = self._rows(f"FROM {self._source(strict=False)} LIMIT {_HEAD_ROWS}")
        rows = rows or self._rows(f"FROM {self._source()} LIMIT {_HEAD_ROWS}")
        return [[(cell or "").strip() for cell in row] for row in rows]

    def _width_in_use(self) -> int:
        """The number of columns up to the last that has a name or a value."""
        [in_use] = self._rows(f"SELECT bool_or(COLUMNS(*) <> '') FROM {self._source(strict=False)}")
        return max((position + 1 for position, flag in enumerate(in_use) if flag), default=1)

    def _source(self, strict: bool = True) -> str:
        columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(self.width))
        # In a file of one column, DuckDB reads a blank line as a row of NULL.
        return (
            "(FROM read_csv($file, auto_detect = false, header = false, hive_partitioning = false, "
            f"delim = $delim, {_DIALECT}, columns = {{{columns}}}, ignore_errors = {not strict}"
            + (", allow_quoted_nulls = false) WHERE c0 IS NOT NULL)" if self.width == 1 else "))")
        )

    def _column_as_numbers(self, position: int) -> str:
        """A column of True and False, as pandas writes it, becomes 1 and 0."""
        seen = {row[position] for row in self.head}.difference(self._empty_cells)
        if seen and all(cell.lower() in _FLAGS for cell in seen):
            return f"TRY_CAST(trim(c{position}) AS BOOLEAN)::DOUBLE"
        return self._as_number(f"coalesce(c{position}, 'nan')")

    def _as_number(self, cell: str) -> str:
        """SQL for a cell's value, which is NULL if it is not a number."""
        # DuckDB alone would read the identifier 3_12 as 312.
        if self.options.decimal == ",":
            return f"TRY_CAST(translate({cell}, ',._', '.??') AS DOUBLE)"
        return f"TRY_CAST(replace({cell}, '_', '?') AS DOUBLE)"

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.session.rows(query, file=self._copy, delim=self.delimiter)


@contextmanager
def open_text(path: Path, options: TextOptions) -> Iterator[TextTable]:
    # DuckDB reads a copy: it knows few encodings and compressions, and stops at mixed line endings
    # and at lines of spaces.
    with TemporaryDirectory() as folder, connect(path, _LAYOUT_ADVICE) as session:
        copy = Path(folder, "table.csv")
        lines = _copy_as_utf8(path, copy, options)
        yield TextTable(session, copy, lines, options)


def _copy_as_utf8(path: Path, copy: Path, options: TextOptions) -> np.ndarray:
    """Write the file with its blank and skipped rows emptied; return the other lines' numbers."""
    kept = array("q")
    with open_decompressed(path) as stream, copy.open("w", encoding="utf-8", newline="") as out:
        text = io.TextIOWrapper(stream, encoding=options.encoding)
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
                line = line.removeprefix("\ufeff")
                if "\0" in line:
                    raise UnicodeError(f"line {number} holds a null character")
                if len(line) >= MAX_LINE_LENGTH:
                    raise ValueError(
                        f"{path}, line {number} is past the limit of {MAX_LINE_LENGTH:,} "
                        "characters. Store data this wide as .npy or svmlight."
                    )
                if number <= options.skip_rows or _BLANK_ROW.fullmatch(line):
                    out.write("\n")
                else:
                    out.write(line)
                    kept.append(number)
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {options.encoding} text ({error}). Pass its encoding=, such as "
                "'cp1252' or 'utf-16'. If it is not text, pass its format=, or save it as one of "
                f"{', '.join(FORMATS)}."
            ) from None
    if not kept:
        raise ValueError(f"{path} has no rows of data.")
    return np.asarray(kept)
