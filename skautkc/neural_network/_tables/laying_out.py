"""Chooses a `Layout` from the training rows, and extends it for rows that come later."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from skautkc._columns.rows import row_blocks
from skautkc._columns.scaling import Scaling
from skautkc._training.mixed import Features, MixedMatrix
from skautkc._training.sources import Matrix
from skautkc.neural_network._design import Sample
from skautkc.neural_network._input_layers import Clip
from skautkc.neural_network._layout import Layout
from skautkc.neural_network._mlp import MANY_NUMBERS, Shape
from skautkc.neural_network._tables.sparse_columns import Census, is_mostly_zeros
from skautkc.neural_network._tables.waves import choose_waves

_NO_COLUMNS = np.empty(0, np.int64)
_MAX_WAVE_ROWS = 50_000


def choose_layout(sample: Sample[Features], standardize: bool | str, is_ours: bool) -> Layout:
    """`is_ours`: unlike a user's module, the network can take more or fewer columns than X has."""
    X, rows = sample.inputs, sample.positions
    dense_columns, sparse_columns, census = _split_columns(X, rows, standardize, is_ours)
    numbers = _numbers(X, dense_columns)
    scaling = _scaling(numbers, rows, sample.weights, standardize)
    unit, sparse_scale, entries = 1.0, np.ones(len(sparse_columns)), 0.0
    if census is not None:
        entries = float(census.count[sparse_columns].sum() / len(rows))
        if standardize == "robust":
            unit = census.unit
            sparse_scale = census.scales(unit)[sparse_columns]
        elif standardize == "shrink":
            sparse_scale = census.peaks[sparse_columns].clip(min=1.0)
    return Layout(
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
        wave_columns=_NO_COLUMNS,
        wave_frequencies=np.empty(0, np.float32),
    )


def fit_to_shape(layout: Layout, shape: Shape, sample: Sample[Features], is_auto: bool) -> Layout:
    """A linear model must stay linear in all but its outliers, while an MLP gains from more."""
    if layout.clip == "none" or not shape.hidden_layer_sizes:
        return layout
    clip: Clip = "soft"
    X, rows = sample.inputs, sample.positions[:: len(sample.positions) // _MAX_WAVE_ROWS + 1]
    n_numbers = X.n_numbers if isinstance(X, MixedMatrix) else len(layout.dense_columns)
    if not (is_auto and 0 < n_numbers < MANY_NUMBERS):
        return replace(layout, clip=clip)
    numbers = _numbers(X[rows], layout.dense_columns)[:, :n_numbers]
    numbers = numbers.toarray() if sparse.issparse(numbers) else numbers
    scaled = Scaling(layout.center[:n_numbers], layout.scale[:n_numbers]).apply(numbers)
    columns, frequencies = choose_waves(scaled, np.isnan(numbers), sample.codes[rows])
    return replace(layout, clip=clip, wave_columns=columns, wave_frequencies=frequencies)


def extend_layout(layout: Layout, X: Features, rows: np.ndarray) -> Layout:
    """Take in the columns that were constant or empty so far, and are not in these rows.

    New sparse columns come last, so that the old ones keep their weights' places.
    """
    scaling = Scaling(layout.center, layout.scale)
    layout = replace(layout, scale=scaling.revived(_numbers(X, layout.dense_columns), rows).scale)
    n_known = len(layout.dense_columns) + len(layout.sparse_columns)
    if layout.is_mixed or n_known == X.shape[1]:
        return layout
    census = Census.take(X, rows)
    known = np.concatenate([layout.dense_columns, layout.sparse_columns])
    added = np.setdiff1d(np.flatnonzero(census.count), known)
    scales = census.scales(layout.sparse_unit)[added].astype(np.float32)
    return replace(
        layout,
        sparse_columns=np.concatenate([layout.sparse_columns, added]),
        sparse_scale=np.concatenate([layout.sparse_scale, scales]),
    )


def _split_columns(
    X: Features, rows: np.ndarray, standardize: bool | str, is_ours: bool
) -> tuple[np.ndarray, np.ndarray, Census | None]:
    """The dense columns, the sparse ones, and a census of the matrix that holds the second."""
    if isinstance(X, MixedMatrix):
        return (
            np.arange(X.dense.shape[1]),
            np.arange(X.sparse.shape[1]),
            Census.take(X.sparse, rows),
        )
    every = np.arange(X.shape[1])
    if is_ours and standardize != "robust" and standardize is not True and sparse.issparse(X):
        return _NO_COLUMNS, every, Census.take(X, rows)
    if not (is_ours and standardize == "robust" and is_mostly_zeros(X, rows)):
        return every, _NO_COLUMNS, None
    census = Census.take(X, rows)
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
    blocks = row_blocks(len(rows), numbers.shape[1])
    n_gaps = sum(np.isnan(numbers[rows[block]]).sum(axis=0) for block in blocks)
    return np.flatnonzero((n_gaps > 0) & (n_gaps < len(rows)))
