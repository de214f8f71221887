"""A run of mirror descent at a constant step: it draws rows, and feeds them to the compiled loops
in blocks, or in tiles of the kernel matrix.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skautkc._blocks import row_slices
from skautkc.linear_model._bound import Geometry
from skautkc.linear_model._rows import TILE_ROWS, Kernel, Matrix, Rows
from skautkc.linear_model._steps import (
    State,
    dense_steps,
    kernel_steps,
    refresh_gains,
    sparse_steps,
)

_STEPS_PER_DRAW = 2**16
_BLOCK_CELLS = 2**18
# Python sees Ctrl-C between blocks, so a block has about this many multiplications at most.
_BLOCK_WORK = 2**26
_PROJECTION_WORK = 256  # For each class, in the same unit.
_STEPS_BETWEEN_NORMS = 2**18
# Keeping every row's inner products up to date takes a kernel column for each update, where
# computing them afresh takes one for each step. They are kept only when there are at most this
# many rows to a support vector, so that the support vectors still bound the memory.
_ROWS_PER_SUPPORT = 16


class Sampler:
    """Rows are drawn in proportion to their weights, and every step has the mean weight.

    The expected gradient is then that of the weighted risk, while no step is longer than another.
    The population's bound needs each row exactly once, so there the weights scale the steps.
    """

    def __init__(self, weights: np.ndarray, each_row_once: bool) -> None:
        self.step_weights = weights  # What each row's loss is multiplied by when it is drawn.
        self._chances: np.ndarray | None = None
        relative = weights / weights.max()
        if relative.min() < 1 and not each_row_once:
            self.step_weights = np.full(len(weights), weights.max() * relative.mean())
            self._chances = relative / relative.sum()

    def draw(self, sampling: str, n_epochs: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The rows to step on, in order. Short epochs come several at a time."""
        rows = np.arange(len(self.step_weights))
        for epochs in row_slices(n_epochs, len(rows), _STEPS_PER_DRAW):
            count = epochs.stop - epochs.start
            if sampling == "replacement":
                yield rng.choice(rows, count * len(rows), p=self._chances)
            elif self._chances is None:
                yield rng.permuted(np.tile(rows, (count, 1)), axis=1).ravel()
            else:
                # Evenly spaced points give each row its share of an epoch, to within one step.
                points = (rows + rng.random((count, 1))) / len(rows)
                drawn = np.searchsorted(self._chances.cumsum()[:-1], points)
                yield rng.permuted(drawn, axis=1).ravel()


class Problem(NamedTuple):
    """What a run trains on."""

    X: Rows
    labels: np.ndarray
    rates: np.ndarray  # How far each row moves the dual rows: the step size times its weight.
    draws: Iterable[np.ndarray]
    constant: float  # The value of the intercept's feature, or 0.
    geometry: Geometry


class Run(NamedTuple):
    """What a run leaves. The matrices have a row for each class."""

    iterate_sum: np.ndarray  # Of the weights before each step.
    dual: np.ndarray  # The dual rows after the last step.
    squared_norms: np.ndarray  # Of those.


