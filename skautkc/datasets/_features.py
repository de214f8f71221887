"""`load_features`: its arguments, and the choice of a reader."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.utils import Bunch

from skautkc._optional import needs_extra
from skautkc._validation import check_choice, check_count, check_flag
from skautkc._warn import warn_user
from skautkc._written import OTHER_MARK
from skautkc.datasets import _arrays
from skautkc.datasets._labels import clean_labels, describe_unlabelled, find_nulls, find_unlabelled
from skautkc.datasets._request import FORMATS, Column, Contents, Request, format_of

if TYPE_CHECKING:
    import pandas as pd

_CELL_FORMATS = ("csv", "workbook", "json")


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
    decimal: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int | None = None,
    na_values: str | float | Iterable[str | float] | None = None,
    mmap: bool = False,
    n_features: int | None = None,
    zero_based: bool = True,
    return_X_y: bool = False,
    as_frame: bool = False,
    text_columns: Column | Iterable[Column] | None = None,
    skip_footer: int | None = None,
    thousands: str | None = None,
    quoting: bool | None = None,
    sheet: Column | None = None,
) -> Bunch | tuple["np.ndarray | csr_matrix | pd.DataFrame", "np.ndarray | pd.Series | None"]:
    """Load features, and their labels, from a file.

    Reads CSV and TSV, workbooks, JSON records and Parquet, which need the ``tables`` extra, and
    ``.npy``, ``.npz`` and svmlight. Text formats may be compressed (``.gz``, ``.bz2``, ``.xz``,
    ``.zip``). Nothing is ever unpickled. Titles, totals, footers, a saved index and rows without a
    label are left out, and one warning lists them. Doubt is an error that names an argument.

    Parameters
    ----------
    path : str or path-like
        A local file.
    target : str or int, default=None
        The labels' column, by name or by position (from 0, or -1 for the last). Without it, a
        table loads with no labels, for prediction. In an ``.npz`` a name is an array's, and
        ``y``, ``target`` or ``labels`` is found unasked. svmlight files hold their own labels.
    target_file : str or path-like, default=None
        A file with one label a row. `target` then refers to this file, and is needed only if it
        has several columns. The arguments for text describe it too, unless `path` is a CSV,
        workbook or JSON file; `encoding` always does.
    columns : list of str or int, default=None
        The features, in the order and letter case wanted; by default all columns but the target.
        In an ``.npz``, one name chooses the features' array.
    drop : list of str or int, default=None
        Columns to leave out.
    format : {"csv", "workbook", "json", "parquet", "npy", "npz", "svmlight"}, default=None
        By default the suffix decides, and an unknown one means ``"csv"``.
    header : bool, default=None
        Whether the table's first row names the columns. Detected by default.
    delimiter : str, default=None
        CSV: the separator. A comma, semicolon, tab or ``|`` is detected. ``r"\\s+"`` reads columns
        that are aligned with spaces.
    decimal : {".", ","}, default=None
        The decimal mark. By default it is found for each column.
    encoding : str, default="utf-8"
        The encoding of a text file and of `target_file`.
    skip_rows : int, default=None
        The number of lines above the table. By default they are found; 0 says there are none.
    na_values : list of str or float, default=None
        What marks a missing feature, besides an empty cell and, among numbers, marks such as
        ``n/a``. -999 also matches ``-999.0``. Labels are not affected.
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
        Return a pandas frame, and the labels as a Series. Words, dates, times and codes such as
        ``01067`` stay text. Parquet columns keep their types.
    text_columns : list of str or int, default=None
        Columns that stay as written: features of a frame that look like numbers, or the labels,
        whose spellings are otherwise joined, and where ``NA`` among numeric codes is no label.
    skip_footer : int, default=None
        The number of lines below the table, not counting blank ones. By default they are found; 0
        says there are none.
    thousands : str, default=None
        The character between groups of three digits. A comma or a point also settles `decimal`.
    quoting : bool, default=None
        CSV: whether double quotes enclose cells. By default they do, unless they would join lines
        that look like whole rows, which is an error.
    sheet : str or int, default=None
        A workbook's sheet, by name or position. It is needed if several are filled.

    Returns
    -------
    Bunch
        data : ndarray, CSR matrix or DataFrame of shape (n_samples, n_features)
            float64 from text. Arrays keep their type, as does a Parquet table of float32.
        target : ndarray or Series of shape (n_samples,), or None
            Strings from CSV, workbooks and JSON, even ``"7"``, and otherwise the stored type.
            Strings are Python objects if one is so long that a fixed width would waste memory.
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
    ...     _ = file.write_text("height;weight;Code\\n1.8;76;007\\n1.6;;X9\\n")
    ...     agents = load_features(file, target="code")
    >>> agents.data.tolist(), agents.target.tolist(), agents.feature_names
    ([[1.8, 76.0], [1.6, nan]], ['007', 'X9'], ['height', 'weight'])
    """
    for name, flag in [("return_X_y", return_X_y), ("mmap", mmap), ("zero_based", zero_based)]:
        check_flag(flag, name)
    if n_features is not None:
        check_count(n_features, "n_features")
    check_choice(decimal, "decimal", (None, ".", ","))
    check_choice(thousands, "thousands", (None, *".,' \u2019\xa0\u202f".replace(decimal or "", "")))
    file = _check_file(path, "path")
    format = format_of(file) if format is None else check_choice(format, "format", FORMATS)
    label_file = None if target_file is None else _check_file(target_file, "target_file")
    request = Request(
        file,
        format,
        target=None if target is None else _check_column(target, "target"),
        columns=None if columns is None else _check_columns(columns, "columns"),
        drop=_check_columns(drop, "drop"),
        text_columns=_check_columns(text_columns, "text_columns"),
        as_frame=check_flag(as_frame, "as_frame"),
        header=None if header is None else check_flag(header, "header"),
        delimiter=_check_delimiter(delimiter),
        decimal=decimal or OTHER_MARK.get(thousands or ""),
        encoding=_check_encoding(encoding),
        skip_rows=_check_lines(skip_rows, "skip_rows"),
        skip_footer=_check_lines(skip_footer, "skip_footer"),
        na_values=tuple(str(mark).strip() for mark in _as_list(na_values)),
        quoting=None if quoting is None else check_flag(quoting, "quoting"),
        sheet=None if sheet is None else _check_column(sheet, "sheet"),
    )
    # The labels are spelt as written if they are named among the text columns.
    text_features = tuple(key for key in request.text_columns if key != request.target)
    is_as_written = text_features != request.text_columns
    own = replace(
        request, target=None if label_file else request.target, text_columns=text_features
    )

    label_format = format_of(label_file) if label_file else format
    in_use = {format, label_format} if label_format in _CELL_FORMATS else {format}
    for names, formats, is_given in [
        ("delimiter and quoting", ["csv"], delimiter or quoting is not None),
        ("header and skip_rows", ["csv", "workbook"], header is not None or skip_rows),
        ("skip_footer", ["csv", "workbook"], skip_footer),
        ("decimal and na_values", _CELL_FORMATS, request.decimal == "," or request.na_values),
        ("sheet", ["workbook"], sheet is not None),
        ("mmap", ["npy"], mmap),
        ("n_features and zero_based", ["svmlight"], n_features or not zero_based),
    ]:
        if is_given and in_use.isdisjoint(formats):
            raise ValueError(
                f"{names} can apply only to {' and '.join(formats)} files, and {file} is read as "
                f"{format}. See also format=."
            )
    if text_features and not (as_frame and format in (*_CELL_FORMATS, "parquet")):
        raise ValueError("text_columns applies only to the target, or a table with as_frame=True.")
    if format == "svmlight" and (own.target is not None or own.columns or own.drop):
        raise ValueError(f"target, columns and drop need a file with columns, unlike {file}.")
    if request.columns == ():
        raise ValueError("columns must name at least one column.")

    if format == "npy":
        contents = _arrays.split_columns(_arrays.load_npy(file, mmap), own)
    elif format == "npz":
        contents = _arrays.read_npz(own, wants_labels=label_file is None)
    elif format == "svmlight":
        contents = _arrays.read_svmlight(file, n_features, zero_based)
    else:
        contents = _read_table(own)
    if label_file is not None:
        if format in _CELL_FORMATS:  # the arguments for text describe the features
            request = Request(file, format, request.target, encoding=encoding)
        request = replace(request, path=label_file, format=label_format)
        contents.target = _read_labels(request, contents)

    data, labels = _labelled_rows(contents, request, is_as_written)
    if contents.left_out:
        warn_user(f"{file}: left out {'; '.join(contents.left_out)}.")
    if labels is not None and not is_as_written:
        labels = clean_labels(labels, request.path)
    classes = None if labels is None or return_X_y else np.unique(labels)
    if as_frame:
        if issparse(data):
            raise ValueError(f"{file} is sparse, and a frame would be dense. Omit as_frame.")
        with needs_extra("tables"):
            import pandas as pd
        data = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data, copy=False)
        data.index, data.columns = pd.RangeIndex(len(data)), contents.feature_names
        labels = None if labels is None else pd.Series(labels)
    if return_X_y:
        return data, labels
    return Bunch(
        data=data, target=labels, target_names=classes, feature_names=contents.feature_names
    )


def _read_table(request: Request, n_labels: int | None = None) -> Contents:
    """With `n_labels`, the file holds only labels."""
    with needs_extra("tables"):
        import pandas  # noqa: F401
        import pyarrow  # noqa: F401

        from skautkc.datasets import _table

    if request.format == "parquet":
        return _arrays.read_parquet(request)
    if request.format == "json":
        request = replace(request, header=True, skip_rows=0, skip_footer=0)
    return _table.read_table(request) if n_labels is None else _table.read_labels(request, n_labels)


def _read_labels(request: Request, features: Contents) -> np.ndarray | None:
    if request.format == "svmlight":
        raise ValueError(f"target_file cannot be an svmlight file, as {request.path} is.")
    if request.format in ("npy", "npz"):
        return _arrays.read_labels(request)
    request = replace(request, columns=(), drop=(), text_columns=(), as_frame=False)
    contents = _read_table(request, features.data.shape[0])
    features.left_out += [f"in {request.path.name}, {part}" for part in contents.left_out]
    return contents.target


def _labelled_rows(
    contents: Contents, request: Request, is_as_written: bool
) -> tuple["np.ndarray | csr_matrix | pd.DataFrame", np.ndarray | None]:
    data, labels, n_rows = contents.data, contents.target, contents.data.shape[0]
    if labels is None:
        return data, None
    if len(labels) != n_rows:
        raise ValueError(
            f"There are {n_rows} rows of features, but {request.path} has {len(labels)} labels. If "
            "the labels have a header, pass its name as target=."
        )
    missing = find_unlabelled(labels)
    if (missing := missing if is_as_written else missing | find_nulls(labels)).any():
        fault = describe_unlabelled(missing, np.arange(1, n_rows + 1), request, "row")
        if isinstance(data, np.memmap):
            raise ValueError(f"{request.path}: to leave out {fault}, pass mmap=False.")
        contents.left_out.append(fault)
        data, labels = data[~missing], labels[~missing]
    return data, np.ma.getdata(labels)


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
        isinstance(delimiter, str) and re.fullmatch(r'\\s\+|[^"\r\n]{1,2}', delimiter)
    ):
        return delimiter
    raise ValueError(
        r"delimiter must be r'\s+', or one or two characters other than quotes and line breaks; "
        f"got {delimiter!r}."
    )


def _check_lines(count: int | None, argument: str) -> int | None:
    return None if count is None else check_count(count, argument, minimum=0)


def _check_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, got {encoding!r}.") from None
    return encoding


def _check_column(key: object, argument: str) -> Column:
    if isinstance(key, str | Integral) and not isinstance(key, bool):
        return str(key) if isinstance(key, str) else int(key)
    raise ValueError(f"{argument} takes a name or position, got {key!r}.")


def _check_columns(keys: object, argument: str) -> tuple[Column, ...]:
    return tuple(_check_column(key, argument) for key in _as_list(keys))


def _as_list(values: object) -> list[object]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [] if values is None else [values]
    return list(values)
