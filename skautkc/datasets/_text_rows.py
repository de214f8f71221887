"""Splitting lines into rows of cells, strictly. This defines what a text table means.

Python's csv module takes neither delimiters of two characters nor spaces around quotes, and it
limits the length of a cell for the whole process. pandas pads short rows and drops stray quotes.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from skautkc.datasets._text_file import MAX_ROW_LENGTH, TextFile, is_blank

WHITESPACE = r"\s+"
_QUOTED_TEXT = re.compile(r'(?:[^"]++|"")*+"')
_QUOTE_ADVICE = (
    "If quotes are ordinary characters in this file, pass quoting=False. If the separator was "
    "mistaken, pass delimiter=, and if a title stands above the table, skip_rows=."
)


class Row(NamedTuple):
    line: int
    source: list[str]  # its lines, which are several if a quoted cell holds line breaks
    cells: list[str]  # empty for a blank row

    @property
    def used_width(self) -> int:
        """The number of cells up to the last that is not empty."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width


class MalformedRowError(ValueError):
    """A row that cannot be split at the delimiter that was tried."""


class Splitter:
    def __init__(self, file: TextFile, delimiter: str) -> None:
        self.file, self.delimiter = file, delimiter
        self.quoting = file.options.quoting is not False
        if delimiter == WHITESPACE:
            end = r"(?<!\s)\s*+\Z|(?<!\s)(\s++)"
        else:
            end = rf"(?:\r?\n|\r)?\Z|({re.escape(delimiter)})"
        self._cell_end = re.compile(end)
        self._after_quote = re.compile(f" *?(?:{end})")
        self._opening_quote = re.compile('"' if delimiter.startswith(" ") else ' ?"')

    def rows(self, lines: Iterable[str], number: int) -> Iterator[Row]:
        """The rows in `lines`, of which the first has this number."""
        lines = iter(lines)
        for line in lines:
            if len(line) >= MAX_ROW_LENGTH:
                raise ValueError(
                    f"{self.file.path}, line {number} is past the limit of {MAX_ROW_LENGTH:,} "
                    "characters. Store data this wide as .npy or svmlight."
                )
            row = Row(number, [line.removeprefix("\ufeff")], [])
            if is_blank(row.source[0]):
                pass
            elif self.quoting and '"' in line:
                self._split_with_quotes(row, lines)
            else:
                row.cells.extend(self.split_plainly(row.source[0]))
            yield row
            number += len(row.source)

    def split_plainly(self, line: str) -> list[str]:
        if self.delimiter == WHITESPACE:
            return line.split()
        return line.rstrip("\r\n").split(self.delimiter)

    def _split_with_quotes(self, row: Row, more: Iterator[str]) -> None:
        line = row.source[0].lstrip() if self.delimiter == WHITESPACE else row.source[0]
        start, length = 0, len(line)
        while True:
            if opening := self._opening_quote.match(line, start):
                parts, start = [], opening.end()
                while not (quoted := _QUOTED_TEXT.match(line, start)):
                    parts.append(line[start:])
                    line, start = next(more, ""), 0
                    row.source.append(line)
                    length += len(line)
                    if not line or length >= MAX_ROW_LENGTH:
                        raise self._malformed(row, "a quote that is never closed")
                row.cells.append("".join([*parts, quoted[0][:-1]]).replace('""', '"'))
                end = self._after_quote.match(line, quoted.end())
            elif end := self._cell_end.search(line, start):
                row.cells.append(line[start : end.start()])
            if not end:
                raise self._malformed(row, "a quoted cell that goes on after its closing quote")
            if not end[1]:
                return
            start = end.end()

    def _malformed(self, row: Row, fault: str) -> MalformedRowError:
        return MalformedRowError(f"{self.file.path}, line {row.line} has {fault}. {_QUOTE_ADVICE}")
