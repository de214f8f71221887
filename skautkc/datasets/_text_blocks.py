"""A text table as blocks of standard CSV, which pandas reads quickly and cannot misread.

Most blocks are standard as they stand, and NumPy confirms that at a fraction of the cost of
parsing them. Any other is split row by row, and written anew.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice

import numpy as np

from skautkc.datasets._text_file import MAX_ROW_LENGTH, is_blank
from skautkc.datasets._text_rows import Row, Splitter

BLOCK_CHARACTERS = 600_000  # few enough for the checks to stay in the processor's cache
BATCH_BLOCKS = 12
MARGIN = 5  # the rows at either end of a table that could be titles or footers
_QUOTE, _LF, _CR, _ZERO = b'"\n\r0'


@dataclass(frozen=True)
class Block:
    """Rows that all have `width` cells, in UTF-8. The arrays have an entry for each row."""

    data: bytes
    delimiter: str
    width: int
    lines: np.ndarray
    written_widths: np.ndarray
    used_widths: np.ndarray
    last_rows: list[list[str]]  # the lines of each, as written
    blank_lines: list[int] = field(default_factory=list)
    # A row of several lines, if every line of the block would be a whole row without quoting.
    merged_row: Row | None = None

    def columns_with_leading_zeros(self) -> set[int]:
        """The columns in which a word starts with a zero and another digit."""
        chars = np.frombuffer(self.data, np.uint8)
        could_start = (chars[:-1] == _ZERO) & (chars[1:] - _ZERO < 10)
        # Only for speed: most zeros follow a point or a digit, which sort above spaces and quotes.
        could_start[1:] &= (chars[:-2] <= _QUOTE) | (chars[:-2] == ord(self.delimiter))
        starts = np.flatnonzero(could_start)
        starts = starts[_is_one_of(chars[starts - 1], f'{self.delimiter}\n" \t')]
        if not len(starts):
            return set()
        quotes = np.flatnonzero(chars == _QUOTE)
        # The delimiters of a quoted cell's own text must not count, so go back to its opening.
        n_quotes = np.searchsorted(quotes, starts)
        starts[n_quotes % 2 == 1] = quotes[n_quotes[n_quotes % 2 == 1] - 1]
        line_ends = np.flatnonzero(chars == _LF)
        row = np.searchsorted(line_ends[np.searchsorted(quotes, line_ends) % 2 == 0], starts)
        n_separators = _separators_before(chars, self.delimiter, quotes, starts)
        return set(np.unique(n_separators - row * (self.width - 1)).tolist())


def read_blocks(splitter: Splitter, first_row: Row, skip_first: bool) -> Iterator[Block]:
    number = first_row.line + len(first_row.source) * skip_first
    with splitter.file.open() as lines:
        for _ in range(splitter.file.first_line, number):
            lines.read(0)
        while text := lines.read(BLOCK_CHARACTERS):
            if block := _take_as_it_stands(text, splitter, number):
                number += len(block.lines)
            else:
                own_lines, rows = io.StringIO(text, newline="").readlines(), []
                stop = number + len(own_lines)
                for row in splitter.rows(chain(own_lines, lines), number):
                    rows.append(row)
                    number += len(row.source)
                    if number >= stop:
                        break
                block = _rewrite(rows, splitter, len(first_row.cells))
            yield block


def batch_blocks(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Runs of blocks of one shape, long enough to repay what pandas spends on each column."""
    for (_, width), run in groupby(blocks, lambda block: (block.delimiter, block.width)):
        while batch := list(islice(run, BATCH_BLOCKS * (1 + width // 1000))):
            yield batch


def _take_as_it_stands(text: str, splitter: Splitter, first_line: int) -> Block | None:
    """The block, if each of its lines is one row of the same width, with standard quotes."""
    delimiter = splitter.delimiter
    if len(delimiter.encode()) > 1 or "\ufeff" in text or ('"' in text and not splitter.quoting):
        return None
    data = (text if text.endswith("\n") else text + "\n").encode()
    chars = np.frombuffer(data, np.uint8)
    if "\r" in text and (chars[np.flatnonzero(chars == _CR) + 1] != _LF).any():
        return None
    quotes = np.flatnonzero(chars == _QUOTE) if '"' in text else np.empty(0, int)
    # Index -1 is the last line's ending, which stands in for the one above the block.
    neighbours = np.concatenate([chars[quotes[::2] - 1], chars[quotes[1::2] + 1]])
    if len(quotes) % 2 or not _is_one_of(neighbours, f'{delimiter}"\r\n').all():
        return None

    line_ends = np.flatnonzero(chars == _LF)
    widths = 1 + np.diff(_separators_before(chars, delimiter, quotes, line_ends), prepend=0)
    n_rows, width = len(widths), int(widths[0])
    if (widths != width).any() or (np.searchsorted(quotes, line_ends) % 2).any():
        return None
    starts = np.append(0, line_ends[:-1] + 1)
    if (line_ends - starts).max() >= MAX_ROW_LENGTH - 1:
        return None
    doubtful = ~_is_one_of(chars[starts], "0123456789-")
    bounds = zip(starts[doubtful].tolist(), line_ends[doubtful].tolist(), strict=True)
    if any(is_blank(data[start:end].decode()) for start, end in bounds):
        return None

    # Rows that are not blank have a last character that is no delimiter.
    last, used = line_ends - 1 - (chars[line_ends - 1] == _CR), widths
    while (is_empty := (chars[last] == ord(delimiter)) & (used > 1)).any():
        last, used = last - is_empty, used - is_empty
    last_rows = [[line] for line in data[starts[-MARGIN:][0] :].decode().split("\n")[:-1]]
    return Block(data, delimiter, width, first_line + np.arange(n_rows), widths, used, last_rows)


def _rewrite(all_rows: list[Row], splitter: Splitter, width: int) -> Block:
    rows, stream = [row for row in all_rows if row.cells], io.StringIO()
    # Whoever reads the block refuses the rows that were cut or padded in earnest.
    csv.writer(stream, delimiter="\t").writerows(
        row.cells[:width] + [""] * (width - len(row.cells)) for row in rows
    )
    merged = next((row for row in rows if len(row.source) > 1), None)
    lines = (line for row in rows for line in row.source if not is_blank(line))
    if merged and any(len(splitter.split_plainly(line)) != width for line in lines):
        merged = None
    return Block(
        stream.getvalue().encode(),
        "\t",
        width,
        np.array([row.line for row in rows], int),
        np.array([len(row.cells) for row in rows], int),
        np.array([row.used_width for row in rows], int),
        [row.source for row in rows[-MARGIN:]],
        [row.line for row in all_rows if not row.cells],
        merged,
    )


def _count_before(is_counted: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`cumsum` at a few positions. As bits, the booleans are summed many times faster."""
    bits = np.packbits(is_counted, bitorder="little")
    words = np.pad(bits, (0, -len(bits) % 8)).view("<u8")
    word, bit = np.divmod(positions, 64)
    later_bits = words[word] >> bit.astype(np.uint64)
    return np.bitwise_count(words).cumsum(dtype=np.int64)[word] - np.bitwise_count(later_bits)


def _separators_before(
    chars: np.ndarray, delimiter: str, quotes: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """The number of delimiters before each position, but for those in earlier quoted cells."""
    counts = _count_before(chars == ord(delimiter), np.concatenate([quotes, positions]))
    at_quotes, at_positions = np.split(counts, [len(quotes)])
    quoted = np.append(0, np.cumsum(at_quotes[1::2] - at_quotes[::2]))
    return at_positions - quoted[np.searchsorted(quotes[1::2], positions)]


def _is_one_of(chars: np.ndarray, choices: str) -> np.ndarray:
    table = np.zeros(256, bool)
    table[list(choices.encode())] = True
    return table[chars]
