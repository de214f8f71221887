"""Scoring rows with the averaged model."""

from collections.abc import Iterator

import numpy as np

from skautkc.linear_model._kernels import TILE_ROWS, Kernel, add_kernel_scores
from skautkc.linear_model._rows import Matrix, block_size, entries_per_row, split, take_rows
from skautkc.linear_model._weights import Weights


def score_blocks(
    weights: Weights, kernel: Kernel | None, X: Matrix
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
