"""Formats that store their types: NumPy's, SciPy's, svmlight and Parquet. No pickle is read."""

import codecs
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.npyio import NpzFile
from scipy import sparse

from skautkc._warn import warn_user
from skautkc.datasets._labels import text_array
from skautkc.datasets._request import (
    Column,
    Columns,
    Contents,
    Request,
    as_slice,
    find_name,
    open_decompressed,
)

if TYPE_CHECKING:
    import pandas as pd

_FEATURE_ARRAYS = {"x", "data", "features"}
_LABEL_ARRAYS = {"y", "target", "targets", "label", "labels"}


def load_npy(path: Path, mmap: bool = False) -> np.ndarray:
    with _errors_naming(path):
        if mmap:
            return np.lib.format.open_memmap(path, mode="r")
        with path.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)


def read_npz(request: Request, wants_labels: bool) -> Contents:
    """In an archive, names choose arrays, and positions choose the features' columns."""
    path, names, labels = request.path, _array_names(request.path), None
    if {"format", "shape", "data"} <= set(names):
        with _errors_naming(path):
            matrix = sparse.load_npz(path)
            if matrix.format in ("csr", "csc", "bsr"):
                matrix.check_format()  # SciPy's routines trust the indices
        return split_columns(sparse.csr_matrix(matrix), request)

    if isinstance(request.target, str):
        labels = find_name(path, names, request.target, "array")
        request = replace(request, target=None)
    elif request.target is None and wants_labels:
        labels = _conventional(path, names, _LABEL_ARRAYS, "target")

    others = [name for name in names if name != labels]
    if request.columns and len(request.columns) == 1 and isinstance(request.columns[0], str):
        features, request = request.columns[0], replace(request, columns=None)
    elif len(others) == 1:
        features = others[0]
    elif not (features := _conventional(path, names, _FEATURE_ARRAYS, "columns")):
        raise ValueError(
            f"{path} holds the arrays {names}. Name the features with columns=, and the labels "
            "with target=."
        )
    elif wants_labels and not labels and request.target is None:
        warn_user(
            f"{path} holds the arrays {names}, and none is loaded as labels. Name them with "
            f"target=, or pass columns={features!r} if there are none."
        )
    contents = split_columns(_load_array(path, features), request)
    if labels:
        contents.target = _one_label_a_row(_load_array(path, labels), path)
    return contents


def read_labels(request: Request) -> np.ndarray:
    """From an ``.npy`` or ``.npz`` file that holds no features."""
    path, key = request.path, request.target
    if request.format == "npy":
        array = load_npy(path)
        if key is not None and array.ndim == 2:
            array = array[:, Columns(path, array.shape[1]).find(key)]
        return _one_label_a_row(array, path)
    names = _array_names(path)
    key = _conventional(path, names, _LABEL_ARRAYS, "target") if key is None else key
    if key == "" and len(names) != 1:
        raise ValueError(f"{path} holds the arrays {names}. Name one with target=.")
    return _one_label_a_row(_load_array(path, key or 0), path)


def split_columns(matrix: np.ndarray | sparse.csr_matrix, request: Request) -> Contents:
    path, labels = request.path, None
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or 0 in matrix.shape:
        raise ValueError(
            f"{path} holds an array of shape {matrix.shape} and type {matrix.dtype}, but features "
            "are real numbers in the shape (n_samples, n_features)."
        )
    columns = Columns(path, matrix.shape[1])
    if request.target is not None or request.columns or request.drop:
        features, target = columns.choose(request)
        if target is not None:
            column = matrix[:, [target]]
            labels = np.array(column if isinstance(column, np.ndarray) else column.toarray())[:, 0]
        if isinstance(matrix, np.memmap) and isinstance(as_slice(features), list):
            raise ValueError(
                f"{path}: with mmap=True the features must be adjacent columns, because any others "
                "have to be copied into memory. Pass mmap=False."
            )
        matrix = matrix[:, as_slice(features)]
    named = range(0 if sparse.issparse(matrix) else matrix.shape[1])
    return Contents(matrix, labels, columns.feature_names(named, request) or None)


def _one_label_a_row(labels: np.ndarray, source: Path) -> np.ndarray:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or labels.dtype.kind not in "biufUS":
        raise ValueError(
            f"{source}: the labels have shape {labels.shape} and type {labels.dtype}, but there "
            "must be one number or string a row."
        )
    return np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels


def _conventional(path: Path, names: list[str], usual: set[str], argument: str) -> str:
    """The one of an archive's arrays that has a usual name, or an empty string."""
    matches = [name for name in names if name.lower() in usual]
    if len(matches) > 1:
        raise ValueError(f"{path} holds the arrays {matches}. Choose one with {argument}=.")
    return "".join(matches)


def _array_names(path: Path) -> list[str]:
    with _errors_naming(path), path.open("rb") as stream, NpzFile(stream) as archive:
        return archive.files


