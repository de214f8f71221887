"""Our two optimizers by name, any of torch's by class, and the schedules of their rate."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from numbers import Real

import numpy as np
import torch
from torch.optim import Optimizer

from skautkc._validation import check_choice, check_count, check_number
from skautkc.neural_network._architecture import Options

_OPTIMIZERS: dict[str, tuple[type[Optimizer], Options]] = {
    "adamw": (torch.optim.AdamW, {"fused": True}),
    "sgd": (torch.optim.SGD, {"fused": True, "momentum": 0.9}),
}


def optimizer_name(optimizer: str | type[Optimizer]) -> str | None:
    """The name of one of our two optimizers, or None for a torch class."""
    if isinstance(optimizer, type) and issubclass(optimizer, Optimizer):
        return None
    return check_choice(optimizer, "optimizer, unless a torch.optim class,", _OPTIMIZERS)


def optimizer_class(optimizer: str | type[Optimizer]) -> type[Optimizer]:
    name = optimizer_name(optimizer)
    return optimizer if isinstance(optimizer, type) else _OPTIMIZERS[str(name)][0]


def can_be_lazy(optimizer: str | type[Optimizer], options: Options) -> bool:
    """Whether `_lazy_steps` knows this optimizer's step."""
    is_unusual = any(options.get(name) for name in ("amsgrad", "dampening", "maximize"))
    return isinstance(optimizer, str) and not is_unusual and options.get("momentum", 0) < 1


def own_defaults(optimizer: type[Optimizer], needs_lr: bool) -> tuple[float, float]:
    """The learning rate and the weight decay that a torch class has by default."""
    accepted = inspect.signature(optimizer).parameters
    defaults = {n: float(p.default) for n, p in accepted.items() if isinstance(p.default, Real)}
    if needs_lr and "lr" not in defaults:
        raise ValueError(f"{optimizer.__name__} has no default learning rate, so set lr.")
    return defaults.get("lr", 0.0), defaults.get("weight_decay", 0.0)


def optimizer_factory(
    optimizer: str | type[Optimizer],
    options: Options,
    lr: float,
    weight_decay: float,
    adamw_eps: float | None,
) -> partial[Optimizer]:
    name, kind = optimizer_name(optimizer), optimizer_class(optimizer)
    defaults = {} if name is None else _OPTIMIZERS[name][1]
    if name == "adamw" and adamw_eps is not None:
        defaults = defaults | {"eps": adamw_eps}
    if options.get("foreach"):  # torch allows only one of the two
        defaults = defaults | {"fused": False}
    options = defaults | options | {"lr": lr}
    if name == "sgd":
        options.setdefault("nesterov", options["momentum"] != 0 and not options.get("dampening"))
    signature = inspect.signature(kind)
    if weight_decay or "weight_decay" in signature.parameters:
        options["weight_decay"] = weight_decay
    try:
        signature.bind([], **options)
    except TypeError as error:
        raise ValueError(f"Check optimizer_params: {kind.__name__} {error}.") from error
    return partial(kind, **options)


# Takes the epoch (from 0) and the share of it that is done. Stacked runs have a factor each.
Schedule = Callable[[int, float], float | np.ndarray]


@dataclass(frozen=True)
class Cosine:
    n_epochs: int
    ramp: float = 0.1

    def __post_init__(self) -> None:
        check_number(self.ramp, "lr_schedule__ramp", at_least=0, below=1)

    def __call__(self, epoch: int, done: float) -> float:
        progress, ramp = (epoch + done) / self.n_epochs, float(self.ramp)
        if progress < ramp:
            return 0.01 + 0.99 * progress / ramp
        return (1 + math.cos(math.pi * (progress - ramp) / (1 - ramp))) / 2


@dataclass(frozen=True)
class Step:
    n_epochs: int
    step_size: int | None = None
    gamma: float = 0.1

    def __post_init__(self) -> None:
        check_number(self.gamma, "lr_schedule__gamma", above=0, at_most=1)
        if self.step_size is not None:
            check_count(self.step_size, "lr_schedule__step_size")

    def __call__(self, epoch: int, done: float) -> float:
        if self.step_size is None:
            return float(self.gamma) ** min(epoch, 3 * epoch // self.n_epochs)
        return float(self.gamma) ** (epoch // int(self.step_size))


# "constant" is no schedule, so that a callback is free to set the rate.
_SCHEDULES: dict[str, type[Cosine | Step] | None] = {
    "cosine": Cosine,
    "step": Step,
    "constant": None,
}


def make_schedule(name: str, n_epochs: int, options: Options) -> Schedule | None:
    make = _SCHEDULES[check_choice(name, "lr_schedule", _SCHEDULES)]
    known = [] if make is None else [field.name for field in fields(make)[1:]]
    for option in options:
        if option not in known:
            raise ValueError(
                f"lr_schedule={name!r} has no option {option!r}; it has "
                f"{', '.join(known) or 'none'}."
            )
    return None if make is None else make(n_epochs, **options)