def solve_linear(problem: Problem, dual: np.ndarray) -> Run:
    """Go on from the `dual` rows, or from zero if they are empty. The intercept comes last."""
    X, labels, rates, draws, constant, geometry = problem
    n_classes, n_columns = len(dual), X.n_columns + 1
    # A sparse row reads all classes of a few columns, and a dense one each class in turn.
    vectors = np.zeros((n_classes, n_columns), order="F" if X.is_sparse else "C")
    vectors[:, : dual.shape[1]] = dual
    state = _start(vectors, _squared_norms(vectors), geometry)
    capacity = n_columns // 16 if X.is_sparse else 0
    filled = np.empty((n_classes, capacity), np.intp)
    n_filled = np.full(n_classes, capacity if dual.size else 0, np.intp)

    work = n_classes * (X.width + _PROJECTION_WORK)
    size = 1 + min(_BLOCK_CELLS // X.width, _BLOCK_WORK // work)
    dense = np.empty((size, X.width))  # Reused, since fresh memory costs as much as the steps.
    unchecked_steps = 0
    for draw in draws:
        for rows in (draw[part] for part in row_slices(len(draw), 1, size)):
            if X.is_sparse:
                constants = sparse.csr_array(np.full((len(rows), 1), constant))
                block = sparse.hstack([X[rows].read(), constants], format="csr")
                # Unsigned, the columns need no test for a negative index.
                arrays = block.data, block.indices.astype(np.uintp), block.indptr.astype(np.intp)
                sparse_steps(arrays, labels[rows], rates[rows], state, filled, n_filled)
            else:
                dense[: len(rows), :-1], dense[: len(rows), -1] = X[rows].read(), constant
                dense_steps(dense[: len(rows)], labels[rows], rates[rows], state)
        unchecked_steps += len(draw)
        if unchecked_steps >= max(_STEPS_BETWEEN_NORMS, n_columns):
            # The norms are updated step by step, so rounding errors pile up in them.
            state.squared_norms[:] = _squared_norms(vectors) * state.scales**2
            refresh_gains(state)
            unchecked_steps = 0
    return _finish(state, vectors, state.offsets)


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def solve_kernel(
    problem: Problem, kernel: Kernel, old: Matrix, dual: np.ndarray, squared_norms: np.ndarray
) -> tuple[Run, Matrix]:
    """Go on from `dual` rows over the `old` support vectors. Also returns those, and the new."""
    X, labels, rates, draws, constant, geometry = problem
    state = _start(np.array(dual, order="C"), squared_norms.copy(), geometry)
    n_old = n_slots = dual.shape[1]
    slots, support = np.full(len(X), -1, np.intp), np.empty(len(X), np.intp)

    def inner_products(rows: Rows) -> np.ndarray:
        vectors = state.vectors
        inners = np.repeat(constant**2 * vectors.sum(axis=1, keepdims=True), len(rows), axis=1)
        kernel.add_scores(inners, vectors[:, :n_old], Rows(old), rows)
        kernel.add_scores(inners, vectors[:, n_old:n_slots], X[support[: n_slots - n_old]], rows)
        return inners

    kept, n_steps = None, 0
    for rows in (draw[part] for draw in draws for part in row_slices(len(draw), 1, TILE_ROWS)):
        if kept is None and len(X) <= min(n_steps, _ROWS_PER_SUPPORT * n_slots):
            kept = inner_products(X)
        inners = inner_products(X[rows]) if kept is None else kept.take(rows, axis=1)
        if n_slots + len(rows) > state.vectors.shape[1]:
            padding = (0, 0), (0, len(rows) + n_slots // 2)
            vectors, offsets = np.pad(state.vectors, padding), np.pad(state.offsets, padding)
            state = state._replace(vectors=vectors, offsets=offsets)
        block = X[rows].read()
        gram = np.ascontiguousarray(kernel.between(block, block) + constant**2)
        n_slots, factors, added = kernel_steps(
            gram, inners, rows, labels[rows], rates[rows], state, slots, n_slots
        )
        n_steps += len(rows)
        supporting = rows[slots[rows] >= 0]
        support[slots[supporting] - n_old] = supporting
        if kept is not None:
            moved, folded = added.any(axis=0), factors != 1
            kept[folded] *= factors[folded, None]
            kept += constant**2 * added.sum(axis=1, keepdims=True)
            kernel.add_scores(kept, added[:, moved], X[rows[moved]], X)
    run = _finish(state, state.vectors[:, :n_slots].copy(), state.offsets[:, :n_slots].copy())
    new = X[support[: n_slots - n_old]].read()
    if sparse.issparse(old) or sparse.issparse(new):
        return run, sparse.vstack([sparse.csr_array(old), sparse.csr_array(new)], format="csr")
    return run, np.vstack([old, new])


def _start(vectors: np.ndarray, squared_norms: np.ndarray, geometry: Geometry) -> State:
    scales, (gains, gain_sums, shares) = np.ones(len(vectors)), np.zeros((3, len(vectors)))
    arrays = vectors, np.zeros_like(vectors), squared_norms, scales, gains, gain_sums, shares
    state = State(*arrays, geometry.radii, geometry.is_shared, geometry.q, geometry.k)
    refresh_gains(state)
    return state


def _finish(state: State, vectors: np.ndarray, offsets: np.ndarray) -> Run:
    """Turn the two matrices into the result in place, since they may fill much of the memory."""
    for part in row_slices(vectors.shape[1], len(vectors)):
        offsets[:, part] = state.gain_sums[:, None] * vectors[:, part] - offsets[:, part]
    vectors *= state.scales[:, None]
    if not (np.isfinite(offsets).all() and np.isfinite(state.squared_norms).all()):
        raise overflow_error()
    return Run(iterate_sum=offsets, dual=vectors, squared_norms=state.squared_norms)


def overflow_error() -> ValueError:
    return ValueError(
        "The steps are too large or too small for floating point. Bring step_scale, radius, X "
        "and the rows' weights nearer to 1."
    )
