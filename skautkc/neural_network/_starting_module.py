"""Makes the module that a call trains, and checks it if it is the user's."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from skautkc._devices import borrowed_global_generator, seed_global_generator
from skautkc._training.plan import Plan
from skautkc._training.rows import Rows
from skautkc._training.tensors import load_weights, weights_of


def starting_module(model: Any, plan: Plan, train: Rows, goes_on: bool) -> nn.Module:
    """Always a new module, so that a failed fit leaves the old one untouched."""
    with _seeded_if_foreign(plan):
        if goes_on:
            module = load_weights(
                model._rebuild_module(model._architecture),
                weights_of(model.module_),
                "A model that goes on training cannot change the shape of its network. Restore "
                "the old settings, or fit with warm_start=False.",
            )
        else:
            module = model._first_module(train, plan.seed)
        if plan.uses_global_generator:
            _check_module(module.to(plan.device), train, plan.n_classes)
    return module


@contextmanager
def _seeded_if_foreign(plan: Plan) -> Iterator[None]:
    if not plan.uses_global_generator:
        yield
        return
    with borrowed_global_generator(plan.device):
        seed_global_generator(plan.seed, plan.device)
        yield


def _check_module(module: nn.Module, train: Rows, n_classes: int) -> None:
    """Try a user's module on two rows, which also gives lazy layers their shapes."""
    [inputs] = train.source.read(train.positions[[0, -1]], [2])
    try:
        with torch.no_grad():
            scores = module.eval()(inputs)
    except (RuntimeError, IndexError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise ValueError(
            "The module fails on a batch of the training data, which is standardised unless "
            f"standardize=False: {error}"
        ) from error
    found = tuple(scores.shape) if isinstance(scores, torch.Tensor) else type(scores).__name__
    if found != (2, n_classes):
        raise ValueError(
            f"The module must return raw scores of shape (n_rows, {n_classes}), a column for each "
            f"class, but 2 rows gave {found}."
        )
    if (scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-5).all():
        warnings.warn(
            "The module returns probabilities, but the losses need raw scores. Remove its final "
            "softmax.",
            stacklevel=5,
        )
