"""Labels, their positions among the classes, and the classes of a model that goes on training."""

import datetime
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets, unique_labels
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


def encode_known_labels(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's position among the `classes` of a model that goes on training."""
    codes = find_columns(y, classes)
    if (codes < 0).any():
        _require_kind_of_classes(y, classes, "y")
        unknown = np.array(list(dict.fromkeys(y[codes < 0].tolist())), dtype=object)
        raise ValueError(
            f"y has labels that are not among the model's classes: {list_labels(unknown)}. If "
            "they are new, call add_classes with them first."
        )
    return codes


def partial_fit_classes(classes: ArrayLike | None, fitted: np.ndarray | None) -> np.ndarray:
    """The classes for a `partial_fit` call, given those of the model so far."""
    if classes is None:
        if fitted is None:
            raise ValueError(
                "classes must be passed on the first call to partial_fit: list every label that "
                "will ever occur."
            )
        return fitted
    labels = classes if hasattr(classes, "ndim") else list(classes)  # type: ignore[arg-type]
    given = unique_labels(check_labels(labels, len(labels), "classes"))  # type: ignore[arg-type]
    require_two_classes(given, "classes")
    if fitted is None:
        return given
    if not np.array_equal(given, fitted):
        _require_kind_of_classes(given, fitted, "classes")
        raise ValueError(
            f"classes ({list_labels(given)}) is not the same as on the first call "
            f"({list_labels(fitted)}). Leave it out, and call add_classes for new labels."
        )
    return fitted


def with_added_classes(classes: np.ndarray, labels: ArrayLike) -> np.ndarray:
    """The sorted union, for `add_classes`."""
    given = as_array(labels)
    if given.ndim != 1:
        raise ValueError(f"labels must be a list of labels, got {labels!r}.")
    if not len(given):
        return classes
    given = check_labels(labels, len(given), "labels")
    added = given[find_columns(given, classes) < 0]
    if len(added) and _kind_of(added) != _kind_of(classes):
        raise ValueError(
            f"The labels {list_labels(added)} are not of the same type as the model's classes, "
            f"{list_labels(classes)}."
        )
    return np.union1d(classes, added) if len(added) else classes


def _require_kind_of_classes(labels: np.ndarray, classes: np.ndarray, name: str) -> None:
    words = {"text": "strings", "number": "numbers", "time": "times"}
    given, wanted = words[label_kind(labels)], words[label_kind(classes)]
    if given != wanted:
        raise ValueError(
            f"The labels in {name} are {given} ({list_labels(labels, 3)}), but the model's classes "
            f"are {wanted} ({list_labels(classes, 3)}). Give labels of the type that it first got."
        )


def _kind_of(labels: np.ndarray) -> str:
    return {"O": "U", "u": "i"}.get(labels.dtype.kind, labels.dtype.kind)
