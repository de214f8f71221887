"""The kernel solver: it feeds tiles of the kernel matrix to the compiled loop."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skautkc.linear_model._kernels import TILE_ROWS, Kernel, add_kernel_scores, kernel_matrix
from skautkc.linear_model._rows import Matrix, split, take_rows
from skautkc.linear_model._run import Problem, Run, finish, start_scalars
from skautkc.linear_model._steps import kernel_steps

# Keeping every row's inner products up to date takes a kernel column for each update, where
# computing them afresh takes one for each step. They are kept only when there are at most this
# many rows to a support vector, so that the support vectors still bound the memory.
_ROWS_PER_SUPPORT = 16


class Earlier(NamedTuple):
    """What earlier runs left."""

    support_vectors: Matrix
    dual: np.ndarray
    squared_norms: np.ndarray


def solve_kernel(
    problem: Problem, draws: Iterable[np.ndarray], kernel: Kernel, earlier: Earlier | None
) -> tuple[Run, np.ndarray]:
    """Step on the drawn rows, from the `earlier` state or from zero.

    Also returns the rows that became support vectors. Their columns follow the earlier ones.
    """
    X, labels, rates, constant, k, ball = problem
    n_rows, n_classes = X.shape[0], len(ball.radii)
    old = earlier or Earlier(X[:0], np.zeros((n_classes, 0)), np.zeros(n_classes))
    n_old = n_slots = old.dual.shape[1]
    vectors, offsets = np.array(old.dual, order="C"), np.zeros(old.dual.shape)
    scalars = start_scalars(old.squared_norms, ball)
    slots, support = np.full(n_rows, -1, np.intp), np.empty(n_rows, np.intp)

    def inner_products(rows: np.ndarray) -> np.ndarray:
        inners = np.repeat(constant**2 * vectors.sum(axis=1, keepdims=True), len(rows), axis=1)
        old_part, new_part = vectors[:, :n_old], vectors[:, n_old:n_slots]
        add_kernel_scores(inners, kernel, old_part, old.support_vectors, np.arange(n_old), X, rows)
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
    run = finish(scalars, vectors[:, :n_slots].copy(), offsets[:, :n_slots].copy())
    return run, support[: n_slots - n_old]
