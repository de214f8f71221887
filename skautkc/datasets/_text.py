"""CSV and its relatives.

DuckDB sniffs the layout and splits the rows. Every cell is read as text and cast afterwards, so
that no type is guessed from a sample, and no option that skips or pads rows is ever on.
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
from skautkc.datasets._duckdb import ReadError, Session, connect
from skautkc.datasets._files import open_decompressed
from skautkc.datasets._table import Table

MAX_LINE_BYTES = 2_000_000  # DuckDB's default
_HEAD_ROWS = 20
_BLANK_ROW = re.compile(r'(?:[\s,;|]|"")*+')
# Left to itself, the sniffer may take "'" for a quote and "#" for a comment, and skip rows.
_FIXED_DIALECT = """quote = '"', escape = '"', comment = '', skip = 0"""


@dataclass(frozen=True)
class TextOptions:
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0
    na_values: tuple[str, ...] = ()


class TextTable(Table):
    """Every row counts as data until `use_header` is called."""

    def __init__(
        self, session: Session, path: Path, copy: Path, lines: Sequence[int], options: TextOptions
    ) -> None:
        super().__init__(session, path)
        self.names = []
        self.options = options
        self._copy, self._lines = str(copy), lines
        self.delimiter, self._cells_per_row, self.sniffed_header = self._sniff()
        self.width = self._cells_per_row
        # A malformed row can be passed over here, because reading the data reports it.
        first_rows = self._query(
            f"{self._filled_rows(', ignore_errors = true')} LIMIT {_HEAD_ROWS}"
        )
        if not first_rows:
            self._count_rows()
        self.head = [[(cell or "").strip() for cell in row] for row in first_rows]
        self._forget_trailing_separators()

    def use_header(self) -> None:
        self.names, *self.head = self.head

    def finder(self) -> ColumnFinder:
        advice = " If a title stands above the header, pass skip_rows=."
        if self.width == 1:
            advice = (
                " Only one column was found. Pass skip_rows= if a title stands above the table, "
                "delimiter= if the separator is unusual, or format='svmlight' for that format. "
                "A quote that is never closed has this effect too."
            )
        return ColumnFinder(self.path, self.width, self.names, advice)

    def select(self, expression: str, **parameters: Any) -> np.ndarray:
        return self._column(f"SELECT {expression} FROM {self._data()}", **parameters)

    def numbers(self, positions: Sequence[int]) -> np.ndarray:
        cells = ", ".join(map(self._cell_as_digits, positions))
        return self._column(
            f"SELECT {self._number_in('cell')} "
            f"FROM (SELECT unnest([{cells}]) AS cell FROM {self._data()})",
            na_values=["", *self.options.na_values],
        )

    def are_numbers(self, cells: Sequence[str]) -> np.ndarray:
        """Whether each cell could be a feature's value. An empty one could."""
        numbers = self.session.column(
            f"SELECT {self._number_in('cell')} FROM unnest($cells::VARCHAR[]) AS t(cell)",
            cells=list(cells),
            na_values=["", *self.options.na_values],
        )
        is_flag = np.array([cell.lower() in ("true", "false") for cell in cells], dtype=bool)
        return ~np.ma.getmaskarray(numbers) | is_flag

    def describe_row(self, row: int) -> str:
        if self._count_rows() + bool(self.names) != len(self._lines):  # a cell spans lines
            return f"row {row + 1} of the data"
        return f"row {row + 1} of the data (line {self._lines[row + bool(self.names)]})"

    def advise_on(self, cell: str, row: int) -> str:
        cell = cell.strip()
        if re.fullmatch(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?", cell):
            mark = "," if "," in cell else "."
            return (
                f"If {mark!r} is the decimal mark, pass decimal={mark!r}. If it separates "
                "thousands, save the file without such separators."
            )
        if re.fullmatch(r"[+-]?\d{1,3}([.,'\u2019\s]\d{2,3})+([.,]\d+)?", cell):
            return "Save the file without thousands separators, or drop= the column if it is text."
        if re.search(r"\d[;\t]|[;\t]\d", cell):
            return "If the columns were split in the wrong place, pass delimiter= (and decimal=)."
        if re.search(r"\s\d+:\S", cell):
            return "If this is an svmlight file, pass format='svmlight'."
        advice = (
            "Correct it, or pass na_values= if it marks a missing value. If the whole column is "
            "text, make it the target= or leave it out with drop=."
        )
        if row == 0:
            advice += " If this row is the header, pass skip_rows= for the lines above it."
        return advice

    def _sniff(self) -> tuple[str, int, bool]:
        # Without ignore_errors, one ragged row makes the sniffer settle for a single column.
        options = f"{_FIXED_DIALECT}, ignore_errors = true, auto_type_candidates = ['DOUBLE']"
        parameters: dict[str, Any] = {"na_values": ["", *self.options.na_values]}
        if self.options.delimiter is not None:
            options += ", delim = $delimiter"
            parameters["delimiter"] = self.options.delimiter
        [(delimiter, width, has_header)] = self.session.rows(
            "SELECT Delimiter, len(Columns), HasHeader FROM sniff_csv("
            f"$file, {options}, nullstr = $na_values, decimal_separator = $decimal)",
            file=self._copy,
            decimal=self.options.decimal,
            **parameters,
        )
        return delimiter, width, has_header

    def _forget_trailing_separators(self) -> None:
        """Leave out last columns that have neither a name nor any value."""
        full_width = self.width
        filled = max(
            (position + 1 for position, cell in enumerate(self.head[0]) if cell), default=1
        )
        if filled == full_width:
            return
        used = ", ".join(
            f"bool_or(trim(c{position}) <> '')" for position in range(filled, full_width)
        )
        try:
            [in_use] = self._query(f"SELECT {used} FROM {self._source()}")
            self.width = max(
                (filled + i + 1 for i, flag in enumerate(in_use) if flag), default=filled
            )
        except ValueError as error:
            # Only some rows may have the separator. DuckDB accepts empty cells past the last.
            self.width = self._cells_per_row = filled
            try:
                self._count_rows()
            except ValueError:
                raise error from None
        self.head = [row[: self.width] for row in self.head]

    def _source(self, extra_options: str = "") -> str:
        columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(self._cells_per_row))
        return (
            f"read_csv($file, auto_detect = false, header = false, hive_partitioning = false, "
            f"delim = $delimiter, {_FIXED_DIALECT}, columns = {{{columns}}}{extra_options})"
        )

    def _filled_rows(self, extra_options: str = "") -> str:
        # In a file of one column, DuckDB reads a blank line as a row.
        condition = "c0 IS NOT NULL" if self._cells_per_row == 1 else "true"
        return f"FROM {self._source(extra_options)} WHERE {condition}"

    def _data(self) -> str:
        return f"({self._filled_rows()} OFFSET {int(bool(self.names))})"

    def _count_rows(self) -> int:
        return len(self.select("c0 IS NULL"))

    def _cell_as_digits(self, position: int) -> str:
        """SQL for a cell. A column of True and False, as pandas writes it, becomes 1 and 0."""
        if not any(row[position].lower() in ("true", "false") for row in self.head):
            return f"c{position}"
        if any(re.search(r"\d", row[position]) for row in self.head):
            return f"c{position}"
        return (
            f"CASE lower(trim(c{position})) WHEN 'true' THEN '1' WHEN 'false' THEN '0' "
            f"ELSE c{position} END"
        )

    def _number_in(self, cell: str) -> str:
        """SQL for a cell's value: NaN if it is empty, and NULL if it is not a number."""
        digits = cell if self.options.decimal == "." else f"translate({cell}, ',.', '.,')"
        # DuckDB alone would read the identifier 3_12 as 312.
        number = f"CASE WHEN NOT contains({cell}, '_') THEN TRY_CAST({digits} AS DOUBLE) END"
        is_empty = f"{cell} IS NULL OR list_contains($na_values, trim({cell}))"
        if self.options.na_values:  # which may be numbers, such as -999
            return f"CASE WHEN {is_empty} THEN 'nan'::DOUBLE ELSE {number} END"
        return f"coalesce({number}, CASE WHEN {is_empty} THEN 'nan'::DOUBLE END)"

    def _query(self, query: str) -> list[tuple[Any, ...]]:
        with self._advice_on_ragged_rows():
            return self.session.rows(query, file=self._copy, delimiter=self.delimiter)

    def _column(self, query: str, **parameters: Any) -> np.ndarray:
        with self._advice_on_ragged_rows():
            return self.session.column(
                query, file=self._copy, delimiter=self.delimiter, **parameters
            )

    @contextmanager
    def _advice_on_ragged_rows(self) -> Iterator[None]:
        try:
            yield
        except ReadError as error:
            raise ValueError(
                f"{error} Every row needs the same number of cells, with quotes around any that "
                f"holds the separator, {self.delimiter!r}. If that is not the separator, pass "
                "delimiter=. If a title stands above the table, pass skip_rows=."
            ) from None


