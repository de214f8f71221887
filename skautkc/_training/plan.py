"""Everything that one run of training needs to know, already checked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from skautkc._training.schedules import Schedule

Augment = Callable[[Tensor, torch.Generator], Tensor]


@dataclass(frozen=True)
class Plan:
    n_classes: int
    device: torch.device
    precision: torch.dtype
    compile: bool
    batch_size: int
    n_epochs: int
    epochs_before: int
    """How many epochs the model has had in earlier calls."""
    n_warmup_epochs: int
    """How many of this run's epochs use `warmup_criterion`."""
    warmup_criterion: nn.Module
    criterion: nn.Module
    make_optimizer: partial[torch.optim.Optimizer]
    schedule: Schedule | None
    validation_k: int
    seed: int
    uses_global_generator: bool
    """Whether code that is not ours takes part, and may draw from torch's global generator."""
    augment: Augment | None = None
    patience: int | None = None
    """Stop after this many epochs without a better validation AUTKC, and restore the best."""
    is_trial: bool = False
    """The weights will be thrown away, so a run that diverges or collapses is no error."""
