"""`load_features`: its arguments, and the choice of a reader."""

import os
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
from skautkc.datasets._parquet import open_parquet
from skautkc.datasets._svmlight import read_svmlight
from skautkc.datasets._table import Table
from skautkc.datasets._text import TextOptions, open_text
from skautkc.datasets._warn import warn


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
    na_values: str | Iterable[str] | None = None,
    mmap: bool = False,
    n_features: int | None = None,
    zero_based: bool = True,
    return_X_y: bool = False,
) -> Bunch | tuple[Any, np.ndarray | None]:
    """Load numeric features, and their labels, from a file.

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
        CSV: the separator. A comma, semicolon, tab or ``|`` is detected.
    decimal : {".", ","}, default="."
        CSV: the decimal mark.
    encoding : str, default="utf-8"
        The encoding of a CSV file and of `target_file`.
    skip_rows : int, default=0
        CSV: the number of lines above the table.
    na_values : list of str, default=None
        CSV: what marks a missing feature, such as ``"NA"`` or ``"?"``. An empty cell always does.
        Labels are not affected.
    mmap : bool, default=False
        ``.npy``: map the file read-only instead of reading it into memory.
    n_features : int, default=None
        svmlight: the width, so that a test file gets that of its training file.
    zero_based : bool, default=True
        svmlight: whether the first feature has index 0. If it has 1, the default only leaves
        column 0 empty.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    Bunch
        data : ndarray or CSR matrix of shape (n_samples, n_features)
            float64 from text. Arrays keep their type, as does a Parquet table of float32.
        target : ndarray of shape (n_samples,), or None
            The labels as written: strings from CSV, even ``"7"``, and otherwise the stored type.
        target_names : ndarray of shape (n_classes,), or None
            The distinct labels, sorted.
        feature_names : list of str, or None for sparse data
            The columns' names, or ``x0``, ``x1`` and so on.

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
    check_flag(mmap, "mmap")
    check_flag(zero_based, "zero_based")
    if n_features is not None:
        check_count(n_features, "n_features")
    options = _check_text_options(header, delimiter, decimal, encoding, skip_rows, na_values)
    choice = ColumnChoice.from_arguments(target, columns, drop)
    file = _check_file(path, "path")
    label_file = None if target_file is None else _check_file(target_file, "target_file")
    format = format_of(file) if format is None else check_choice(format, "format", FORMATS)

    own_choice = choice if label_file is None else replace(choice, target=None)
    plain_text = TextOptions(encoding=options.encoding)
    has_text = format == "csv" or (label_file is not None and format_of(label_file) == "csv")
    in_use = {
        "header, delimiter, decimal, skip_rows and na_values apply only to csv files": (
            not has_text and options != plain_text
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
        contents = _read_text(file, own_choice, options)
    elif format == "parquet":
        with open_parquet(file) as table:
            contents = _read_table(table, *own_choice.resolve(table.finder()))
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
    if return_X_y:
        return data, labels
    return Bunch(
        data=data, target=labels, target_names=classes, feature_names=contents.feature_names
    )


def _read_text(file: Path, choice: ColumnChoice, options: TextOptions) -> Contents:
    with open_text(file, options) as table:
        settle_header(table, choice)
        features, target = choice.resolve(table.finder())
        if target is not None and table.head:
            from_the_end = isinstance(choice.target, int) and choice.target < 0
            check_label_column(table, target, from_the_end)
        contents = _read_table(table, features, target)
        # With no label to miss, a sample that lacks every feature looks like a blank row.
        if target is None and (blanks := table.inner_blank_lines()):
            warn(
                f"{file}: blank rows between the samples are left out, the first on line "
                f"{blanks[0]}. To keep a sample whose features are all missing, write nan."
            )
        return contents


def _read_table(table: Table, features: list[int], target: int | None) -> Contents:
    data = table.read_features(features)
    labels = None if target is None else table.read_labels(target)
    table.warn_of_saved_index(features, target)
    return Contents(data, labels, table.feature_names(features))


def _check_file(path: Any, argument: str) -> Path:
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


def _check_text_options(
    header: Any, delimiter: Any, decimal: Any, encoding: Any, skip_rows: Any, na_values: Any
) -> TextOptions:
    if delimiter is not None and not (isinstance(delimiter, str) and 1 <= len(delimiter) <= 2):
        raise ValueError(f"delimiter must be one or two characters, got {delimiter!r}.")
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, got {encoding!r}.") from None
    if na_values is None:
        na_values = []
    elif isinstance(na_values, str) or not isinstance(na_values, Iterable):
        na_values = [na_values]
    return TextOptions(
        None if header is None else check_flag(header, "header"),
        delimiter,
        check_choice(decimal, "decimal", (".", ",")),
        encoding,
        check_count(skip_rows, "skip_rows", minimum=0),
        tuple(str(value).strip() for value in na_values),
    )
