"""A run of mirror descent at a constant step: what it starts from, and what it leaves."""

from typing import NamedTuple

import numpy as np

from skautkc.linear_model._rows import Matrix, block_size
from skautkc.linear_model._steps import Ball, Scalars, refresh_gains


class Problem(NamedTuple):
    """What a run trains on."""

    X: Matrix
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


def start_scalars(squared_norms: np.ndarray, ball: Ball) -> Scalars:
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


def finish(scalars: Scalars, vectors: np.ndarray, offsets: np.ndarray) -> Run:
    """Turn the two matrices into the result in place, since they may fill much of the memory."""
    size = block_size(len(vectors))
    for start in range(0, vectors.shape[1], size):
        part = np.s_[:, start : start + size]
        offsets[part] = scalars.gain_sums[:, None] * vectors[part] - offsets[part]
    vectors *= scalars.scales[:, None]
    return Run(iterate_sum=offsets, dual=vectors, squared_norms=scalars.squared_norms)
