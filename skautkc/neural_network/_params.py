"""The training parameters that both classifiers share, as the user gave them."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from skautkc._training.net import NamedCallback
from skautkc._validation import draw_seed
from skautkc.losses import MixedLoss

# The arguments of a loss, an optimizer or a schedule, which checks them itself.
Options = dict[str, Any]
ClassWeight = Mapping[Hashable, float] | str | None
RandomState = int | np.random.RandomState | None


@dataclass(frozen=True, kw_only=True)
class TrainingParams:
    """Each value is checked by the step that uses it."""

    loss: str | nn.Module
    k: int | str
    loss_params: Options | None
    cross_entropy_epochs: float | str
    cross_entropy_weight: float | str
    label_smoothing: float | str
    max_epochs: int | str
    batch_size: int | str
    optimizer: str | type[torch.optim.Optimizer]
    lr: float | str
    weight_decay: float | str
    optimizer_params: Options | None
    lr_schedule: str
    lr_schedule_params: Options | None
    class_weight: ClassWeight
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    validation_k: int | None
    callbacks: Sequence[NamedCallback] | None
    device: str | torch.device
    precision: str
    compile: bool
    checkpoint_dir: str | os.PathLike[str] | None
    checkpoint_tag: str | None
    random_state: RandomState
    verbose: bool
    users_code: list[str]
    """The parameters that hold code which is neither ours nor one of torch's optimizers."""

    @classmethod
    def pick(cls, params: Mapping[str, Any]) -> Self:
        """From the result of an estimator's `get_params`."""
        code = [n for n, value in params.items() if _is_code(value) or (n == "callbacks" and value)]
        given = {**params, "users_code": code}
        return cls(**{field.name: given[field.name] for field in fields(cls)})

    def draw_seed(self) -> int:
        # A resumed fit must draw what the killed one drew.
        if self.random_state is None and self.checkpoint_dir is not None:
            return 0
        return draw_seed(self.random_state)


def _is_code(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_is_code, value))
    if isinstance(value, MixedLoss):
        return _is_code(value.loss)
    home = getattr(value, "__module__", None) or ""
    return callable(value) and not home.startswith(("skautkc.losses", "torch.optim."))
