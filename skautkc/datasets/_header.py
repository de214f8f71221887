"""Checks of the sniffer's guesses. A wrong one would lose a row, invent one, or mangle labels."""

from collections.abc import Sequence

from skautkc.datasets._columns import ColumnChoice, shorten
from skautkc.datasets._text import TextTable

_LABEL_HEADINGS = {"label", "labels", "class", "target", "category"}
_MISSING_MARKS = {"na", "n/a", "#n/a", "null", "none", "?", "-"}


def settle_header(table: TextTable, choice: ColumnChoice, header: bool | None) -> None:
    """Take the first row as the header if it is one, and refuse to guess if that is unclear."""
    if header is None:
        header = choice.uses_names or _has_header(table, *choice.resolve(table.finder()))
    if header:
        table.use_header()


def is_label_heading(cell: str) -> bool:
    return cell.strip().casefold() in _LABEL_HEADINGS


def check_delimiter(table: TextTable, target: int) -> None:
    """The row ``1,5;cat`` also splits at its comma, into the number 1 and the label "5;cat"."""
    if table.options.delimiter is not None or not table.head:
        return
    for other in sorted({";", "\t"} - {table.delimiter}):
        if all(other in row[target] for row in [*table.head, *filter(None, [table.names])]):
            raise ValueError(
                f"{table.path} splits into columns at {table.delimiter!r} and also at {other!r}. "
                "Pass the right one as delimiter=, and decimal=',' if it has decimal commas."
            )


def _has_header(table: TextTable, features: Sequence[int], target: int | None) -> bool:
    first_row = table.head[0]
    cells = [first_row[position] for position in features if first_row[position]]
    is_number = table.are_numbers(cells)
    if cells and not is_number.any() and not all(map(_resembles_value, cells)):
        return True
    if not is_number.all():
        index = [position for position in features if first_row[position]][is_number.argmin()]
        cell = first_row[index]
        raise ValueError(
            f"{table.path}, first row, column {index} (counting from 0): {shorten(cell)!r} is not "
            f"a number, but the row does not look like a header. If it is one, pass header=True. "
            f"{table.advise_on(cell, row=-1)}"
        )
    if (
        table.sniffed_header
        or not cells
        or (target is not None and is_label_heading(first_row[target]))
        or _numbers_the_columns(table, features)
    ):
        raise ValueError(
            f"{table.path}: the first row, {shorten(table.delimiter.join(first_row))!r}, could be "
            "a header or data. Pass header=True or header=False, or skip_rows= if it is a title."
        )
    return False


def _resembles_value(cell: str) -> bool:
    return cell.casefold() in _MISSING_MARKS or not any(map(str.isalpha, cell))


def _numbers_the_columns(table: TextTable, features: Sequence[int]) -> bool:
    """Whether the first row is pandas' default header: 0, 1, 2 and so on."""
    first_row, *other_rows = ([row[position] for position in features] for row in table.head)
    counts = [list(map(str, numbers)) for numbers in (features, range(len(features)))]
    # A few columns of small whole numbers can count up by chance.
    by_chance = len(features) < 5 and all(cell.isdigit() for row in other_rows for cell in row)
    return first_row in counts and len(features) > 1 and not by_chance
