"""The averaged model: adding a run's iterates to it, and scoring rows with it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from skautkc.linear_model._kernel_solver import Earlier, solve_kernel
from skautkc.linear_model._kernels import TILE_ROWS, Kernel, add_kernel_scores
from skautkc.linear_model._linear_solver import solve_linear
from skautkc.linear_model._rows import block_size, entries_per_row, split, stack_rows, take_rows
from skautkc.linear_model._run import Problem, Run

Weights = dict[str, Any]
"""Those of the estimator's attributes named below that the model has: empty before training."""

WEIGHT_NAMES = ("coef_", "intercept_", "dual_coef_", "support_vectors_", "_dual", "_squared_norms")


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
    earlier = Earlier(old["support_vectors_"], old["_dual"], old["_squared_norms"]) if old else None
    run, support = solve_kernel(problem, draws, kernel, earlier)
    dual_coef, vectors = _share_of(run, shares), take_rows(problem.X, support)
    if old:
        dual_coef[:, : old["dual_coef_"].shape[1]] += shares.old * old["dual_coef_"]
        vectors = stack_rows(old["support_vectors_"], vectors)
    weights = {
        "dual_coef_": dual_coef,
        "support_vectors_": vectors,
        "intercept_": problem.constant**2 * dual_coef.sum(axis=1),
        "_dual": run.dual,
        "_squared_norms": run.squared_norms,
    }
    if kernel["metric"] == "linear":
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


def score_blocks(
    weights: Weights, kernel: Kernel | None, X: Any
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of rows with their scores."""
    intercept = weights["intercept_"]
    coef = np.asfortranarray(weights["coef_"]) if "coef_" in weights else None
    size = max(block_size(max(entries_per_row(X), len(intercept))), TILE_ROWS)
    for rows in split(np.arange(X.shape[0]), size):
        with np.errstate(over="ignore", invalid="ignore"):
            if coef is not None:
                scores = take_rows(X, rows) @ coef.T
            else:
                assert kernel is not None
                dual_coef, vectors = weights["dual_coef_"], weights["support_vectors_"]
                scores, support = np.zeros((len(rows), len(intercept))), np.arange(vectors.shape[0])
                add_kernel_scores(scores.T, kernel, dual_coef, vectors, support, X, rows)
        if not np.isfinite(scores).all():
            raise ValueError(
                "X has values so large that the scores overflow. Scale it like the training rows."
            )
        yield rows, scores + intercept
