"""Chooses the rows to train on and those to validate on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skautkc._training.rows import hold_out
from skautkc._validation import check_number, check_sample_weight, training_weights
from skautkc.neural_network._params import TrainingParams


@dataclass(frozen=True)
class Selection:
    """Some rows of X."""

    positions: np.ndarray
    weights: np.ndarray | None
    """One for every row of X, with a mean of 1 over this part."""

    @classmethod
    def weighted(cls, positions: np.ndarray, weights: np.ndarray | None) -> "Selection":
        return cls(positions, None if weights is None else weights / weights[positions].mean())


def split(
    params: TrainingParams,
    classes: np.ndarray,
    codes: np.ndarray,
    sample_weight: ArrayLike | None,
    hold_out_seed: int | None,
) -> tuple[Selection, Selection | None]:
    """The training rows and, given a seed, the held-out rows. A row of weight 0 is in neither."""
    fraction = check_number(params.validation_fraction, "validation_fraction", above=0, below=1)
    weights = training_weights(codes, classes, sample_weight, params.class_weight)
    positions = np.arange(len(codes)) if weights is None else np.flatnonzero(weights)
    if hold_out_seed is None:
        return Selection.weighted(positions, weights), None
    positions, held_out = hold_out(positions, codes, fraction, hold_out_seed)
    row_weights = check_sample_weight(sample_weight, len(codes))
    return Selection.weighted(positions, weights), Selection.weighted(held_out, row_weights)
