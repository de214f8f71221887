"""The averaged model, and how a run's iterates are added to it."""

from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np

from skautkc.linear_model._kernel_solver import Earlier, solve_kernel
from skautkc.linear_model._kernels import Kernel
from skautkc.linear_model._linear_solver import solve_linear
from skautkc.linear_model._rows import Matrix, stack_rows, take_rows
from skautkc.linear_model._run import Problem, Run


class Weights(TypedDict, total=False):
    """Those of these attributes that the estimator has: none before training."""

    coef_: np.ndarray
    intercept_: np.ndarray
    dual_coef_: np.ndarray
    support_vectors_: Matrix
    _dual: np.ndarray
    _squared_norms: np.ndarray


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
