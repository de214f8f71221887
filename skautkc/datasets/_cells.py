"""From a CSV file, a workbook or JSON records to rows of cells, which are strings as written."""

import codecs
import csv
import datetime as dt
import io
import json
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from skautkc._optional import needs_extra
from skautkc._written import spell
from skautkc.datasets._request import FORMATS, Request, find_name, open_decompressed

BLOCK_BYTES = 4_000_000
UNUSED = "\x1f"  # a delimiter that text does not hold
_MAX_CELL = 10_000_000
_WHITESPACE = r"\s+"
_is_blank = re.compile(r'(?:[\s,;|]|"")*+').fullmatch

Row = tuple[int, list[str]]  # the number of its first line, and its cells; an empty line has none


def used_width(row: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def _text_lines(request: Request) -> Iterator[str]:
    with (
        open_decompressed(request.path) as binary,
        io.TextIOWrapper(binary, request.encoding, newline="") as stream,
    ):
        try:
            if "\0" in (first := stream.readline()):
                raise UnicodeError("it holds a null character")
            yield first.removeprefix("\ufeff")
            yield from stream
        except UnicodeError as error:
            raise ValueError(
                f"{request.path} is not {request.encoding} text ({error}). Pass its encoding=, "
                "such as 'cp1252' or 'utf-16'. If it is not text, pass its format=, or save it as "
                f"one of {', '.join(FORMATS)}."
            ) from None


def _footer_start(are_filled: Iterable[object], skip_footer: int) -> int:
    """How many lines stand above the last `skip_footer` that are not blank."""
    filled = (number for number, is_filled in enumerate(are_filled) if is_filled)
    return deque(chain([0], filled), skip_footer)[0]


class CsvFile:
    """Its rows, as often as they are iterated over, without holding them."""

    def __init__(self, request: Request) -> None:
        self.request, self.start = request, request.skip_rows or 0
        self.stop: int | None = None
        if request.skip_footer:
            are_filled = (not _is_blank(line) for line in _text_lines(request))
            self.stop = _footer_start(are_filled, request.skip_footer)
        sample, length = [], 0
        for line in filterfalse(_is_blank, islice(_text_lines(request), self.start, self.stop)):
            sample.append(line[: _MAX_CELL // 2])
            length += len(line)
            if len(sample) >= 200 or (len(sample) > 4 and length > 300_000):
                break
        if any(line.lower().startswith("@relation ") for line in sample):
            raise ValueError(f"{request.path} is an ARFF file. Save it as CSV.")
        directive = re.fullmatch(r'"?sep=(.)"?[,;\s]*', "".join(sample[:1]))  # Excel's
        self.start += bool(directive)
        self.left_out = [self.start] if directive else []
        # The limit holds for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
        self.delimiter = request.delimiter or (
            directive[1] if directive else _find_delimiter(sample)
        )

    def __iter__(self) -> Iterator[Row]:
        return self.rows_below(self.start)

    def rows_below(self, n_lines: int) -> Iterator[Row]:
        """Python's reader, which shows every row as it is, and is strict about quotes."""
        request, delimiter = self.request, self.delimiter
        is_spaced = delimiter == _WHITESPACE or delimiter[1:] == " "
        mark = " " if delimiter == _WHITESPACE else delimiter[0] if is_spaced else delimiter
        source: list[str] = []  # the lines of the row that is being read

        def lines() -> Iterator[str]:
            for line in islice(_text_lines(request), n_lines, self.stop):
                source.append(line)
                line = line.replace("\t", " ").strip() if delimiter == _WHITESPACE else line
                yield line.replace(mark, UNUSED) if mark[1:] else line

        number, joined, has_other_quotes = n_lines + 1, "", False
        advice = "If quotes are ordinary characters in this file, pass quoting=False"
        try:
            for row in csv.reader(
                lines(),
                delimiter=UNUSED if mark[1:] else mark,
                quoting=csv.QUOTE_NONE if request.quoting is False else csv.QUOTE_MINIMAL,
                skipinitialspace=is_spaced,
                strict=True,
            ):
                is_joined = False
                if len(source) > 1 < len(row) and request.quoting is None:
                    counts = [line.count(mark) for line in source if line.strip()]
                    if is_joined := set(counts) == {len(row) - 1}:
                        joined = f"{number} to {number + len(source) - 1}"
                        if sum(counts) > 7:
                            has_other_quotes = False
                            break
                yield number, [cell.replace(UNUSED, mark) for cell in row] if mark[1:] else row
                has_other_quotes = has_other_quotes or ('"' in source[0] and not is_joined)
                number += len(source)
                source.clear()
        except csv.Error as error:
            raise ValueError(
                f"{request.path}, line {number} has a quoted cell that does not end as it should "
                f"({error}). {advice}. See also delimiter=, skip_rows= and skip_footer=."
            ) from None
        # Where quotes are in use, a few lines of a letter may each hold a comma by chance.
        if joined and not has_other_quotes:
            raise ValueError(
                f"{request.path}: quotes join lines {joined} into one row, though each looks like "
                f"a whole row. {advice}, and if the cell really spans those lines, quoting=True."
            )

    def regular_blocks(
        self, n_lines: int, are_floats: np.ndarray, **conversion: object
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Arrow's reader, which is several times faster, for the rows below `n_lines`.

        It yields lines and their rows, and raises `ArrowInvalid` where a line is not one row.
        """
        is_utf8 = codecs.lookup(self.request.encoding).name.startswith("utf-8")
        if not is_utf8 or len(self.delimiter.encode()) > 1:
            raise pa.ArrowInvalid("Arrow reads UTF-8, with a delimiter of one byte")
        types = {
            str(i): "float64" if is_float else "large_string"
            for i, is_float in enumerate(are_floats)
        }
        # Arrow's threads share a block in four parts, each long enough to repay its columns.
        length = BLOCK_BYTES * (1 + len(types) // 1000)
        reading = arrow_csv.ReadOptions(
            column_names=list(types), block_size=max(2**20, length // 4)
        )
        quote = self.request.quoting is not False and '"'
        parsing = arrow_csv.ParseOptions(delimiter=self.delimiter, quote_char=quote)
        converting = arrow_csv.ConvertOptions(column_types=types, **conversion)
        with open_decompressed(self.request.path) as stream:
            if len(b"".join(islice(stream, n_lines)).splitlines()) != n_lines:
                raise pa.ArrowInvalid("a line ends in a carriage return")
            buffer = np.empty(length + _MAX_CELL, np.uint8)  # used again, since new memory is slow
            while size := stream.readinto(buffer[:length]):  # type: ignore[attr-defined]
                end = np.frombuffer(stream.readline(_MAX_CELL), np.uint8)
                text = buffer[: size + len(end)]
                text[size:] = end
                table = arrow_csv.read_csv(pa.py_buffer(text), reading, parsing, converting)
                n_breaks = int(np.count_nonzero(text == ord("\n")))
                is_in_footer = self.stop is not None and n_lines + len(table) > self.stop
                if is_in_footer or not _has_a_row_a_line(table, text, n_breaks):
                    raise pa.ArrowInvalid("a line is blank or a footer, or a cell spans lines")
                yield n_lines + 1 + np.arange(len(table)), table
                n_lines += n_breaks


def _has_a_row_a_line(table: pa.Table, text: np.ndarray, n_breaks: int) -> bool:
    """Whether Python would read the same rows from these bytes, but for blank lines at the end."""
    end = text[-4:].tobytes()
    n_inner_breaks = n_breaks - end.count(b"\n") + end.rstrip(b"\r\n").count(b"\n")
    has_lone_return = (text[1:][text[:-1] == ord("\r")] != ord("\n")).any()
    if len(table) != n_inner_breaks + 1 or has_lone_return:
        return False
    return "\n" not in str(table[-1][-1])  # Arrow closes a quote that the end of a block left open


def _find_delimiter(sample: list[str]) -> str:
    """The one that gives most rows the same number of cells, and then the most cells."""

    def regularity(mark: str) -> tuple[float, float, str]:
        rows = list(csv.reader(sample, delimiter=mark, skipinitialspace=True))
        # A row fits any width that it reaches with empty cells at its end.
        widths = Counter(
            width for row in rows for width in {len(row), used_width(row)} if width > 1
        )
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        # Commas in a text have a space behind them too, but not all of a line's commas.
        spaced = [line.count(mark) == line.count(f"{mark} ") for line in sample if mark in line]
        is_spaced = 2 * sum(spaced) > len(spaced)
        # Decimal commas split "1,5;2,5" into one cell more than its semicolon does.
        return widths[width] / len(rows), width + 1.5 * (mark in ";\t"), mark + " " * is_spaced

    found = [regularity(mark) for mark in ",;\t|" if any(mark in line for line in sample)]
    share, _, delimiter = max(found, default=(0, 0, ""))
    return delimiter if share >= 0.5 or (share and delimiter[0] in sample[0]) else UNUSED


def read_workbook(request: Request) -> list[Row]:
    with needs_extra("tables"):
        import python_calamine as calamine

    try:
        with open_decompressed(request.path) as stream:
            book = calamine.CalamineWorkbook.from_filelike(stream)
        if request.sheet is None:
            shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
            names = [
                each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown
            ]
        else:
            names = [find_name(request.path, book.sheet_names, request.sheet, "sheet")]
        filled = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.start]
        if len(filled) != 1:
            listed = [sheet.name for sheet in filled]
            advice = f"has the filled sheets {listed}. Choose one with sheet=."
            raise ValueError(f"{request.path} {advice if filled else 'has no rows of data.'}")
        rows = [list(map(_as_cell, row)) for row in filled[0].to_python()]
    except calamine.CalamineError as error:
        raise ValueError(f"Could not read {request.path} as a workbook: {error}.") from error
    top, left = filled[0].start or (0, 0)
    # A cell that is merged downwards is shown in every row, but stored only in the first.
    for (first, column), (last, right) in filled[0].merged_cell_ranges or []:
        if column == right and first >= top and 0 <= column - left < len(rows[0]):
            for row in rows[first - top : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    start = max(0, (request.skip_rows or 0) - top)
    stop = _footer_start(map(any, rows), request.skip_footer) if request.skip_footer else len(rows)
    return list(enumerate(rows[start:stop], top + start + 1))


def read_json(request: Request) -> list[Row]:
    """A list of records, or one record a line."""
    lines, records = list(_text_lines(request)), dict[int, dict]()
    is_list = next(filter(str.strip, lines), "").lstrip().startswith("[")
    advice = (
        'Expected a list of records, or one a line, such as {"text": "Hello", "label": "greeting"}.'
        " pandas writes that with to_json(orient='records')."
    )
    for number, text in enumerate(["".join(lines)] if is_list else lines, 1):
        try:
            if text.strip():
                found = json.loads(text.removeprefix("\ufeff"), parse_float=str)
                records |= dict(enumerate(found, 1)) if is_list else {number: found}
        except (ValueError, RecursionError) as error:
            where = "" if is_list else f", line {number}"
            raise ValueError(f"{request.path}{where} is not JSON: {error}. {advice}") from None
    for number, record in records.items():
        values = record.values() if isinstance(record, dict) else None
        is_wrapper = len(records) == 1 and all(isinstance(v, dict | list) for v in values or [])
        if values is None or (is_wrapper and not is_list):
            raise ValueError(f"{request.path}, record {number} is no sample. {advice}")
        records[number] = dict(_flatten(record))
    layouts = Counter(map(tuple, records.values())).most_common()
    names = list(dict.fromkeys(name for layout, _ in layouts for name in layout))
    rows = [(n, [record.get(name, "") for name in names]) for n, record in records.items()]
    return [(0, names), *rows]


def _flatten(record: dict, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _as_cell(value)


def _as_cell(value: object) -> str:
    """A typed value, as a CSV file would hold it."""
    if isinstance(value, list):
        return ", ".join(map(_as_cell, value))
    return spell(value.total_seconds() if isinstance(value, dt.timedelta) else value)
