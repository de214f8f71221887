"""Makes the module that a call trains, and checks it if it is the user's."""

from contextlib import nullcontext

import torch
from torch import nn

from skautkc._devices import fit_to_device, seeded_global_generator
from skautkc._training.module_state import rebuild_module
from skautkc._training.plan import Plan
from skautkc._training.rows import Rows
from skautkc._warn import warn_user
from skautkc.neural_network._design import Inputs, Raw, Spec
from skautkc.neural_network._job import Job


def starting_module(job: Job[Raw, Inputs, Spec], plan: Plan, train: Rows) -> nn.Module:
    """Always a new module, so that a failed fit leaves the old one untouched."""
    is_foreign = plan.uses_global_generator
    with seeded_global_generator(plan.seed, plan.device) if is_foreign else nullcontext():
        if job.start is None:
            module = job.design.first_module(job.spec, train)
        else:
            module = rebuild_module(job.spec)  # the run loads its weights
        if is_foreign:
            _check_module(fit_to_device(module, plan.device).to(plan.device), train, plan.n_classes)
    return module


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
        warn_user(
            "The module returns probabilities, but the losses need raw scores. Remove its final "
            "softmax."
        )
