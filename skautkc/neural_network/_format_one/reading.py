"""Reads every column as a number, integer categories and dates too."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from skautkc._validation import as_array
from skautkc.neural_network._format_one.matrix import Matrix, check_finite


class AUTKCClassifier(BaseEstimator):
    """Stands in for the estimator, which scikit-learn's check changes and names in its errors."""


@dataclass(frozen=True)
class NumberReader:
    n_features: int
    feature_names: np.ndarray | None

    @classmethod
    def fit_read(cls, X: object) -> tuple[Self, Matrix]:
        seen = AUTKCClassifier()
        matrix = _check(seen, X, reset=True)
        return cls(matrix.shape[1], getattr(seen, "feature_names_in_", None)), matrix

    def read(self, X: object) -> Matrix:
        seen = AUTKCClassifier()
        seen.__dict__.update(self.attributes())
        return _check(seen, X, reset=False)

    def attributes(self) -> dict[str, object]:
        names = {} if self.feature_names is None else {"feature_names_in_": self.feature_names}
        return {"n_features_in_": self.n_features, **names}


def _check(seen: BaseEstimator, X: object, *, reset: bool) -> Matrix:
    X = as_array(X) if isinstance(X, torch.Tensor) else X
    # No dtype is asked for, because a conversion would copy a memmap whole.
    matrix = validate_data(seen, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    if matrix.dtype.kind not in "fiub":
        matrix = matrix.astype(float)
    check_finite(matrix)
    return matrix
