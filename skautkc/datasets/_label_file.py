"""Labels that are kept in a file of their own."""

from pathlib import Path

import numpy as np

from skautkc.datasets._arrays import load_npy, load_npz_labels
from skautkc.datasets._columns import Column, ColumnFinder, shorten
from skautkc.datasets._files import format_of
from skautkc.datasets._header import is_label_heading
from skautkc.datasets._labels import check_label_array
from skautkc.datasets._parquet import open_parquet
from skautkc.datasets._table import Table
from skautkc.datasets._text import TextOptions, TextTable, open_text
from skautkc.datasets._warn import warn


def read_label_file(path: Path, column: Column | None, n_rows: int, encoding: str) -> np.ndarray:
    format = format_of(path)
    if format == "npy":
        array = load_npy(path)
        if column is not None and array.ndim == 2:
            array = array[:, ColumnFinder(path, array.shape[1]).find(column)]
        return check_label_array(array, path)
    if format == "npz":
        return check_label_array(load_npz_labels(path, column), path)
    if format == "parquet":
        with open_parquet(path) as parquet:
            return parquet.read_labels(_find_labels(parquet, column))
    with open_text(path, TextOptions(encoding=encoding)) as table:
        if isinstance(column, str) or _starts_with_heading(table, column, n_rows):
            table.use_header()
        return table.read_labels(_find_labels(table, column))


def _find_labels(table: Table, column: Column | None) -> int:
    if column is None and table.width > 1:
        raise ValueError(
            f"{table.path} has {table.width} columns. Choose the labels with target=, or put "
            "quotes around labels that hold a separator."
        )
    return ColumnFinder(table.path, table.width, table.names).find(0 if column is None else column)


def _starts_with_heading(table: TextTable, column: int | None, n_rows: int) -> bool:
    """A heading and a label are both text, so the number of rows has to tell them apart."""
    first, *others = np.ma.filled(table.select(f"c{_find_labels(table, column)}"), "").tolist()
    if first in others:
        return False
    if table.are_numbers([first])[0]:
        return False
    # These are headings even if the count is then wrong, which reveals a missing label.
    if is_label_heading(first):
        return True
    if len(others) != n_rows:
        return False
    if not table.are_numbers(others).all():
        warn(
            f"{table.path} has one row more than the features, so {shorten(first)!r} is taken as "
            f"its header. Pass target={shorten(first)!r} to confirm that."
        )
    return True
