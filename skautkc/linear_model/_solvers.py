"""Runs of mirror descent at a constant step: they feed blocks of rows to the compiled loops."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skautkc.linear_model._kernels import TILE_ROWS, Kernel, kernel_matrix, kernel_scores
from skautkc.linear_model._rows import block_size, entries_per_row, split, take_rows
from skautkc.linear_model._steps import (
    Ball,
    Scalars,
    dense_steps,
    kernel_steps,
    refresh_gains,
    sparse_steps,
)

# Python sees Ctrl-C between blocks, so a block has about this many multiplications at most.
_BLOCK_WORK = 2**26
# What a projection can cost for each class, in the same unit.
_PROJECTION_WORK = 256
_STEPS_BETWEEN_NORMS = 2**18


class Problem(NamedTuple):
    """What a run trains on."""

    X: Any
    labels: np.ndarray
    rates: np.ndarray  # How far each row moves the dual rows: the step size times its weight.
    constant: float  # The value of the intercept's feature, or 0.
    k: int
    ball: Ball


class Run(NamedTuple):
    """What a run leaves. The matrices have a row for each class."""

    iterate_sum: np.ndarray  # Of the weights before each step.
    dual: np.ndarray  # The dual rows after the last step.
    squared_norms: np.ndarray  # Of those.


def solve_linear(problem: Problem, draws: Iterable[np.ndarray], dual: np.ndarray | None) -> Run:
    """Step on the drawn rows, from `dual` or from zero. The last column is the intercept's."""
    X, labels, rates, constant, k, ball = problem
    n_classes, n_columns = shape = len(ball.radii), X.shape[1] + 1
    is_sparse = sparse.issparse(X)
    # A sparse row reads all classes of a few columns, and a dense one each class in turn.
    order: Any = "F" if is_sparse else "C"
    vectors = np.zeros(shape, order=order) if dual is None else np.array(dual, order=order)
    offsets = np.zeros(shape, order=order)
    scalars = _start_scalars(_squared_norms(vectors), ball)
    capacity = n_columns // 16 if is_sparse else 0
    filled = np.empty((n_classes, capacity), np.intp)
    n_filled = np.full(n_classes, 0 if dual is None else capacity, np.intp)

    width = entries_per_row(X)
    size = min(block_size(width), 1 + _BLOCK_WORK // (n_classes * (width + _PROJECTION_WORK)))
    unchecked_steps = 0
    for draw in draws:
        for rows in split(draw, size):
            block, constants = take_rows(X, rows), np.full((len(rows), 1), constant)
            common = labels[rows], rates[rows], k, ball, scalars, vectors, offsets
            if is_sparse:
                block = sparse.hstack([block, sparse.csr_array(constants)], format="csr")
                # Unsigned, they need no test for a negative index.
                columns, starts = block.indices.astype(np.uintp), block.indptr.astype(np.intp)
                sparse_steps(block.data, columns, starts, *common, filled, n_filled)
            else:
                dense_steps(np.ascontiguousarray(np.hstack([block, constants])), *common)
        unchecked_steps += len(draw)
        if unchecked_steps >= max(_STEPS_BETWEEN_NORMS, n_columns):
            # The norms are updated step by step, so rounding errors pile up in them.
            scalars.squared_norms[:] = _squared_norms(vectors) * scalars.scales**2
            refresh_gains(scalars, ball)
            unchecked_steps = 0
    return _finish(scalars, vectors, offsets)


def solve_kernel(
    problem: Problem,
    draws: Iterable[np.ndarray],
    kernel: Kernel,
    earlier: tuple[Any, np.ndarray, np.ndarray] | None,
) -> tuple[Run, np.ndarray]:
    """Step on the drawn rows, from `earlier` support vectors, dual rows and norms, or from zero.

    Also returns the rows that became support vectors. Their columns follow the earlier ones.
    """
    X, labels, rates, constant, k, ball = problem
    n_classes = len(ball.radii)
    old_support, dual, norms = earlier or (None, np.zeros((n_classes, 0)), np.zeros(n_classes))
    n_old = n_slots = dual.shape[1]
    vectors, offsets = np.array(dual, order="C"), np.zeros(dual.shape)
    scalars = _start_scalars(norms, ball)
    slots, support = np.full(X.shape[0], -1, np.intp), np.empty(X.shape[0], np.intp)
    for draw in draws:
        for rows in split(draw, TILE_ROWS):
            if n_slots + len(rows) > vectors.shape[1]:
                padding = (0, 0), (0, len(rows) + n_slots // 2)
                vectors, offsets = np.pad(vectors, padding), np.pad(offsets, padding)
            block = take_rows(X, rows)
            inners = kernel_scores(
                kernel, block, X, support[: n_slots - n_old], vectors[:, n_old:n_slots]
            )
            inners += kernel_scores(
                kernel, block, old_support, np.arange(n_old), vectors[:, :n_old]
            )
            inners += constant**2 * vectors.sum(axis=1, keepdims=True)
            gram = np.ascontiguousarray(kernel_matrix(kernel, block, block) + constant**2)
            common = labels[rows], rates[rows], k, ball, scalars, vectors, offsets
            n_slots = kernel_steps(gram, inners, rows, *common, slots, n_slots)
            kept = rows[slots[rows] >= 0]
            support[slots[kept] - n_old] = kept
    run = _finish(scalars, vectors[:, :n_slots].copy(), offsets[:, :n_slots].copy())
    return run, support[: n_slots - n_old]


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def _start_scalars(squared_norms: np.ndarray, ball: Ball) -> Scalars:
    n_classes = len(squared_norms)
    scalars = Scalars(
        squared_norms=np.array(squared_norms),
        scales=np.ones(n_classes),
        gains=np.empty(n_classes),
        gain_sums=np.zeros(n_classes),
        shares=np.zeros(n_classes),
    )
    refresh_gains(scalars, ball)
    return scalars


def _finish(scalars: Scalars, vectors: np.ndarray, offsets: np.ndarray) -> Run:
    """Turn the two matrices into the result in place, since they may fill much of the memory."""
    size = block_size(len(vectors))
    for start in range(0, vectors.shape[1], size):
        part = np.s_[:, start : start + size]
        offsets[part] = scalars.gain_sums[:, None] * vectors[part] - offsets[part]
    vectors *= scalars.scales[:, None]
    return Run(iterate_sum=offsets, dual=vectors, squared_norms=scalars.squared_norms)
