"""Chooses the rows to train on and those to validate on."""

import warnings
from typing import Any

import numpy as np

from skautkc._devices import resolve_device
from skautkc._training.rows import Rows, hold_out
from skautkc._validation import (
    check_flag,
    check_labels,
    check_number,
    check_sample_weight,
    find_columns,
    training_weights,
)


def split(
    model: Any, X: Any, codes: np.ndarray, sample_weight: Any, X_val: Any, y_val: Any, seed: int
) -> tuple[Rows, Rows | None]:
    """The training rows, with weights of mean 1, and the validation rows if there are any.

    A warm start holds out the same rows again, since the model has trained on all the others.
    """
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val must be passed together.")
    fraction = check_number(model.validation_fraction, "validation_fraction", above=0, below=1)
    holds_out = check_flag(model.early_stopping, "early_stopping") and X_val is None
    weights = training_weights(codes, model.classes_, sample_weight, model.class_weight)
    positions = np.arange(len(codes)) if weights is None else np.flatnonzero(weights)
    make_source = model._source_factory(resolve_device(model.device), reused=True)
    source, valid = make_source(X), None
    if holds_out:
        if model._hold_out_seed is None:
            _warn_if_trained(model)
            model._hold_out_seed = seed
        positions, held_out = hold_out(positions, codes, fraction, model._hold_out_seed)
        row_weights = check_sample_weight(sample_weight, len(codes))
        valid = Rows(source, held_out, codes, _with_mean_one(row_weights, held_out))
    elif X_val is not None:
        X_val = model._check_inputs(X_val, reset=False)
        columns = find_columns(check_labels(y_val, X_val.shape[0], "y_val"), model.classes_)
        if (columns < 0).all():
            raise ValueError("No label of y_val occurs in y. Give both the same type of labels.")
        valid = Rows(make_source(X_val), np.arange(len(columns)), columns)
    if not holds_out:
        model._hold_out_seed = None
    return Rows(source, positions, codes, _with_mean_one(weights, positions)), valid


def _warn_if_trained(model: Any) -> None:
    if model.history_:
        warnings.warn(
            "This model has trained without holding rows out. If it has seen these rows, early "
            "stopping will validate on training data: pass X_val and y_val.",
            stacklevel=5,
        )


def _with_mean_one(weights: np.ndarray | None, positions: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights / weights[positions].mean()
