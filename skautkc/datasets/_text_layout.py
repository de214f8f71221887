"""What the first rows of a text table say about its layout."""

import re
from collections import Counter
from collections.abc import Iterator

from skautkc._warn import warn_user
from skautkc.datasets._text_blocks import MARGIN
from skautkc.datasets._text_file import TextFile
from skautkc.datasets._text_rows import MalformedRowError, Row, Splitter

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1000, 300_000
ALIGNED_ADVICE = r"If the columns are aligned with spaces, pass delimiter=r'\s+'."


def choose_splitter(file: TextFile) -> Splitter:
    """The delimiter that gives most rows the same number of cells, and then the most cells."""
    if file.options.delimiter is not None:
        return Splitter(file, file.options.delimiter)
    with file.open() as lines:
        start = lines.read(_SAMPLE_CHARACTERS)
    if re.match(r"\ufeff?(?:\s|%[^\r\n]*)*+@relation\s", start, re.IGNORECASE):
        raise ValueError(
            f"{file.path} is an ARFF file, which is not supported. Read it with "
            "scipy.io.arff.loadarff, or save it as CSV."
        )
    candidates = ",|;\t" if file.options.decimal == "." else ";\t|,"
    return max((Splitter(file, delimiter) for delimiter in candidates), key=_regularity)


def sample_rows(splitter: Splitter) -> Iterator[Row]:
    """The first rows that are not blank: many, unless they are long."""
    length = 0
    with splitter.file.open() as lines:
        rows = (row for row in splitter.rows(lines, splitter.file.first_line) if row.cells)
        for count, row in enumerate(rows, 1):
            yield row
            length += sum(map(len, row.source))
            if count == _SAMPLE_ROWS or (count > MARGIN and length > _SAMPLE_CHARACTERS):
                return


def check_not_aligned(splitter: Splitter, sample: list[Row]) -> None:
    """Between single spaces, an empty cell is a gap. In every row alike, it is padding."""
    filled = {tuple(map(bool, row.cells[: row.used_width])) for row in sample}
    if splitter.delimiter != " " or len(set(map(sum, filled))) > 1 or all(map(all, filled)):
        return
    path = splitter.file.path
    if len(filled) > 1:
        raise ValueError(
            f"{path}: the columns are aligned with spaces, so delimiter=' ' would shift values "
            r"into other columns. Pass delimiter=r'\s+'."
        )
    warn_user(f"{path}: extra spaces are loaded as empty columns. {ALIGNED_ADVICE}")


def _regularity(splitter: Splitter) -> tuple[bool, float, int]:
    widths: Counter[int] = Counter()
    n_rows = 0
    try:
        for row in sample_rows(splitter):
            # A row fits any width that it reaches with empty cells at its end.
            widths.update({row.used_width, len(row.cells)})
            n_rows += 1
    except MalformedRowError:
        n_rows += 1
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width > 1, widths[width] / max(n_rows, 1), width
