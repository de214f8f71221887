"""Gives a trained model more classes, and the dual rows to go on training from."""

import numpy as np

from skautkc.linear_model._kernels import Kernel
from skautkc.linear_model._scoring import score_blocks
from skautkc.linear_model._steps import Ball
from skautkc.linear_model._weights import Weights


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
