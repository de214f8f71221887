"""Learning-rate schedules: the factor on `lr` at each step of training."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from skautkc._validation import check_choice, check_count, check_number

# Takes the epoch (from 0) and the share of it that is done.
Schedule = Callable[[int, float], float]


def _cosine(n_epochs: int, /, *, ramp: float = 0.1) -> Schedule:
    ramp = check_number(ramp, "lr_schedule__ramp", at_least=0, below=1)

    def factor(epoch: int, done: float) -> float:
        progress = (epoch + done) / n_epochs
        if progress < ramp:
            return 0.01 + 0.99 * progress / ramp
        return (1 + math.cos(math.pi * (progress - ramp) / (1 - ramp))) / 2

    return factor


def _step(n_epochs: int, /, *, step_size: int | None = None, gamma: float = 0.1) -> Schedule:
    gamma = check_number(gamma, "lr_schedule__gamma", above=0, at_most=1)
    if step_size is None:
        return lambda epoch, _: gamma ** min(epoch, 3 * epoch // n_epochs)
    size = check_count(step_size, "lr_schedule__step_size")
    return lambda epoch, _: gamma ** (epoch // size)


def _constant(n_epochs: int, /) -> None:
    """No schedule, so that a callback is free to set the rate."""


_SCHEDULES: dict[str, Callable[..., Schedule | None]] = {
    "cosine": _cosine,
    "step": _step,
    "constant": _constant,
}


def make_schedule(name: Any, n_epochs: int, options: dict[str, Any]) -> Schedule | None:
    make = _SCHEDULES[check_choice(name, "lr_schedule", _SCHEDULES)]
    known = list(inspect.signature(make).parameters)[1:]
    for option in options:
        if option not in known:
            raise ValueError(
                f"lr_schedule={name!r} has no option {option!r}; it has "
                f"{', '.join(known) or 'none'}."
            )
    return make(n_epochs, **options)
