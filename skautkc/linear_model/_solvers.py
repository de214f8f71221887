"""A run of mirror descent at a constant step: it draws rows, feeds them to the compiled loops in
blocks or in tiles of the kernel matrix, and adds the iterates to the averaged model.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from skautkc.linear_model._bound import Ball
from skautkc.linear_model._rows import (
    TILE_ROWS,
    Kernel,
    Rows,
    add_kernel_scores,
    block_size,
    entries_per_row,
    kernel_matrix,
    split,
    stack_rows,
    take_rows,
)
from skautkc.linear_model._steps import (
    Scalars,
    dense_steps,
    kernel_steps,
    refresh_gains,
    sparse_steps,
)
from skautkc.linear_model._weights import Weights

_STEPS_PER_DRAW = 2**16
# Python sees Ctrl-C between blocks, so a block has about this many multiplications at most.
_BLOCK_WORK = 2**26
# What a projection can cost for each class, in the same unit.
_PROJECTION_WORK = 256
_STEPS_BETWEEN_NORMS = 2**18
# Keeping every row's inner products up to date takes a kernel column for each update, where
# computing them afresh takes one for each step. They are kept only when there are at most this
# many rows to a support vector, so that the support vectors still bound the memory.
_ROWS_PER_SUPPORT = 16


@dataclass(frozen=True)
class Sampler:
    """Rows are drawn in proportion to their weights, and every step has the mean weight.

    The expected gradient is then that of the weighted risk, while no step is longer than another.
    The population's bound needs each row exactly once, so there the weights scale the steps.
    """

    sampling: str
    n_epochs: int
    weights: np.ndarray
    each_row_once: bool

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.weights)

    def step_weights(self) -> np.ndarray:
        """What each row's loss is multiplied by when the row is drawn."""
        chances = self._relative_chances()
        if chances is None:
            return self.weights
        return np.where(self.weights > 0, self.weights.max() * chances.mean(), 0.0)

    def draw(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The rows to step on, in order. Short epochs come several at a time."""
        rows, chances = self.rows, self._relative_chances()
        shares = None if chances is None else chances / chances.sum()
        epochs_per_draw = max(1, _STEPS_PER_DRAW // len(rows))
        for done in range(0, self.n_epochs, epochs_per_draw):
            count = min(epochs_per_draw, self.n_epochs - done)
            if self.sampling == "replacement":
                yield rng.choice(rows, count * len(rows), p=shares)
            elif shares is None:
                yield rng.permuted(np.tile(rows, (count, 1)), axis=1).ravel()
            else:
                # Evenly spaced points give each row its share of an epoch, to within one step.
                points = (np.arange(len(rows)) + rng.random((count, 1))) / len(rows)
                epochs = rows[np.searchsorted(shares.cumsum()[:-1], points)]
                yield rng.permuted(epochs, axis=1).ravel()

    def _relative_chances(self) -> np.ndarray | None:
        """For each of `rows`, or None if they are all the same."""
        chances = self.weights[self.rows] / self.weights.max()
        return None if self.each_row_once or chances.min() == 1 else chances


class Problem(NamedTuple):
    """What a run trains on."""

    X: Rows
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


class Shares(NamedTuple):
    """The parts of the new average."""

    old: float  # That of the model so far.
    step: float  # That of each new iterate.


def extend_linear(
    old: Weights, problem: Problem, draws: Iterable[np.ndarray], shares: Shares
) -> Weights:
    run = solve_linear(problem, draws, old.get("_dual"))
    average = _share_of(run, shares)
    # In Fortran order, a sparse matrix multiplies coef_.T without copying it.
    coef, intercept = np.asfortranarray(average[:, :-1]), average[:, -1] * problem.constant
    if old:
        coef += shares.old * old["coef_"]
        intercept += shares.old * old["intercept_"]
    return {"coef_": coef, "intercept_": intercept, "_dual": run.dual}


def extend_kernel(
    old: Weights, problem: Problem, draws: Iterable[np.ndarray], shares: Shares, kernel: Kernel
) -> Weights:
    run, support = solve_kernel(problem, draws, kernel, old)
    dual_coef, vectors = _share_of(run, shares), take_rows(problem.X, support)
    if old:
        dual_coef[:, : old["dual_coef_"].shape[1]] += shares.old * old["dual_coef_"]
        vectors = stack_rows(old["support_vectors_"], vectors)
    weights: Weights = {
        "dual_coef_": dual_coef,
        "support_vectors_": vectors,
        "intercept_": problem.constant**2 * dual_coef.sum(axis=1),
        "_dual": run.dual,
        "_squared_norms": run.squared_norms,
    }
    if kernel.metric == "linear":
        weights["coef_"] = np.asfortranarray(dual_coef @ vectors)
    return weights


def _share_of(run: Run, shares: Shares) -> np.ndarray:
    """A run's part of the averaged weights, with one row for two classes. Uses up its sum."""
    average = run.iterate_sum
    if not (np.isfinite(average).all() and np.isfinite(run.squared_norms).all()):
        raise overflow_error()
    average *= shares.step
    return average[1:] - average[:1] if len(average) == 2 else average


def overflow_error() -> ValueError:
    return ValueError(
        "The steps are too large or too small for floating point. Bring step_scale, radius, X "
        "and the rows' weights nearer to 1."
    )


def solve_linear(problem: Problem, draws: Iterable[np.ndarray], dual: np.ndarray | None) -> Run:
    """Step on the drawn rows, from `dual` or from zero. The last column is the intercept's."""
    X, labels, rates, constant, k, ball = problem
    n_classes, n_columns = shape = len(ball.radii), X.shape[1] + 1
    is_sparse = sparse.issparse(X)
    # A sparse row reads all classes of a few columns, and a dense one each class in turn.
    order: Literal["F", "C"] = "F" if is_sparse else "C"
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


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def solve_kernel(
    problem: Problem, draws: Iterable[np.ndarray], kernel: Kernel, old: Weights
) -> tuple[Run, np.ndarray]:
    """Step on the drawn rows, from the `old` state or from zero.

    Also returns the rows that became support vectors. Their columns follow the earlier ones.
    """
    X, labels, rates, constant, k, ball = problem
    n_rows, n_classes = X.shape[0], len(ball.radii)
    old_vectors = old.get("support_vectors_", X[:0])
    vectors = np.array(old.get("_dual", np.zeros((n_classes, 0))), order="C")
    n_old = n_slots = vectors.shape[1]
    offsets = np.zeros(vectors.shape)
    scalars = _start_scalars(old.get("_squared_norms", np.zeros(n_classes)), ball)
    slots, support = np.full(n_rows, -1, np.intp), np.empty(n_rows, np.intp)

    def inner_products(rows: np.ndarray) -> np.ndarray:
        inners = np.repeat(constant**2 * vectors.sum(axis=1, keepdims=True), len(rows), axis=1)
        old_part, new_part = vectors[:, :n_old], vectors[:, n_old:n_slots]
        add_kernel_scores(inners, kernel, old_part, old_vectors, np.arange(n_old), X, rows)
        add_kernel_scores(inners, kernel, new_part, X, support[: n_slots - n_old], X, rows)
        return inners

    kept, n_steps, every_row = None, 0, np.arange(n_rows)
    for rows in (rows for draw in draws for rows in split(draw, TILE_ROWS)):
        if kept is None and n_rows <= min(n_steps, _ROWS_PER_SUPPORT * n_slots):
            kept = inner_products(every_row)
        inners = inner_products(rows) if kept is None else kept.take(rows, axis=1)
        if n_slots + len(rows) > vectors.shape[1]:
            padding = (0, 0), (0, len(rows) + n_slots // 2)
            vectors, offsets = np.pad(vectors, padding), np.pad(offsets, padding)
        block = take_rows(X, rows)
        gram = np.ascontiguousarray(kernel_matrix(kernel, block, block) + constant**2)
        common = labels[rows], rates[rows], k, ball, scalars, vectors, offsets
        n_slots, factors, added = kernel_steps(gram, inners, rows, *common, slots, n_slots)
        n_steps += len(rows)
        supporting = rows[slots[rows] >= 0]
        support[slots[supporting] - n_old] = supporting
        if kept is not None:
            moved = added.any(axis=0)
            folded = factors != 1
            kept[folded] *= factors[folded, None]
            kept += constant**2 * added.sum(axis=1, keepdims=True)
            add_kernel_scores(kept, kernel, added[:, moved], X, rows[moved], X, every_row)
    run = _finish(scalars, vectors[:, :n_slots].copy(), offsets[:, :n_slots].copy())
    return run, support[: n_slots - n_old]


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
