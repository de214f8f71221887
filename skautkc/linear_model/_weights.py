"""The averaged model: scoring rows with it, and giving it more classes. It needs no numba."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from skautkc.linear_model._bound import Ball
from skautkc.linear_model._rows import (
    TILE_ROWS,
    Kernel,
    Matrix,
    Rows,
    add_kernel_scores,
    block_size,
    entries_per_row,
    split,
    take_rows,
)


class Weights(TypedDict, total=False):
    """Those of these attributes that the estimator has: none before training."""

    coef_: np.ndarray
    intercept_: np.ndarray
    dual_coef_: np.ndarray
    support_vectors_: Matrix
    _dual: np.ndarray
    _squared_norms: np.ndarray


def on_other_columns(weights: Weights, mean: np.ndarray, scale: np.ndarray) -> Weights:
    """The weights that score X as these score ``(X - mean) / scale``."""
    if "coef_" not in weights:
        return weights
    coef = weights["coef_"] / scale
    return weights | {"coef_": coef, "intercept_": weights["intercept_"] - coef @ mean}


def score_blocks(
    weights: Weights, kernel: Kernel | None, X: Rows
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


def widen(
    old: Weights, places: np.ndarray, ball: Ball, constant: float, kernel: Kernel | None
) -> Weights:
    """The old classes go to `places` among those of `ball`. The new ones have weights of zero."""

    def spread(rows: np.ndarray) -> np.ndarray:
        if len(rows) == 1:  # two classes keep only their difference
            rows = np.concatenate([-rows, rows]) / 2
        wide = np.zeros((len(ball.radii), *rows.shape[1:]), order="F")
        wide[places] = rows
        return wide

    new: Weights = {"intercept_": spread(old["intercept_"])}
    if "coef_" in old:
        new["coef_"] = spread(old["coef_"])
    if kernel is None:
        average = np.column_stack([new["coef_"], new["intercept_"] / (constant or 1)])
        squared_norms = np.einsum("ij,ij->i", average, average)
    else:
        average = new["dual_coef_"] = spread(old["dual_coef_"])
        new["support_vectors_"] = old["support_vectors_"]
        squared_norms = np.zeros(len(average))
        for rows, scores in score_blocks(new, kernel, new["support_vectors_"]):
            squared_norms += np.einsum("ij,ji->i", average[:, rows], scores)
    # Training goes on from the average, because the last iterate is much noisier.
    norms = np.sqrt(squared_norms.clip(min=0))
    dual_norms = (norms / ball.radii) ** (1 / ball.q) if ball.shared else norms
    new["_dual"] = average * (dual_norms / np.where(norms > 0, norms, 1))[:, None]
    if kernel is not None:
        new["_squared_norms"] = dual_norms**2
    return new


class Added(TypedDict):
    """The latest new classes, and the rows of either kind that came after them."""

    labels: np.ndarray
    harmless_rows: float  # For each new class, with no old row beside them.
    n_new_rows: float
    n_old_rows: float


def with_rows(added: Added, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Added:
    """Count a batch, or refuse it if the new classes would take over the old ones' rows."""
    is_new = np.isin(classes, added["labels"])
    rows = np.bincount(is_new[labels], weights / weights[weights > 0].mean(), minlength=2)
    n_old, n_new = added["n_old_rows"] + float(rows[0]), added["n_new_rows"] + float(rows[1])
    per_old_row = max(2, 10 * is_new.sum() / (~is_new).sum())  # A new class may be a frequent one.
    if n_new > added["harmless_rows"] * is_new.sum() + per_old_row * n_old:
        raise ValueError(
            f"Since add_classes, that would make {n_new:.0f} rows of the new classes and only "
            f"{n_old:.0f} of the old ones, which the model would forget. Mix the new rows with old "
            "ones, in about the shares that you expect later, or fit again."
        )
    return added | {"n_new_rows": n_new, "n_old_rows": n_old}
