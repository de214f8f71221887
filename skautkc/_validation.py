"""Checks of users' settings, labels and weights that more than one module needs.

Unlike scikit-learn's checks of settings, these refuse NaN and always raise ValueError.
"""

import datetime
import math
from collections.abc import Collection, Hashable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import column_or_1d

from skautkc._warn import warn_user

Choice = TypeVar("Choice")


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_count(value: object, name: str, *, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def check_number(
    value: object,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (
        math.isfinite(number)
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (below is None or number < below)
        and (at_most is None or number <= at_most)
    ):
        limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
        wanted = " and".join(f" {word} {at:g}" for word, at in limits.items() if at is not None)
        raise ValueError(f"{name} must be a finite number{wanted}, got {value!r}.")
    return number


def check_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_choice(value: object, name: str, choices: Collection[Choice], advice: str = "") -> Choice:
    for choice in choices:
        if isinstance(value, type(choice)) and value == choice:
            return choice
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{name} must be one of {listed}; got {value!r}. {advice}".strip())


def draw_seed(random_state: object) -> int:
    """A seed for our own generators. None takes fresh entropy, leaving NumPy's stream alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return check_count(random_state, "random_state, unless None or a RandomState,", minimum=0)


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


def check_labels(y: Any, n_rows: int | None, name: str) -> np.ndarray:
    """One label for each row, or any number of them if `n_rows` is None, as a 1-D array."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    # Left to scikit-learn, pandas' nullable integers would become floats.
    labels = as_array(y)
    if labels.dtype.kind == "T" or (isinstance(y, list | tuple) and labels.dtype.kind == "U"):
        _check_label_types(np.array(y, dtype=object), name)  # NumPy has made NaN into "nan"
    labels = column_or_1d(labels.astype(object) if labels.dtype.kind == "T" else labels, warn=True)
    if n_rows is not None and len(labels) != n_rows:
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
    """The sorted classes of checked training labels, and each row's position among them."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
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
    given = unique_labels(check_labels(labels, None, "classes"))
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
    codes: np.ndarray, classes: np.ndarray, sample_weight: ArrayLike | None, class_weight: object
) -> np.ndarray | None:
    """Each row's sample weight times its class's weight, or None if neither is given."""
    weights = check_sample_weight(sample_weight, len(codes))
    if weights is not None:
        _warn_of_few_rows(weights)
    if class_weight is None:
        return weights
    if weights is None:
        weights = np.ones(len(codes))
    if isinstance(class_weight, Mapping):
        per_class = values_by_label(class_weight, classes, "class_weight")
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


def _warn_of_few_rows(weights: np.ndarray) -> None:
    shares, n_rows = weights / weights.max(), np.count_nonzero(weights)
    n_effective = shares.sum() ** 2 / np.square(shares).sum()  # Kish's effective sample size
    # Survey weights leave a good part of the rows, and even counts by Zipf's law leave this many.
    if n_effective < min(n_rows / 20, math.log(n_rows) ** 2 / 2):
        left = "one row" if n_effective < 1.5 else f"{n_effective:.0f} rows"
        warn_user(
            f"sample_weight is so uneven that it leaves about {left} of {n_rows:,} to learn from. "
            f"The largest weight, in row {weights.argmax()}, is {1 / shares.sum():.0%} of the "
            "total. Check it, or clip the weights."
        )


def values_by_label(values: Mapping[Hashable, float], classes: np.ndarray, name: str) -> np.ndarray:
    """Each class's value, or 1. A label that is no class is no error, since a fold may lack it."""
    for label in values:
        if isinstance(label, str) != isinstance(classes[0], str):
            raise ValueError(
                f"{name} has the label {label!r}, but the classes are {list_labels(classes)}. "
                "Give labels of the same type."
            )
    columns = find_columns(np.fromiter(values, dtype=object), classes)
    by_class = np.ones(len(classes))
    by_class[columns[columns >= 0]] = np.array(list(values.values()), dtype=float)[columns >= 0]
    return by_class