@contextmanager
def open_text(path: Path, options: TextOptions) -> Iterator[TextTable]:
    # DuckDB reads a copy. It knows few encodings and compressions, and would take the user's
    # path for a pattern or a URL.
    with TemporaryDirectory() as folder, connect(path) as session:
        copy = Path(folder, "table.csv")
        lines = _copy_as_utf8(path, copy, options)
        yield TextTable(session, path, copy, lines, options)


def _copy_as_utf8(path: Path, copy: Path, options: TextOptions) -> Sequence[int]:
    """Write the file with its blank and skipped rows emptied; return the other lines' numbers."""
    kept = array("q")
    with open_decompressed(path) as stream, copy.open("w", encoding="utf-8", newline="") as out:
        text = io.TextIOWrapper(stream, encoding=options.encoding)
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES), ""), 1):
                if number == 1:
                    line = line.removeprefix("\ufeff")
                if "\0" in line:
                    raise UnicodeError(f"line {number} holds a null character")
                if len(line) >= MAX_LINE_BYTES:
                    raise ValueError(
                        f"{path}, line {number} is past the limit of {MAX_LINE_BYTES:,} bytes. "
                        "Store data this wide as .npy or svmlight."
                    )
                if number <= options.skip_rows or _BLANK_ROW.fullmatch(line):
                    out.write("\n")
                else:
                    out.write(line)
                    kept.append(number)
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {options.encoding} text ({error}). Pass its encoding=, such as "
                "'cp1252' or 'utf-16', or its format= if it is not text."
            ) from None
    if not kept:
        raise ValueError(f"{path} has no rows of data.")
    return kept
