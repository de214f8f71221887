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
    may_diverge: bool = False
    """The caller judges the run, so one that diverges or collapses goes on quietly."""
    pauses_after: int | None = None
    """End after this epoch, for other runs to go on from."""

    def criterion_in(self, epoch: int) -> nn.Module:
        """Epochs count from 0."""
        return self.warmup_criterion if epoch < self.n_warmup_epochs else self.criterion
