"""Checks of single settings. Unlike scikit-learn's, they refuse NaN and always raise ValueError."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeVar

import numpy as np

Choice = TypeVar("Choice")


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_count(value: object, name: str, *, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def check_number(
    value: object,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (
        math.isfinite(number)
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (below is None or number < below)
        and (at_most is None or number <= at_most)
    ):
        limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
        wanted = " and".join(f" {word} {at:g}" for word, at in limits.items() if at is not None)
        raise ValueError(f"{name} must be a finite number{wanted}, got {value!r}.")
    return number


def check_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_choice(value: object, name: str, choices: Collection[Choice], advice: str = "") -> Choice:
    for choice in choices:
        if isinstance(value, type(choice)) and value == choice:
            return choice
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{name} must be one of {listed}; got {value!r}. {advice}".strip())


def draw_seed(random_state: object) -> int:
    """A seed for our own generators. None takes fresh entropy, leaving NumPy's stream alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return check_count(random_state, "random_state, unless None or a RandomState,", minimum=0)
