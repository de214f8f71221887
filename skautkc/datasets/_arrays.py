"""NumPy's .npy and .npz files, and SciPy's sparse .npz. Pickles are always refused."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from scipy import sparse

from skautkc._warn import warn_user
from skautkc.datasets._columns import ColumnChoice, ColumnFinder, Contents, default_names
from skautkc.datasets._labels import check_label_array

_FEATURE_ARRAYS = {"x", "data", "features"}
_LABEL_ARRAYS = {"y", "target", "targets", "label", "labels"}


def read_npy(path: Path, choice: ColumnChoice, mmap: bool) -> Contents:
    return _split_columns(load_npy(path, mmap), path, choice)


def load_npy(path: Path, mmap: bool = False) -> np.ndarray:
    with _errors_naming(path):
        if mmap:
            return np.lib.format.open_memmap(path, mode="r")
        with path.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)


def read_npz(path: Path, choice: ColumnChoice, wants_labels: bool) -> Contents:
    """In an archive, names choose arrays, and positions choose the features' columns."""
    with _open_npz(path) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            with _errors_naming(path):
                matrix = sparse.load_npz(path)
                if matrix.format in ("csr", "csc", "bsr"):
                    matrix.check_format()  # SciPy's routines trust the indices
            return _split_columns(sparse.csr_matrix(matrix), path, choice)

        labels_name = None
        if isinstance(choice.target, str):
            labels_name = _find_array(archive, path, choice.target)
            choice = replace(choice, target=None)
        elif choice.target is None and wants_labels:
            labels_name = _conventional_array(archive, path, _LABEL_ARRAYS, "target")

        if choice.columns and len(choice.columns) == 1 and isinstance(choice.columns[0], str):
            features_name = _find_array(archive, path, choice.columns[0])
            choice = replace(choice, columns=None)
        else:
            features_name = _guess_features(archive, path, labels_name)
            if wants_labels and not labels_name and choice.target is None and archive.files[1:]:
                warn_user(
                    f"{path} holds the arrays {archive.files}, and none is loaded as labels. Name "
                    f"them with target=, or pass columns={features_name!r} if there are none."
                )

        contents = _split_columns(_load_member(archive, path, features_name), path, choice)
        if labels_name is None:
            return contents
        labels = check_label_array(_load_member(archive, path, labels_name), path)
        return replace(contents, target=labels)


def load_npz_labels(path: Path, name: str | int | None) -> np.ndarray:
    with _open_npz(path) as archive:
        if name is None:
            name = _conventional_array(archive, path, _LABEL_ARRAYS, "target")
        if name is None and len(archive.files) != 1:
            raise ValueError(f"{path} holds the arrays {archive.files}. Name one with target=.")
        return _load_member(archive, path, _find_array(archive, path, name or 0))


def _split_columns(matrix: Any, path: Path, choice: ColumnChoice) -> Contents:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or 0 in matrix.shape:
        raise ValueError(
            f"{path} holds an array of shape {matrix.shape} and type {matrix.dtype}, but features "
            "are real numbers in the shape (n_samples, n_features)."
        )
    labels = None
    if choice != ColumnChoice():
        positions, target = choice.resolve(ColumnFinder(path, matrix.shape[1]))
        if target is not None:
            column = matrix[:, [target]]
            labels = column.toarray() if sparse.issparse(column) else np.array(column)
            labels = check_label_array(labels, path)
        matrix = _take_columns(matrix, positions, path)
    names = None if sparse.issparse(matrix) else default_names(matrix.shape[1])
    return Contents(matrix, labels, names)


def _take_columns(matrix: Any, positions: list[int], path: Path) -> Any:
    first, last = positions[0], positions[-1]
    if positions == list(range(first, last + 1)):
        return matrix[:, first : last + 1]
    if isinstance(matrix, np.memmap):
        raise ValueError(
            f"{path}: with mmap=True the features must be adjacent columns, because any others "
            "have to be copied into memory. Pass mmap=False."
        )
    return matrix[:, positions]


def _conventional_array(archive: NpzFile, path: Path, names: set[str], argument: str) -> str | None:
    matches = [name for name in archive.files if name.lower() in names]
    if len(matches) > 1:
        raise ValueError(f"{path} holds the arrays {matches}. Choose one with {argument}=.")
    return matches[0] if matches else None


def _guess_features(archive: NpzFile, path: Path, labels_name: str | None) -> str:
    others = [name for name in archive.files if name != labels_name]
    if len(others) == 1:
        return others[0]
    name = _conventional_array(archive, path, _FEATURE_ARRAYS, "columns")
    if name is None:
        raise ValueError(
            f"{path} holds the arrays {archive.files}. Name the features with columns=, and the "
            "labels with target=."
        )
    return name


def _find_array(archive: NpzFile, path: Path, key: str | int) -> str:
    return archive.files[ColumnFinder(path, len(archive.files), archive.files).find(key)]


def _load_member(archive: NpzFile, path: Path, name: str) -> np.ndarray:
    with _errors_naming(path):
        return np.asarray(archive[name])


@contextmanager
def _open_npz(path: Path) -> Iterator[NpzFile]:
    with path.open("rb") as stream:
        with _errors_naming(path):
            archive = NpzFile(stream, allow_pickle=False)
        with archive:
            yield archive


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        advice = ""
        if "object" in str(error).lower():
            advice = " Python objects are never unpickled: save text with .astype(str)."
        raise ValueError(f"Could not read {path}: {str(error).rstrip('.')}.{advice}") from error
