"""The linear solver: it feeds blocks of dense or sparse rows to the compiled loops."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from scipy import sparse

from skautkc.linear_model._rows import block_size, entries_per_row, split, take_rows
from skautkc.linear_model._run import Problem, Run, finish, start_scalars
from skautkc.linear_model._steps import dense_steps, refresh_gains, sparse_steps

# Python sees Ctrl-C between blocks, so a block has about this many multiplications at most.
_BLOCK_WORK = 2**26
# What a projection can cost for each class, in the same unit.
_PROJECTION_WORK = 256
_STEPS_BETWEEN_NORMS = 2**18


def solve_linear(problem: Problem, draws: Iterable[np.ndarray], dual: np.ndarray | None) -> Run:
    """Step on the drawn rows, from `dual` or from zero. The last column is the intercept's."""
    X, labels, rates, constant, k, ball = problem
    n_classes, n_columns = shape = len(ball.radii), X.shape[1] + 1
    is_sparse = sparse.issparse(X)
    # A sparse row reads all classes of a few columns, and a dense one each class in turn.
    order: Literal["F", "C"] = "F" if is_sparse else "C"
    vectors = np.zeros(shape, order=order) if dual is None else np.array(dual, order=order)
    offsets = np.zeros(shape, order=order)
    scalars = start_scalars(_squared_norms(vectors), ball)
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
    return finish(scalars, vectors, offsets)


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)
