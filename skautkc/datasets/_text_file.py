"""The lines of a text file, without its title and its footer."""

import io
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from skautkc.datasets._files import FORMATS, open_decompressed

MAX_ROW_LENGTH = 2_000_000
# A lone "" is no blank row: it is how pandas writes a missing value in a single column.
is_blank = re.compile(r'(?!""[\r\n]*$)(?:[\s,;|]|"")*+').fullmatch


@dataclass(frozen=True)
class TextOptions:
    header: bool | None = None
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0
    na_values: tuple[str, ...] = ()
    skip_footer: int = 0
    thousands: str | None = None
    quoting: bool | None = None


class Lines:
    """Hands out whole lines, with their endings as written, up to `length` characters in all."""

    def __init__(self, stream: io.TextIOWrapper, length: int) -> None:
        self._stream, self._left = stream, length

    def __iter__(self) -> Iterator[str]:
        return iter(lambda: self.read(0), "")

    def read(self, size: int) -> str:
        """`size` characters, and the rest of the line that follows them."""
        text = self._stream.read(min(size, self._left))
        text += self._stream.readline(min(MAX_ROW_LENGTH, self._left - len(text)))
        self._left -= len(text)
        if "\0" in text:
            raise UnicodeError("it holds a null character")
        return text


class TextFile:
    def __init__(self, path: Path, options: TextOptions) -> None:
        self.path, self.options = path, options
        self.first_line = options.skip_rows + 1
        self._length = sys.maxsize
        if options.skip_footer:
            self._length = self._find_footer()

    @contextmanager
    def open(self) -> Iterator[Lines]:
        encoding = self.options.encoding
        with (
            open_decompressed(self.path) as binary,
            io.TextIOWrapper(binary, encoding, newline="") as stream,
        ):
            try:
                for _ in range(self.options.skip_rows):
                    if not stream.readline(MAX_ROW_LENGTH):
                        break
                yield Lines(stream, self._length)
            except UnicodeError as error:
                raise ValueError(
                    f"{self.path} is not {encoding} text ({error}). Pass its encoding=, such as "
                    "'cp1252' or 'utf-16'. If it is not text, pass its format=, or save it as one "
                    f"of {', '.join(FORMATS)}."
                ) from None

    def _find_footer(self) -> int:
        """The number of characters above the last `skip_footer` lines that are not blank."""
        starts, length = deque([0], self.options.skip_footer), 0
        with self.open() as lines:
            for line in lines:
                if not is_blank(line):
                    starts.append(length)
                length += len(line)
        return starts[0]
