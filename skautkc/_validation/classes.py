"""The classes of a model that goes on training."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import unique_labels

from skautkc._validation.targets import (
    as_array,
    check_labels,
    find_columns,
    list_labels,
    require_two_classes,
)


def encode_known_labels(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's position among the `classes` of a model that goes on training."""
    codes = find_columns(y, classes)
    if (codes < 0).any():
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


def _kind_of(labels: np.ndarray) -> str:
    return {"O": "U", "u": "i"}.get(labels.dtype.kind, labels.dtype.kind)
