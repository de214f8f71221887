"""What "auto" means for tables and text: the columns, the layers and the rates.

The number of epochs is only a start: see `_trial`.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from skautkc._blocks import row_slices
from skautkc._columns.scaling import Scaling
from skautkc.neural_network._architecture import (
    MANY_COLUMNS,
    MANY_NUMBERS,
    Architecture,
    Features,
    Matrix,
    MixedMatrix,
    Values,
)

if TYPE_CHECKING:
    from skautkc.neural_network._batches import Rows

_MAX_FIRST_LAYER_WEIGHTS = 2**28
_MANY_ENTRIES = 30
_AMPLE_ROWS = 12_000

_NO_COLUMNS = np.empty(0, np.int64)
_MAX_DENSITY = 1 / 3
_UNUSUALLY_LARGE, _UNUSUALLY_SMALL = 4.0, 1 / 64

_MAX_WAVE_ROWS = 50_000
_BINS_PER_UNIT = 2.0 ** np.arange(-1, 8)
_COARSEST_WAVE = 8.0  # a network learns coarser detail by itself, and better
_FREQUENCIES_PER_WIDTH = (1.0, 1.5)
_MIN_GAIN = 0.002
_MIN_STANDARD_ERRORS = 3.0
_MAX_WAVES = 256


def suggest_network(
    n_rows: int, columns: Architecture, hidden: tuple[int, ...] | None
) -> Architecture:
    """Few columns need depth to combine them. Many need dropout, and one layer is enough.

    `hidden` is the user's choice of layers, or None.
    """
    layers: tuple[int, ...]
    has_many_numbers = len(columns.dense_columns) >= MANY_NUMBERS
    is_wide = has_many_numbers or columns.is_like_text
    is_huge = columns.reads_terms or columns.n_inputs > 4 * MANY_COLUMNS
    if is_wide:
        layers, dropout = ((256,), 0.5) if is_huge else ((1024,), 0.3)
    else:
        layers = (256 if is_huge else 512, 256)
        # These layers are too large for few rows, as the user's own need not be.
        excess = min(4.0, max(0.0, math.log2(_AMPLE_ROWS / n_rows))) if hidden is None else 0.0
        dropout = round(0.1 + 0.06 * excess, 2)
    if hidden is None:
        is_too_large = columns.n_inputs * layers[0] > _MAX_FIRST_LAYER_WEIGHTS
        hidden = () if is_too_large and columns.n_classes < layers[0] else layers
    # A row can spare some of its values in so far as it has many.
    input_dropout = 0.4 * min(1.0, columns.entries_per_row / _MANY_ENTRIES)
    if columns.reads_terms:
        share = min(1.0, columns.entries_per_row / (2 * _MANY_ENTRIES))
        scarcity = min(1.0, 2 * _AMPLE_ROWS / n_rows)  # many rows need less noise
        dropout = input_dropout = round(0.5 * math.sqrt(share) * scarcity ** (1 / 3), 2)
    if hidden and has_many_numbers:
        # Noise in the input stands in for rows, so more rows need less of it.
        input_dropout = max(input_dropout, 0.2 * min(1.0, math.sqrt(_AMPLE_ROWS / n_rows)))
    elif not is_wide:  # unlike n-grams, these columns seldom stand in for each other
        input_dropout = min(input_dropout, 0.2) if hidden else input_dropout / 2
    return replace(
        columns,
        hidden_layer_sizes=hidden,
        dropout=dropout if hidden else 0.0,
        input_dropout=round(input_dropout, 2),
    )


def with_one_wide_layer(architecture: Architecture) -> Architecture:
    """What a small table's trial compares with the two layers that are suggested for it."""
    return replace(architecture, hidden_layer_sizes=(1024,), dropout=0.1)


