"""Labels that are kept in a file of their own."""

from pathlib import Path

import numpy as np

from skautkc._warn import warn_user
from skautkc.datasets._arrays import load_npy, load_npz_labels
from skautkc.datasets._columns import Column, ColumnFinder, shorten
from skautkc.datasets._files import format_of
from skautkc.datasets._header import LABEL_HEADINGS
from skautkc.datasets._labels import check_label_array
from skautkc.datasets._parquet import open_parquet
from skautkc.datasets._table import Table
from skautkc.datasets._text import TextTable
from skautkc.datasets._text_file import TextOptions


def read_label_file(
    path: Path, column: Column | None, n_rows: int, options: TextOptions
) -> np.ndarray:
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
    table = TextTable(path, options)
    header = options.header
    if header is None:
        header = isinstance(column, str) or _starts_with_heading(table, column, n_rows)
    if header:
        table.use_header()
    labels = table.read_labels(_find_labels(table, column))
    if len(labels) < n_rows and (blanks := table.inner_blank_lines()):
        raise ValueError(
            f"{path}, line {blanks[0]}: the label is missing, which leaves {len(labels)} "
            f"labels for {n_rows} rows of features. Fill it in."
        )
    return labels


def _find_labels(table: Table, column: Column | None) -> int:
    if column is None and table.width > 1:
        raise ValueError(
            f"{table.path} has {table.width} columns. Choose the labels with target=, or put "
            "quotes around labels that hold a separator."
        )
    position = table.finder().find(0 if column is None else column)
    table.warn_of_saved_index([], position)
    return position


def _starts_with_heading(table: TextTable, column: int | None, n_rows: int) -> bool:
    """A heading and a label are both text, so the number of rows has to tell them apart."""
    first, *others = table.read_text(_find_labels(table, column)).tolist()
    is_number = table.cells.could_be_feature
    if first in others or is_number(first):
        return False
    # This is a heading even if the count is then wrong, which reveals a missing label.
    if first.strip().casefold() in LABEL_HEADINGS or (others and all(map(is_number, others))):
        return True
    if len(others) == n_rows:
        warn_user(
            f"{table.path} has one row more than the features, so {shorten(first)!r} is taken as "
            f"its header. Pass target={shorten(first)!r} to confirm that."
        )
    elif len(others) == n_rows - 1 and len(blanks := table.inner_blank_lines()) == 1:
        warn_user(
            f"{table.path}: {shorten(first)!r} is taken as the first label. If it is a header, "
            f"the label on line {blanks[0]} is missing, and those above it are one row off."
        )
    return len(others) == n_rows
