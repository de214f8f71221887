"""Brings columns of numbers, in any units and with any outliers, to one scale."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, RobustScaler, StandardScaler

from skautkc._blocks import row_slices

SOFT_CLIP = 4.0
_MAX_SAMPLE_ROWS = 20_000
# A value counts as at most this many times the distance that four in five stay within.
_OUTLIER_REACH = 6.0


@dataclass(frozen=True, eq=False)
class Scaling:
    """A column that was constant has an infinite scale, and so no effect."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def robust(cls, numbers: np.ndarray, rows: np.ndarray) -> Self:
        """The median, and the standard deviation once the outliers are pulled in."""
        sample = rows
        if len(rows) > _MAX_SAMPLE_ROWS:
            sample = np.sort(np.random.default_rng(0).choice(rows, _MAX_SAMPLE_ROWS, replace=False))
        center, scale = np.zeros((2, numbers.shape[1]))
        for columns in row_slices(numbers.shape[1], len(sample)):
            center[columns], scale[columns] = _robust(_dense(numbers[sample, columns]))
        scaling = cls(center, scale)
        return scaling if sample is rows else scaling.revived(numbers, rows)

    @classmethod
    def standard(cls, numbers: np.ndarray, rows: np.ndarray, weights: np.ndarray | None) -> Self:
        """The mean and the standard deviation. `weights` has one for every row of `numbers`."""
        scaler = StandardScaler()
        with np.errstate(all="ignore"):  # a column may be all gaps
            for block in row_slices(len(rows), numbers.shape[1]):
                shares = None if weights is None else weights[rows[block]]
                scaler.partial_fit(_dense(numbers[rows[block]]), sample_weight=shares)
        mean = np.nan_to_num(scaler.mean_)
        return cls(mean, _unless_constant(np.sqrt(scaler.var_.clip(min=0)), mean))

    @classmethod
    def shrinking(cls, numbers: np.ndarray, rows: np.ndarray) -> Self:
        """Each column's largest magnitude, but at least 1."""
        scaler = MaxAbsScaler()
        width = numbers.nnz // numbers.shape[0] if sparse.issparse(numbers) else numbers.shape[1]  # type: ignore[attr-defined]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all gaps
            for block in row_slices(len(rows), width):
                scaler.partial_fit(numbers[rows[block]])
        return cls(np.zeros(numbers.shape[1]), np.fmax(scaler.max_abs_, 1.0))

    @classmethod
    def identity(cls, n_columns: int) -> Self:
        return cls(np.zeros(n_columns), np.ones(n_columns))

    def revived(self, numbers: np.ndarray, rows: np.ndarray) -> Self:
        """With a scale for each constant column that varies in these rows."""
        constant = np.flatnonzero(np.isinf(self.scale))
        reach = np.zeros(len(constant))
        for block in row_slices(len(rows) if len(constant) else 0, numbers.shape[1]):
            distances = np.abs(_dense(numbers[rows[block]][:, constant]) - self.center[constant])
            reach = np.fmax(reach, np.fmax.reduce(distances))
        scale = self.scale.copy()
        scale[constant] = _unless_constant(reach, self.center[constant])
        return replace(self, scale=scale)

    def apply(self, numbers: np.ndarray) -> np.ndarray:
        """Centred, scaled and softly clipped, in float32. A gap becomes 0."""
        scaled = (_dense(numbers) - self.center) / (SOFT_CLIP * self.scale)
        return (SOFT_CLIP * np.tanh(np.nan_to_num(scaled))).astype(np.float32)


def _dense(block: np.ndarray) -> np.ndarray:
    return np.array(block.toarray() if sparse.issparse(block) else block, dtype=np.float64)  # type: ignore[attr-defined]


def _robust(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all gaps or constant
        median = np.nan_to_num(RobustScaler(with_scaling=False).fit(block).center_)
        block -= median
        # Rows at the median are left out, so that a column of mostly one value has a spread too.
        distances = np.where(block == 0, np.nan, np.abs(block))
        usual = np.nan_to_num(np.nanquantile(distances, 0.8, axis=0, method="lower"))
        block /= np.where(usual > 0, usual, 1.0)
        pulled_in = block.clip(-_OUTLIER_REACH, _OUTLIER_REACH, out=block)
        spread = usual * np.sqrt(StandardScaler().fit(pulled_in).var_)
    return median, _unless_constant(spread, median)


def _unless_constant(scale: np.ndarray, center: np.ndarray) -> np.ndarray:
    rounding_noise = 4 * np.finfo(np.float64).eps * np.abs(center)
    return np.where(scale > rounding_noise, scale, np.inf)