def suggest_training(n_rows: int, architecture: Architecture, optimizer: str | None) -> Values:
    is_linear, n_numbers = architecture.hidden_layer_sizes == (), len(architecture.dense_columns)
    has_many_numbers, is_text = n_numbers >= MANY_NUMBERS, architecture.reads_terms
    is_wide = has_many_numbers or architecture.is_like_text
    # With its usual eps, AdamW gives a rare column steps as long as a common one's.
    eps = 1e-4
    # Weight decay acts at every step, so more rows need less of it.
    share = min(1.0, _AMPLE_ROWS / n_rows)
    if optimizer == "sgd":
        lr, weight_decay = (0.1, 1e-4) if n_numbers else (0.5, 1e-5)
    elif is_linear and is_text and not has_many_numbers:
        lr, weight_decay, eps = 0.5, 0.004 * share, 1e-3
    elif is_linear:
        lr = min(0.1, 1.6 / max(1.0, n_numbers + architecture.entries_per_row))
        weight_decay = 0.1 if has_many_numbers else 0.02 if is_wide else 1e-3
        eps = 2e-3 if architecture.is_like_text else eps  # it has no dropout to hold it back
    elif is_text:
        lr, weight_decay, eps = 0.01 if has_many_numbers else 0.02, 0.28 * share, 1e-5
    elif is_wide:
        lr, weight_decay = 0.004, 0.2
    else:
        lr, weight_decay = 0.01, min(0.8, 0.05 * _AMPLE_ROWS / n_rows)
    batch_size = min(256, max(32, 2 ** math.ceil(math.log2(n_rows / 16))))
    n_steps = 1500 if is_text else 4000
    values = {
        "batch_size": batch_size,
        "max_epochs": min(60, max(10, round(n_steps / math.ceil(n_rows / batch_size)))),
        "lr": float(f"{lr:.2g}"),
        "weight_decay": float(f"{weight_decay:.2g}"),
        "label_smoothing": 0.1 if is_wide else 0.0 if is_linear else 0.05,
        "cross_entropy_epochs": 0.7,
        "lazy": int(architecture.is_ours),
    }
    return values | {"eps": eps} if architecture.has_sparse_part else values


def with_chosen_columns(
    architecture: Architecture, training: "Rows", expects_text: bool
) -> Architecture:
    """`expects_text`: these rows begin a stream, whose vocabulary will grow."""
    X, rows, standardize = training.inputs, training.positions, architecture.standardize
    is_ours = architecture.module is None  # so it can take more or fewer columns than X has
    dense_columns, sparse_columns, census = _split_columns(X, rows, standardize, is_ours)
    numbers = _numbers(X, dense_columns)
    scaling = _scaling(numbers, rows, training.weights, standardize)
    unit, sparse_scale, entries = 1.0, np.ones(len(sparse_columns)), 0.0
    if census is not None:
        entries = float(census.count[sparse_columns].sum() / len(rows))
        if standardize == "robust":
            unit = census.unit
            sparse_scale = census.scales(unit)[sparse_columns]
        elif standardize == "shrink":
            sparse_scale = census.peaks[sparse_columns].clip(min=1.0)
    architecture = replace(
        architecture,
        is_mixed=isinstance(X, MixedMatrix),
        dense_columns=dense_columns,
        center=scaling.center,
        scale=scaling.scale,
        clip="hard" if standardize == "robust" else "none",
        sparse_columns=sparse_columns,
        sparse_scale=sparse_scale.astype(np.float32),
        sparse_unit=unit,
        entries_per_row=entries,
        gap_columns=_columns_with_gaps(numbers, rows) if is_ours else _NO_COLUMNS,
    )
    if census is None or not (is_ours and standardize in ("robust", False)):
        return architecture
    squared_length = (census.count * census.typical**2)[sparse_columns].sum() / len(rows)
    if expects_text or (architecture.is_like_text and 1 / 8 < squared_length < 8):
        unscaled = np.ones(len(sparse_columns), np.float32)
        return replace(architecture, reads_terms=True, sparse_scale=unscaled, sparse_unit=1.0)
    return architecture


