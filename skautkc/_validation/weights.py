"""The weights of rows and of classes."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from skautkc._validation.targets import as_array, find_columns, list_labels
from skautkc._warn import warn_user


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
        per_class = _weights_by_label(class_weight, classes)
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


def _weights_by_label(by_label: Mapping[Hashable, float], classes: np.ndarray) -> np.ndarray:
    """A label that is not among the classes is no error, because a fold may lack it."""
    labels = np.fromiter(by_label, dtype=object)
    wrong = [label for label in labels if isinstance(label, str) != isinstance(classes[0], str)]
    if wrong:
        raise ValueError(
            f"class_weight has the label {wrong[0]!r}, which is not of the type of the classes "
            f"({list_labels(classes)})."
        )
    columns, weights = find_columns(labels, classes), np.ones(len(classes))
    weights[columns[columns >= 0]] = np.array(list(by_label.values()), dtype=float)[columns >= 0]
    return weights
