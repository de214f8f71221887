"""The checked settings that define the loss and the constraint set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from skautkc._validation import as_array, check_choice, check_count, check_flag, check_number
from skautkc.linear_model._geometry import GEOMETRIES
from skautkc.linear_model._kernels import KERNELS
from skautkc.linear_model._rows import LARGEST, SMALLEST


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

    @classmethod
    def check(cls, params: Mapping[str, object]) -> Self:
        return cls(
            geometry=check_choice(params["geometry"], "geometry", GEOMETRIES),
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
        )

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
