"""`load_features`: its arguments, and the choice of a reader."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skautkc._validation import check_choice, check_count, check_flag
from skautkc.datasets._arrays import read_npy, read_npz
from skautkc.datasets._columns import Column, ColumnChoice, Contents
from skautkc.datasets._files import FORMATS, format_of
from skautkc.datasets._header import check_label_column, settle_header
from skautkc.datasets._label_file import read_label_file
from skautkc.datasets._labels import warn_of_lookalikes
from skautkc.datasets._pandas import to_frame, to_series
from skautkc.datasets._parquet import open_parquet
from skautkc.datasets._svmlight import read_svmlight
from skautkc.datasets._table import Table
from skautkc.datasets._text import TextTable
from skautkc.datasets._text_cells import THOUSANDS
from skautkc.datasets._text_file import TextOptions
from skautkc.datasets._text_rows import WHITESPACE


def load_features(
    path: str | os.PathLike[str],
    *,
    target: Column | None = None,
    target_file: str | os.PathLike[str] | None = None,
    columns: Column | Iterable[Column] | None = None,
    drop: Column | Iterable[Column] | None = None,
    format: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8",
    skip_rows: int = 0,
    na_values: str | float | Iterable[str | float] | None = None,
    mmap: bool = False,
    n_features: int | None = None,
    zero_based: bool = True,
    return_X_y: bool = False,
    as_frame: bool = False,
    text_columns: Column | Iterable[Column] | None = None,
    skip_footer: int = 0,
    thousands: str | None = None,
    quoting: bool | None = None,
) -> Bunch | tuple[Any, Any]:
    """Load features, and their labels, from a file.

    Reads CSV and TSV, Parquet, ``.npy``, ``.npz`` and svmlight. Text formats may be compressed
    (``.gz``, ``.bz2``, ``.xz``, ``.zip``). CSV and Parquet need the ``tables`` extra. Nothing is
    ever unpickled.

    Parameters
    ----------
    path : str or path-like
        A local file.
    target : str or int, default=None
        The labels' column, by name or by position (from 0, or -1 for the last). Without it, a
        table loads with no labels, for prediction. In an ``.npz`` a name is an array's, and
        ``y``, ``target`` or ``labels`` is found unasked. svmlight files hold their own labels.
    target_file : str or path-like, default=None
        A text, Parquet, ``.npy`` or ``.npz`` file with one label a row. `target` then refers
        to this file, and is needed only if it has several columns. The CSV arguments
        describe it too, unless `path` is a CSV file; `encoding` always does.
    columns : list of str or int, default=None
        The features, in the order wanted; by default all columns but the target. In an ``.npz``,
        one name chooses the features' array.
    drop : list of str or int, default=None
        Columns to leave out. A pandas index in a Parquet file is left out unasked.
    format : {"csv", "parquet", "npy", "npz", "svmlight"}, default=None
        By default the suffix decides, and an unknown one means ``"csv"``.
    header : bool, default=None
        CSV: whether the first row names the columns. Detected by default; doubt is an error.
    delimiter : str, default=None
        CSV: the separator. A comma, semicolon, tab or ``|`` is detected. ``r"\\s+"`` reads columns
        that are aligned with spaces.
    decimal : {".", ","}, default="."
        CSV: the decimal mark.
    encoding : str, default="utf-8"
        The encoding of a CSV file and of `target_file`.
    skip_rows : int, default=0
        CSV: the number of lines above the table.
    na_values : list of str or float, default=None
        CSV: what marks a missing feature, such as ``"NA"`` or ``"?"``. An empty cell always does.
        A number matches however it is written, so -999 also marks ``-999.0``. Labels are not
        affected.
    mmap : bool, default=False
        ``.npy``: map the file read-only instead of reading it into memory.
    n_features : int, default=None
        svmlight: the width, so that a test file gets that of its training file.
    zero_based : bool, default=True
        svmlight: whether the first feature has index 0. If it has 1, the default only leaves
        column 0 empty.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.
    as_frame : bool, default=False
        Return a pandas frame, which may hold text, and the labels as a Series. In a CSV file, a
        column stays text if any of its cells is no number, has a leading zero, or is a whole
        number of more than 15 digits. Dates stay text too. Parquet columns keep their types.
    text_columns : list of str or int, default=None
        With `as_frame`: columns that stay text even if every cell looks like a number.
    skip_footer : int, default=0
        CSV: the number of lines below the table, not counting blank ones.
    thousands : str, default=None
        CSV: the character between groups of three digits.
    quoting : bool, default=None
        CSV: whether double quotes enclose cells. By default they do, with a warning if they join
        lines that look like whole rows.

    Returns
    -------
    Bunch
        data : ndarray, CSR matrix or DataFrame of shape (n_samples, n_features)
            float64 from text. Arrays keep their type, as does a Parquet table of float32.
        target : ndarray or Series of shape (n_samples,), or None
            The labels as written: strings from CSV, even ``"7"``, and otherwise the stored type.
            Strings are Python objects if one is so long that a fixed width would waste memory.
        target_names : ndarray of shape (n_classes,), or None
            The distinct labels, sorted.
        feature_names : list of str, or None for sparse data
            The columns' names, or ``x0``, ``x1`` and so on.

    Notes
    -----
    A CSV file needs no argument for a byte-order mark, any line ending, blank rows or trailing
    separators. A column of ``True`` and ``False`` is 1 and 0. A row may have up to 2,000,000
    characters. Blank rows between unlabelled samples get a warning, because predictions would not
    line up with the file. So does a first row of ``0,1,2`` that may be a sample by chance.

    In an ``.npz``, two candidates for the labels, such as ``y`` and ``labels``, are an error. If
    none is found, a warning lists the other arrays.

    Some things cannot be seen in a file. Without a header, an empty last column counts as a
    trailing separator. Column names that are all plain numbers, such as years, may pass for a
    sample, and a first sample that is all text may pass for the header of a frame. A named index
    looks like any other column. ``1.200`` is 1.2 unless you pass ``decimal=","``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skautkc.datasets import load_features
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "agents.csv")
    ...     _ = file.write_text("height;weight;Code\\n1.8;76;007\\n1.6;;NA\\n")
    ...     agents = load_features(file, target="code")
    >>> agents.data.tolist(), agents.target.tolist(), agents.feature_names
    ([[1.8, 76.0], [1.6, nan]], ['007', 'NA'], ['height', 'weight'])
    """
    check_flag(return_X_y, "return_X_y")
    check_flag(as_frame, "as_frame")
    check_flag(mmap, "mmap")
    check_flag(zero_based, "zero_based")
    if n_features is not None:
        check_count(n_features, "n_features")
    options = TextOptions(
        header=None if header is None else check_flag(header, "header"),
        delimiter=_check_delimiter(delimiter),
        decimal=check_choice(decimal, "decimal", (".", ",")),
        encoding=_check_encoding(encoding),
        skip_rows=check_count(skip_rows, "skip_rows", minimum=0),
        na_values=_as_strings(na_values),
        skip_footer=check_count(skip_footer, "skip_footer", minimum=0),
        thousands=check_choice(thousands, "thousands", (None, *THOUSANDS.replace(decimal, ""))),
        quoting=None if quoting is None else check_flag(quoting, "quoting"),
    )
    choice = ColumnChoice.from_arguments(target, columns, drop, text_columns)
    file = _check_file(path, "path")
    label_file = None if target_file is None else _check_file(target_file, "target_file")
    format = format_of(file) if format is None else check_choice(format, "format", FORMATS)

    own_choice = choice if label_file is None else replace(choice, target=None)
    plain_text = TextOptions(encoding=options.encoding)
    has_text = format == "csv" or (label_file is not None and format_of(label_file) == "csv")
    in_use = {
        "header, delimiter, decimal, thousands, quoting, skip_rows, skip_footer and na_values "
        "apply only to csv files": not has_text and options != plain_text,
        "text_columns applies only to csv and parquet files, with as_frame=True": (
            bool(choice.text) and not (as_frame and format in ("csv", "parquet"))
        ),
        "mmap applies only to npy files": format != "npy" and mmap,
        "n_features and zero_based apply only to svmlight files": (
            format != "svmlight" and (n_features is not None or not zero_based)
        ),
        "target, columns and drop need a file with columns": (
            format == "svmlight" and own_choice != ColumnChoice()
        ),
    }
    for rule, is_broken in in_use.items():
        if is_broken:
            raise ValueError(f"{rule}, and {file} is read as {format}. See also format=.")

    if format == "csv":
        contents = _read_text(file, own_choice, options, as_frame)
    elif format == "parquet":
        with open_parquet(file) as table:
            contents = _read_table(table, own_choice, as_frame)
    elif format == "npy":
        contents = read_npy(file, own_choice, mmap)
    elif format == "npz":
        contents = read_npz(file, own_choice, wants_labels=label_file is None)
    else:
        contents = read_svmlight(file, n_features, zero_based)

    data, labels, n_rows = contents.data, contents.target, contents.data.shape[0]
    if label_file is not None:
        label_options = plain_text if format == "csv" else options
        labels = read_label_file(label_file, choice.target, n_rows, label_options)
    classes = None
    if labels is not None:
        if len(labels) != n_rows:
            raise ValueError(
                f"{file} has {n_rows} rows of features, but {label_file or 'it'} has "
                f"{len(labels)} labels. Blank rows do not count. If the labels have a header, "
                "pass its name as target=, and remove any title above it."
            )
        classes = np.unique(labels)
        warn_of_lookalikes(classes, label_file or file)
    if as_frame:
        data, labels = to_frame(contents, file), None if labels is None else to_series(labels)
    if return_X_y:
        return data, labels
    return Bunch(
        data=data, target=labels, target_names=classes, feature_names=contents.feature_names
    )


def _read_text(file: Path, choice: ColumnChoice, options: TextOptions, as_frame: bool) -> Contents:
    table = TextTable(file, options)
    settle_header(table, choice, as_frame)
    if choice.target is not None and table.head:
        from_the_end = isinstance(choice.target, int) and choice.target < 0
        check_label_column(table, table.finder().find(choice.target), from_the_end)
    return _read_table(table, choice, as_frame)


def _read_table(table: Table, choice: ColumnChoice, as_frame: bool) -> Contents:
    finder = table.finder()
    features, target = choice.resolve(finder)
    if as_frame:
        contents = table.read_frame(features, target, set(map(finder.find, choice.text)))
    else:
        contents = table.read(features, target)
    table.warn_of_saved_index(features, target)
    return contents


def _check_file(path: object, argument: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"{argument} must be a file's path, got a {type(path).__name__}.")
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(
            f"{file} is a folder, but {argument} must be one file. Join a partitioned Parquet "
            "table with pd.read_parquet(folder).to_parquet(file). For images, use "
            "load_image_folder."
        )
    if not file.exists():
        raise FileNotFoundError(f"There is no file {path}. URLs and patterns are not supported.")
    return file


def _check_delimiter(delimiter: object) -> str | None:
    if delimiter is None or (
        isinstance(delimiter, str)
        and (delimiter == WHITESPACE or re.fullmatch(r'[^"\r\n]{1,2}', delimiter))
    ):
        return delimiter
    raise ValueError(
        r"delimiter must be r'\s+', or one or two characters other than quotes and line breaks; "
        f"got {delimiter!r}."
    )


def _check_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, got {encoding!r}.") from None
    return encoding


def _as_strings(values: object) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [] if values is None else [values]
    return tuple(str(value).strip() for value in values)