def _load_array(path: Path, key: Column) -> np.ndarray:
    name = find_name(path, _array_names(path), key, "array")
    with _errors_naming(path), path.open("rb") as stream:
        return np.asarray(NpzFile(stream, allow_pickle=False)[name])


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        advice = ""
        if "object" in str(error).lower():
            advice = " Python objects are never unpickled: save text with .astype(str)."
        raise ValueError(f"Could not read {path}: {str(error).rstrip('.')}.{advice}") from error


def read_svmlight(path: Path, n_features: int | None, zero_based: bool) -> Contents:
    from sklearn.datasets import load_svmlight_file  # slow to import

    with open_decompressed(path) as stream:
        if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            stream.seek(0)
        try:
            # zero_based="auto" would shift the columns of a file that happens not to use index 0.
            data, labels = load_svmlight_file(stream, zero_based=zero_based)
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"Could not read {path} as svmlight: {str(error).rstrip('.')}. It must be ASCII or "
                "UTF-8 text, with one numeric label and then rising index:value pairs on each "
                "line, and LF or CRLF line endings."
            ) from error
    if not len(labels):
        raise ValueError(f"{path} has no rows of data.")

    if n_features is not None:
        if data.shape[1] > n_features:
            advice = " Pass zero_based=False if its indices start at 1." if zero_based else ""
            raise ValueError(
                f"{path} needs {data.shape[1]} columns, but n_features is {n_features}. Load "
                f"every file with an n_features that fits the widest.{advice}"
            )
        data.resize(len(labels), n_features)

    if (np.abs(labels) >= 2**53).any():
        raise ValueError(f"{path} has labels past 2**53, which would be rounded. Renumber them.")
    if np.array_equal(labels, labels.round(), equal_nan=True):
        labels = np.ma.array(np.nan_to_num(labels), np.int64, mask=np.isnan(labels))
    return Contents(data, labels, None)


def read_parquet(request: Request) -> Contents:
    """pandas' index comes last, past the table's width, so that only its name can choose it."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    with request.path.open("rb") as stream, _errors_naming(request.path):
        schema = pq.read_schema(stream)
        frame = pd.read_parquet(stream, engine="pyarrow")
        if described := (schema.pandas_metadata or {}).get("columns", []):
            for column in described:  # Arrow itself restores only categories that are strings
                if column["pandas_type"] == "categorical" and column["name"] in frame:
                    frame[column["name"]] = frame[column["name"]].astype("category")
        else:  # as floats, long codes with a gap among them would be rounded
            whole = [field.name for field in schema if pa.types.is_integer(field.type)]
            if gappy := [name for name in whole if frame[name].hasnans]:
                frame[gappy] = pd.read_parquet(
                    stream, columns=gappy, dtype_backend="numpy_nullable"
                )
    if not len(frame):
        raise ValueError(f"{request.path} has no rows of data.")
    width, index = frame.shape[1], frame.index.to_frame(index=False)
    named = index.loc[:, [name is not None for name in frame.index.names]]
    frame = pd.concat([frame.reset_index(drop=True), named], axis=1)
    columns = Columns(request.path, width, list(map(str, frame.columns)))
    features, target = columns.choose(request)
    left_out = []
    if request.columns is None and features[1:] and columns.may_be_index(features[0]):
        left_out.append(f"a saved row index (column {features.pop(0)})")
    frame.columns = range(frame.shape[1])
    labels = None if target is None else _as_labels(frame[target], columns, target)
    for position in set(map(columns.find, request.text_columns)):
        frame[position] = frame[position].astype(object).map(str, na_action="ignore")
    data = frame[features]
    if not request.as_frame:
        numeric = ("boolean", "integer", "floating", "decimal", "empty")
        for position in features:
            if pd.api.types.infer_dtype(data[position]) not in numeric:
                raise ValueError(
                    f"{request.path}, {columns.describe(position)}: its type is not numeric. "
                    "Pass as_frame=True to keep it as it is, or leave it out with drop=. If it "
                    "holds embeddings, save them with np.save('X.npy', np.stack(frame[column])), "
                    "and load that with this file as target_file=."
                )
        is_single = all(str(dtype).lower() == "float32" for dtype in data.dtypes)
        data = data.to_numpy(np.float32 if is_single else np.float64, copy=True, na_value=np.nan)
    return Contents(data, labels, columns.feature_names(features, request), left_out)


def _as_labels(column: "pd.Series", columns: Columns, position: int) -> np.ndarray:
    """Numbers as they are stored, masked where they are missing, and otherwise strings."""
    try:
        codes, distinct = column.factorize()
    except TypeError:
        raise ValueError(
            f"{columns.path}: {columns.describe(position)} holds lists or records, but the labels "
            "must be one number or string a row."
        ) from None
    values = np.asarray(distinct.infer_objects())
    if values.dtype != object and len(values):
        return np.ma.array(values[codes], mask=codes < 0)
    spelt = [value.decode() if isinstance(value, bytes) else str(value) for value in values]
    return text_array([*spelt, ""], codes)