def with_waves(architecture: Architecture, training: "Rows") -> Architecture:
    """Add the sine and the cosine of the numbers whose fine detail says something about the class.

    A network learns smooth functions of a number easily, and sharp ones, such as of a timetable's
    minutes, hardly at all. Waves give it the detail, but let it overfit where there is none. So a
    column gets waves only at the widths at which narrower bins predict a left-out row's class
    better than wider ones.
    """
    X, rows = training.inputs, training.real_positions[:: len(training) // _MAX_WAVE_ROWS + 1]
    n_numbers = X.n_numbers if isinstance(X, MixedMatrix) else len(architecture.dense_columns)
    if not 0 < n_numbers < MANY_NUMBERS:
        return architecture
    numbers = _numbers(X[rows], architecture.dense_columns)[:, :n_numbers]
    numbers = numbers.toarray() if sparse.issparse(numbers) else numbers
    scaling = Scaling(architecture.center[:n_numbers], architecture.scale[:n_numbers])
    scaled, is_known, codes = scaling.apply(numbers), ~np.isnan(numbers), training.codes[rows]
    units = np.arange(len(rows)) if training.units is None else training.units[rows]
    found = [
        (gain, column, bins_per_unit * factor)
        for column, known in enumerate(is_known.T)
        for bins_per_unit, gain in _gains(scaled[known, column], codes[known], units[known])
        for factor in _FREQUENCIES_PER_WIDTH
    ]
    best = sorted(wave[1:] for wave in sorted(found, reverse=True)[:_MAX_WAVES])
    return replace(
        architecture,
        wave_columns=np.array([column for column, _ in best], np.int64),
        wave_frequencies=np.array([frequency for _, frequency in best], np.float32),
    )


def with_active_columns(
    architecture: Architecture, X: Features, rows: np.ndarray, places: np.ndarray
) -> Architecture:
    """Take in the columns that were constant or empty so far, and are not in these rows.

    `places` says where the old sparse columns of a mixed matrix have gone. The new sparse columns
    of any other matrix come last.
    """
    scaling = Scaling(architecture.center, architecture.scale)
    revived = scaling.revived(_numbers(X, architecture.dense_columns), rows)
    architecture = replace(architecture, scale=revived.scale)
    n_known = len(architecture.dense_columns) + len(architecture.sparse_columns)
    if n_known == X.shape[1]:
        return architecture
    if isinstance(X, MixedMatrix):
        sparse_scale = np.ones(X.sparse.shape[1], np.float32)
        if architecture.standardize == "robust" and not architecture.reads_terms:
            sparse_scale[:] = _Census.take(X.sparse, rows).scales(architecture.sparse_unit)
        sparse_scale[places] = architecture.sparse_scale
        every = np.arange(len(sparse_scale))
        return replace(
            architecture, n_features=X.shape[1], sparse_columns=every, sparse_scale=sparse_scale
        )
    census = _Census.take(X, rows)
    known = np.concatenate([architecture.dense_columns, architecture.sparse_columns])
    added = np.setdiff1d(np.flatnonzero(census.count), known)
    scales = census.scales(architecture.sparse_unit)[added].astype(np.float32)
    return replace(
        architecture,
        sparse_columns=np.concatenate([architecture.sparse_columns, added]),
        sparse_scale=np.concatenate([architecture.sparse_scale, scales]),
    )


def _split_columns(
    X: Features, rows: np.ndarray, standardize: bool | str, is_ours: bool
) -> "tuple[np.ndarray, np.ndarray, _Census | None]":
    """The dense columns, the sparse ones, and a census of the matrix that holds the second."""
    if isinstance(X, MixedMatrix):
        census = _Census.take(X.sparse, rows)
        return np.arange(X.dense.shape[1]), np.arange(X.sparse.shape[1]), census
    every = np.arange(X.shape[1])
    if is_ours and standardize in ("shrink", False) and sparse.issparse(X):
        return _NO_COLUMNS, every, _Census.take(X, rows)
    if not (is_ours and standardize == "robust" and _is_mostly_zeros(X, rows)):
        return every, _NO_COLUMNS, None
    census = _Census.take(X, rows)
    is_number, is_used = census.numbers(), census.count > 0
    is_kept = is_used if 0 < 2 * (is_used & ~is_number).sum() <= len(every) else True
    return every[is_number], every[is_kept & ~is_number], census


def _numbers(X: Features, columns: np.ndarray) -> Matrix:
    if isinstance(X, MixedMatrix):
        return X.dense
    return X if len(columns) == X.shape[1] else X[:, columns]


def _scaling(
    numbers: Matrix, rows: np.ndarray, weights: np.ndarray | None, standardize: bool | str
) -> Scaling:
    if not (standardize and numbers.shape[1]):
        return Scaling.identity(numbers.shape[1])
    if standardize is True:
        return Scaling.standard(numbers, rows, weights)
    return (Scaling.shrinking if standardize == "shrink" else Scaling.robust)(numbers, rows)


def _columns_with_gaps(numbers: Matrix, rows: np.ndarray) -> np.ndarray:
    """Those that have both gaps and values."""
    if sparse.issparse(numbers) or numbers.dtype.kind != "f":
        return _NO_COLUMNS
    blocks = row_slices(len(rows), numbers.shape[1])
    n_gaps = sum(np.isnan(numbers[rows[block]]).sum(axis=0) for block in blocks)
    return np.flatnonzero((n_gaps > 0) & (n_gaps < len(rows)))


@dataclass(frozen=True, eq=False)
class _Census:
    """What the nonzero values of each column are like, however the matrix is stored."""

    n_rows: int
    count: np.ndarray
    low: np.ndarray
    high: np.ndarray
    typical: np.ndarray
    """The geometric mean of their magnitudes, which a few outliers hardly move."""

    @classmethod
    def take(cls, X: Matrix, rows: np.ndarray) -> Self:
        count, low, high, logs = np.zeros((4, X.shape[1]))
        row_cells = X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1]
        for block in row_slices(len(rows), row_cells):
            part = X[rows[block]]
            cells = sparse.coo_array(part if sparse.issparse(part) else part.astype(np.float64))
            is_value = np.abs(cells.data) > 0  # neither a stored zero nor a gap
            columns, values = cells.col[is_value], cells.data[is_value].astype(np.float64)
            np.add.at(count, columns, 1.0)
            np.add.at(logs, columns, np.log(np.abs(values)))
            np.minimum.at(low, columns, values)
            np.maximum.at(high, columns, values)
        return cls(len(rows), count, low, high, np.exp(logs / count.clip(min=1)))

    @property
    def peaks(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def unit(self) -> float:
        """How large the values of an ordinary column get: 1 for one-hot columns."""
        peaks = self.peaks[self.count > 0]
        return float(np.median(peaks)) if len(peaks) else 1.0

    def numbers(self) -> np.ndarray:
        """The mostly filled columns that are unlike the rest, such as a price beside one-hots."""
        has_both_signs = (self.low < 0) & (self.high > 0)
        is_unlike = has_both_signs | (self.peaks > _UNUSUALLY_LARGE * self.unit)
        return is_unlike & (self.count > self.n_rows / 2)

    def scales(self, unit: float) -> np.ndarray:
        """One unit for all, which keeps TF-IDF's proportions, but for columns far from it."""
        is_far = (self.typical > unit) | (self.typical < _UNUSUALLY_SMALL * unit)
        return np.where(is_far & (self.count > 0), self.typical, unit)


def _is_mostly_zeros(X: Matrix, rows: np.ndarray) -> bool:
    """Narrow matrices don't count: their columns are more likely to have units of their own."""
    if X.shape[1] < MANY_NUMBERS:
        return False
    sample = X[rows[:: len(rows) // 1000 + 1]]
    n_filled = np.count_nonzero(sample.data if sparse.issparse(X) else sample)
    return n_filled <= _MAX_DENSITY * sample.shape[0] * sample.shape[1]


def _gains(values: np.ndarray, codes: np.ndarray, units: np.ndarray) -> list[tuple[float, float]]:
    """The widths that clearly raise the log-likelihood of left-out units, and by how much a row."""
    if len(values) < 2:
        return []
    n_classes, n_bins, gains = codes.max() + 1, 1, []
    units = np.unique(units, return_inverse=True)[1]

    def outside_unit(keys: np.ndarray) -> np.ndarray:
        """For each row, how many rows of other units have its key."""
        if units.max() + 1 == len(units):
            return np.bincount(keys)[keys] - 1
        pairs = np.unique(keys * len(units) + units, return_inverse=True)[1]
        return np.bincount(keys)[keys] - np.bincount(pairs)[pairs]

    chances = (outside_unit(codes) + 0.5) / len(codes)
    for bins_per_unit in _BINS_PER_UNIT:
        bins = np.floor(values * bins_per_unit).astype(np.int64)
        bins -= bins.min()
        sizes = np.bincount(bins)
        if np.count_nonzero(sizes) == n_bins:
            continue
        n_bins, cells = int(np.count_nonzero(sizes)), bins * n_classes + codes
        others, others_alike = outside_unit(bins), outside_unit(cells)
        # A bin's shares are drawn towards those of the wider bins, as strongly as predicts best.
        smoothed = (
            (others_alike + prior * chances) / (others + prior)
            for prior in (n_classes / 2, 2 * n_classes, 8 * n_classes)
        )
        finer = max(smoothed, key=lambda chances: np.log(chances).sum())
        by_row = np.log(finer / chances)
        gain = by_row.mean()
        error = np.linalg.norm(np.bincount(units, by_row - gain)) / len(by_row)
        if gain > 0:
            chances = finer
        if bins_per_unit >= _COARSEST_WAVE and gain > max(_MIN_GAIN, _MIN_STANDARD_ERRORS * error):
            gains.append((float(bins_per_unit), float(gain)))
    return gains
