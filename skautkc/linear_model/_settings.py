"""The checked settings that define the loss and the set, and the values that the data settle."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from skautkc._validation import (
    as_array,
    check_choice,
    check_count,
    check_flag,
    check_number,
    is_auto,
)
from skautkc.linear_model._rows import KERNELS, KERNELS_WITH_GAMMA, LARGEST, SMALLEST

# Chosen on validation rows of Letter, BANKING77, digits and synthetic sets. The reach is about
# the largest score that a typical row can get, in margins. Curved boundaries can separate more
# rows, so they gain from a longer one.
_FLAT_REACH, _CURVED_REACH = 15.0, 100.0
# In typical lengths. A longer row slows the l1/l2 geometry by more than the reach allows for.
_USUAL_LONGEST = 3.0


@dataclass(frozen=True)
class Settings:
    """The names of the fields are part of the stored format."""

    geometry: str
    radius: float | str
    k: int
    fit_intercept: bool
    intercept_scaling: float | str
    kernel: str | None
    gamma: float | str
    degree: int
    coef0: float
    priors: list[float] | None
    standardize: bool | str

    @classmethod
    def check(cls, params: Mapping[str, object]) -> Self:
        standardize = params["standardize"]
        return cls(
            geometry=check_choice(params["geometry"], "geometry", ("euclidean", "prior", "l1l2")),
            radius=_positive_or(params["radius"], "radius", "auto"),
            k=check_count(params["k"], "k"),
            fit_intercept=check_flag(params["fit_intercept"], "fit_intercept"),
            intercept_scaling=_positive_or(
                params["intercept_scaling"], "intercept_scaling", "auto"
            ),
            kernel=_check_kernel(params["kernel"]),
            gamma=_positive_or(params["gamma"], "gamma", "scale"),
            degree=check_count(params["degree"], "degree"),
            coef0=check_number(params["coef0"], "coef0", at_least=0),
            priors=_check_priors(params["priors"]),
            standardize="auto"
            if is_auto(standardize)
            else check_flag(standardize, "standardize, unless 'auto',"),
        )

    def standardizes(self, is_sparse: bool) -> bool:
        if self.standardize == "auto":
            # Given numbers are in the unit of X, and these kernels read it as counts or as angles.
            is_free = (self.radius, self.intercept_scaling, self.gamma) == ("auto", "auto", "scale")
            return is_free and not is_sparse and self.kernel not in ("chi2", "cosine")
        if self.standardize and is_sparse:
            raise ValueError(
                "standardize=True would make sparse rows dense. Leave it at 'auto', and put "
                "MaxAbsScaler in front if the columns differ in their units."
            )
        return bool(self.standardize)

    def require_same(self, first: Self) -> None:
        if changed := [name for name, value in vars(self).items() if value != getattr(first, name)]:
            raise ValueError(
                f"{', '.join(changed)} changed since training began, so partial_fit cannot go on. "
                "Restore the old value, or start again with fit or a clone."
            )


def _positive_or(value: object, name: str, word: str) -> float | str:
    if isinstance(value, str):
        if value != word:
            raise ValueError(f"{name} must be {word!r} or a number above 0, got {value!r}.")
        return word
    return check_number(value, name, at_least=SMALLEST, at_most=LARGEST)


def _check_kernel(kernel: object) -> str | None:
    try:
        return check_choice(kernel, "kernel", (None, *KERNELS))
    except ValueError as error:
        raise ValueError(f"{error} For any other kernel, put Nystroem in front.") from None


def _check_priors(priors: object) -> list[float] | None:
    if priors is None:
        return None
    values = as_array(priors)
    if values.dtype.kind not in "iuf" or values.ndim != 1:
        raise ValueError(
            f"priors must be None or a number for each class, in sorted order; got {priors!r}."
        )
    if hasattr(priors, "keys") and list(priors.keys()) != sorted(priors.keys()):
        raise ValueError(
            "priors is read by position, in the order of the sorted classes, but its index is in "
            "another order. Pass priors.sort_index(), or an array."
        )
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(
            "priors must all be finite and above 0, since a class with a prior of 0 could never "
            "learn. Give rare classes a small one, or leave priors=None to estimate them."
        )
    return values.astype(np.float64).tolist()


def choose_priors(
    given: list[float] | None, labels: np.ndarray, weights: np.ndarray, n_classes: int
) -> np.ndarray:
    if given is None:
        # One more row for each class keeps the priors of unseen classes positive.
        priors = np.bincount(labels, weights / weights.mean(), n_classes) + 1
    elif len(given) == n_classes:
        priors = np.array(given)
    else:
        raise ValueError(
            f"priors has {len(given)} entries, but there are {n_classes} classes. Give one for "
            "each class, or leave priors=None to estimate them."
        )
    return priors / priors.sum()


def typical_length(squared_lengths: np.ndarray) -> float:
    """The median length of the rows that have one, which a few outliers cannot move."""
    positive = squared_lengths[squared_lengths > 0]
    return math.sqrt(np.median(positive)) if len(positive) else 1.0


def choose_intercept_scaling(settings: Settings, typical: float) -> float:
    if not settings.fit_intercept:
        return 0.0
    if not isinstance(settings.intercept_scaling, str):
        return settings.intercept_scaling
    # A given radius promises a set that does not depend on the rows.
    return typical if is_auto(settings.radius) else 1.0


def choose_radius(settings: Settings, typical: float, longest: float, n_classes: int) -> float:
    if not isinstance(settings.radius, str):
        return settings.radius
    reach = _CURVED_REACH if settings.kernel in KERNELS_WITH_GAMMA else _FLAT_REACH
    # The step is in proportion to radius / longest, so this keeps one long row from stalling it.
    radius = reach / typical * (longest / typical)
    if settings.geometry != "l1l2":
        return radius
    # Weights are the radius times the q-th power of a dual row. This factor makes them move about
    # as fast as Euclidean ones, once they are as long.
    q = max(1.0, math.log(n_classes))
    outlier = max(1.0, longest / (_USUAL_LONGEST * typical))
    with np.errstate(over="ignore"):  # The steps are checked.
        return float(radius / outlier * np.power(2 * math.sqrt(n_classes) * outlier, q))
