"""The weights of rows and of classes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_class_weight

from skautkc._validation.targets import as_array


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
