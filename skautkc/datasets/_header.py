"""Checks of the guesses at a layout. A wrong one would lose a row, invent one, or mangle labels."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from skautkc._warn import warn_user
from skautkc.datasets._columns import ColumnChoice, shorten
from skautkc.datasets._text import TextTable
from skautkc.datasets._text_cells import FLAGS

LABEL_HEADINGS = {"label", "labels", "class", "target", "category"}
_MISSING_MARKS = {"na", "n/a", "#n/a", "null", "none"}


def settle_header(table: TextTable, choice: ColumnChoice, as_frame: bool) -> None:
    """Take the first row as the header if it is one, and refuse to guess if that is unclear."""
    header = table.options.header
    if header is None and not (header := choice.uses_names):
        features, target = choice.resolve(table.finder())
        if as_frame:  # text says nothing here
            features = [position for position in features if _holds_numbers(table, position)]
        header = _has_header(table, features, target) if features else _names_text(table)
    if header:
        table.use_header()


def check_label_column(table: TextTable, target: int, from_the_end: bool) -> None:
    """Look for signs that the labels' column is not the one that was meant."""
    labels = [row[target].strip() for row in table.head]
    # The row "1,5;cat" also splits at its comma, into the number 1 and the label "5;cat".
    cells = labels + table.names[target : target + 1]
    for other in sorted({";", "\t"} - {table.delimiter}):
        if table.options.delimiter is None and all(other in cell for cell in cells):
            raise ValueError(
                f"{table.path} splits into columns at {table.delimiter!r} and also at {other!r}. "
                "Pass the right one as delimiter=, and decimal=',' if it has decimal commas."
            )
    # Without a header, a last column with no labels in it looks like a trailing separator.
    could_be_shifted = from_the_end and table.has_trailing_separator and not table.names
    if could_be_shifted and any(re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", label) for label in labels):
        raise ValueError(
            f"{table.path}: the last column is empty, and column {target} holds fractions. Pass "
            f"target={target} if those are the labels, or no target if the file has none."
        )


def _has_header(table: TextTable, features: Sequence[int], target: int | None) -> bool:
    first_row = [cell.strip() for cell in table.head[0]]
    filled = [position for position in features if first_row[position]]
    cells = [first_row[position] for position in filled]
    is_number = np.array([table.cells.could_be_feature(cell) for cell in cells], bool)
    if not is_number.any() and any(map(_could_be_name, cells)):
        # A spreadsheet pads a title with empty cells. A saved index leaves the first one empty.
        if first_row[0] and not all(first_row):
            raise ValueError(
                f"{table.path}: the first row, starting with {shorten(first_row[0])!r}, leaves "
                "columns unnamed. Pass skip_rows= if it is a title, or header=True."
            )
        return True
    if not is_number.all():
        position = filled[is_number.argmin()]
        cell = first_row[position]
        raise ValueError(
            f"{table.path}, row 1, column {position} (counting from 0): {shorten(cell)!r} is not a "
            f"number. If the row is a header, pass header=True. {table.advise_on(cell)}"
        )
    heads_labels = target is not None and first_row[target].casefold() in LABEL_HEADINGS
    doubt = _doubt(table)
    if not first_row[0]:
        doubt += " If the first column is a saved row index, also pass drop=[0]."
    # The features may be only some of the numbered columns.
    counts_up = _counts_up(cells) or _counts_up([cell for cell in first_row if cell])
    is_whole = [all(row[position].strip().isdecimal() for position in filled) for row in table.head]
    # A few columns of small whole numbers can count up by chance.
    by_chance = len(cells) < 2 or (len(cells) < 5 and all(is_whole))
    # Numbered columns of which some were removed, or years, above fractions.
    stands_out = len(cells) > 2 and is_whole[0] and not any(is_whole[1:] or [True])
    rises = stands_out and all(float(a) < float(b) for a, b in pairwise(cells))
    heads_numbers = any(
        not table.cells.could_be_feature(cell) and _holds_numbers(table, position)
        for position, cell in enumerate(first_row)
    )
    if heads_numbers or heads_labels or rises or (counts_up and not by_chance):
        raise ValueError(doubt)
    if counts_up:
        warn_user(f"{doubt} It is loaded as data.")
    return False


def _names_text(table: TextTable) -> bool:
    """Above nothing but text, the first row is the header, unless its cells recur below."""
    first_row, *others = table.sample
    if any(cell == name for row in others for cell, name in zip(row, first_row, strict=True)):
        raise ValueError(_doubt(table))
    return _has_header(table, range(table.width), None)


def _holds_numbers(table: TextTable, position: int) -> bool:
    """Whether the first rows' cells in a column, but for the very first, are numbers, or flags."""
    cells = [row[position].strip() for row in table.sample[1:]]
    is_number = (table.cells.value(cell) is not None for cell in cells)
    is_flag = (cell.lower() in FLAGS or cell in table.cells.gaps for cell in cells)
    return any(cells) and (all(is_number) or all(is_flag))


def _doubt(table: TextTable) -> str:
    return (
        f"{table.path}: the first row, {shorten(', '.join(table.head[0]))!r}, could be a header or "
        "data. Pass header=True or header=False, or skip_rows= if it is a title."
    )


def _could_be_name(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and cell.casefold() not in _MISSING_MARKS


def _counts_up(cells: list[str]) -> bool:
    """Whether these are pandas' default column names: 0, 1, 2 and so on."""
    return bool(cells) and cells == list(map(str, range(len(cells))))
