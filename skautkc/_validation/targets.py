"""Labels, and their positions among the classes."""

import datetime
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d


def as_array(values: Any) -> np.ndarray:
    """`numpy.asarray` that also takes torch tensors on any device, without importing torch."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
    return np.asarray(values)


def list_labels(labels: np.ndarray, limit: int = 5) -> str:
    """The first few labels, for a message."""
    shown = ", ".join(map(repr, plain_labels(labels[:limit])))
    return shown if len(labels) <= limit else f"{shown} and {len(labels) - limit} more"


def plain_labels(labels: np.ndarray) -> list[Any]:
    """`tolist`, except that times in nanoseconds do not become integers."""
    values = labels.tolist()
    if labels.dtype.kind in "Mm" and any(isinstance(value, int) for value in values):
        return list(labels)
    return values


def label_kind(labels: np.ndarray) -> str:
    """Whether these are text, times or numbers. Labels of different kinds can never match."""
    first = labels.flat[0]
    if isinstance(first, np.datetime64 | np.timedelta64 | datetime.date | datetime.timedelta):
        return "time"
    return "text" if isinstance(first, str) else "number"


def find_columns(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position in `classes`, or -1.

    As in Python, 1 matches 1.0 but not "1". Times match whatever their unit.
    """
    sides = [side for side in (labels, classes) if side.size]
    is_alike = labels.dtype == classes.dtype and len({type(side[0]) for side in sides}) == 1
    if not is_alike and "time" in map(label_kind, sides):
        labels, classes = _as_times(labels), _as_times(classes)
        if {labels.dtype.kind, classes.dtype.kind} not in ({"M"}, {"m"}):
            return np.full(len(labels), -1, dtype=np.int64)
        unit = np.result_type(labels, classes)
        labels, classes = labels.astype(unit), classes.astype(unit)
    positions = {label: position for position, label in enumerate(classes.tolist())}
    return np.array([positions.get(label, -1) for label in labels.tolist()], dtype=np.int64)


def _as_times(labels: np.ndarray) -> np.ndarray:
    """Python's and pandas' times as NumPy's. Other labels stay as they are."""
    for kind, dtype in {datetime.date: "datetime64", datetime.timedelta: "timedelta64"}.items():
        if labels.dtype.kind == "O" and all(isinstance(label, kind) for label in labels):
            return labels.astype(dtype)
    return labels


def check_labels(y: Any, n_rows: int, name: str) -> np.ndarray:
    """One label for each row, as a 1-D array."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    # Left to scikit-learn, pandas' nullable integers would become floats.
    labels = as_array(y)
    if labels.dtype.kind == "T" or (isinstance(y, list | tuple) and labels.dtype.kind == "U"):
        _check_label_types(np.array(y, dtype=object), name)  # NumPy has made NaN into "nan"
    labels = column_or_1d(labels.astype(object) if labels.dtype.kind == "T" else labels, warn=True)
    if len(labels) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {n_rows} rows, but {len(labels)} labels in "
            f"{name}."
        )
    if labels.dtype.kind in "OS":
        _check_label_types(labels, name)
        labels = labels if isinstance(labels[0], str) else np.array(labels.tolist())
    if labels.dtype.kind in "fMm" and not np.isfinite(labels).all():
        missing = "NaN" if labels.dtype.kind == "f" else "NaT"
        raise ValueError(
            f"{name} has missing ({missing}) or infinite labels. Give every row a label."
        )
    return labels


def _check_label_types(labels: np.ndarray, name: str) -> None:
    types = set(map(type, labels.flat))
    if not any(all(issubclass(t, kind) for t in types) for kind in (str, (Real, np.bool_))):
        found = ", ".join(sorted(kind.__name__ for kind in types))
        raise ValueError(
            f"The labels in {name} must be all strings or all numbers, with none missing; found "
            f"{found}. Give every row a label, and convert others with astype(str)."
        )


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of training labels, and each row's position among them."""
    try:
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError(
            "y has missing labels, or mixes strings and numbers. Give every row a label, all of "
            "one type."
        ) from error
    require_two_classes(classes, "y")
    return classes, codes


def require_two_classes(classes: np.ndarray, name: str) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"{name} has only one class ({list_labels(classes)}), and a classifier needs at "
            "least two. If the rows are sorted by class, shuffle or stratify the split."
        )
