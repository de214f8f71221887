"""Labels and the weights of rows."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_class_weight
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
    shown = ", ".join(map(repr, labels[:limit].tolist()))
    return shown if len(labels) <= limit else f"{shown} and {len(labels) - limit} more"


def find_columns(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position in `classes`, or -1. As in Python, 1 matches 1.0 but not "1"."""
    positions = {label: position for position, label in enumerate(classes.tolist())}
    return np.array([positions.get(label, -1) for label in labels.tolist()], dtype=np.int64)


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
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(f"{name} has missing (NaN) or infinite labels. Give every row a label.")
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
    _require_two_classes(classes, "y")
    return classes, codes


def encode_known_labels(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's position among the `classes` of a model that goes on training."""
    codes = find_columns(y, classes)
    if (codes < 0).any():
        unknown = np.array(list(dict.fromkeys(y[codes < 0].tolist())), dtype=object)
        raise ValueError(
            f"y has labels that are not among the model's classes: {list_labels(unknown)}. A "
            "model cannot gain classes: fit a new one, or list every label in classes= on the "
            "first call to partial_fit."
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
    given = unique_labels(classes)
    _require_two_classes(given, "classes")
    if fitted is None:
        return given
    if not np.array_equal(given, fitted):
        raise ValueError(
            f"classes ({list_labels(given)}) is not the same as on the first call "
            f"({list_labels(fitted)}). Leave it out, or start again with fit."
        )
    return fitted


def _require_two_classes(classes: np.ndarray, name: str) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"{name} has only one class ({list_labels(classes)}), and a classifier needs at "
            "least two. If the rows are sorted by class, shuffle or stratify the split."
        )


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = as_array(sample_weight).astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must have one weight per row, shape ({n_rows},); got {weights.shape}."
        )
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("sample_weight has NaN, infinite or negative values; all must be >= 0.")
    if not weights.any():
        raise ValueError("sample_weight must have at least one non-zero weight; all are zero.")
    return weights


def training_weights(
    codes: np.ndarray, classes: np.ndarray, sample_weight: ArrayLike | None, class_weight: Any
) -> np.ndarray | None:
    """Each row's sample weight times its class's weight, or None if neither is given."""
    weights = check_sample_weight(sample_weight, len(codes))
    if class_weight is None:
        return weights
    if weights is None:
        weights = np.ones(len(codes))
    if isinstance(class_weight, dict):
        per_class = compute_class_weight(class_weight, classes=classes, y=classes)
        if not np.isfinite(per_class).all() or (per_class < 0).any():
            raise ValueError("class_weight has NaN, infinite or negative values; all must be >= 0.")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        # scikit-learn's version divides by zero for a class whose rows have no weight.
        totals = np.bincount(codes, weights, minlength=len(classes))
        present = totals > 0
        per_class = np.zeros(len(classes))
        per_class[present] = totals[present].mean() / totals[present]
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}.")
    weights = weights * per_class[codes]
    if not weights.any():
        raise ValueError("class_weight leaves every row with a weight of zero.")
    return weights
