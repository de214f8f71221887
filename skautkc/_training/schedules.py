"""Learning-rate schedules: the factor on `lr` at each step of training."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from skautkc._validation import check_choice, check_count, check_number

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


def make_schedule(name: str, n_epochs: int, options: dict[str, Any]) -> Schedule | None:
    make = _SCHEDULES[check_choice(name, "lr_schedule", _SCHEDULES)]
    known = [] if make is None else [field.name for field in fields(make)[1:]]
    for option in options:
        if option not in known:
            raise ValueError(
                f"lr_schedule={name!r} has no option {option!r}; it has "
                f"{', '.join(known) or 'none'}."
            )
    return None if make is None else make(n_epochs, **options)
