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
from skautkc.linear_model._rows import LARGEST, SMALLEST, Rows, variance

# Those that are positive semi-definite. Under any other, a class's weights have no norm.
_KERNELS = (None, "linear", "poly", "polynomial", "rbf", "laplacian", "chi2", "cosine")
_KERNELS_WITH_GAMMA = ("poly", "polynomial", "rbf", "laplacian", "chi2")
_OTHER_KERNELS = "For any other kernel, put Nystroem in front."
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
        def positive_or(word: str, name: str) -> float | str:
            if not isinstance(value := params[name], str):
                return check_number(value, name, at_least=SMALLEST, at_most=LARGEST)
            if value != word:
                raise ValueError(f"{name} must be {word!r} or a number above 0, got {value!r}.")
            return word

        flag, name = params["standardize"], "standardize, unless 'auto',"
        return cls(
            geometry=check_choice(params["geometry"], "geometry", ("euclidean", "prior", "l1l2")),
            radius=positive_or("auto", "radius"),
            k=check_count(params["k"], "k"),
            fit_intercept=check_flag(params["fit_intercept"], "fit_intercept"),
            intercept_scaling=positive_or("auto", "intercept_scaling"),
            kernel=check_choice(params["kernel"], "kernel", _KERNELS, advice=_OTHER_KERNELS),
            gamma=positive_or("scale", "gamma"),
            degree=check_count(params["degree"], "degree"),
            coef0=check_number(params["coef0"], "coef0", at_least=0),
            priors=None if params["priors"] is None else _check_priors(params["priors"]),
            standardize="auto" if is_auto(flag) else check_flag(flag, name),
        )

    def require_same(self, first: Self) -> None:
        if changed := [name for name, value in vars(self).items() if value != getattr(first, name)]:
            raise ValueError(
                f"{', '.join(changed)} changed since training began, so partial_fit cannot go on. "
                "Restore the old value, or start again with fit or a clone."
            )

    def remedies(self, class_weight: object, standardizes: bool) -> list[str]:
        """What to pass instead of each setting that lets the rows shape the set or the loss."""
        from_data = {
            "radius=<a number>": self.radius == "auto",
            "priors=<an array>": self.geometry == "prior" and self.priors is None,
            "gamma=<a number>": self.kernel in _KERNELS_WITH_GAMMA and self.gamma == "scale",
            "class_weight=<a dict>": isinstance(class_weight, str),
            "standardize=False": standardizes,
        }
        return [remedy for remedy, applies in from_data.items() if applies]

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

    def choose_priors(
        self, labels: np.ndarray, weights: np.ndarray, n_classes: int
    ) -> np.ndarray | None:
        if self.geometry != "prior":
            return None
        # One more row for each class keeps the priors of unseen classes positive.
        counts = np.bincount(labels, weights / weights.mean(), n_classes) + 1
        priors = counts if self.priors is None else np.array(self.priors)
        if len(priors) != n_classes:
            raise ValueError(
                f"priors has {len(priors)} entries, but there are {n_classes} classes. Give one "
                "for each class, or leave priors=None to estimate them."
            )
        return priors / priors.sum()

    def choose_gamma(self, rows: Rows) -> float | None:
        """Under "scale", the kernel does not depend on the unit of X."""
        if self.kernel not in _KERNELS_WITH_GAMMA:
            return None
        if not isinstance(self.gamma, str):
            return self.gamma
        spread = variance(rows)
        if self.kernel in ("laplacian", "chi2"):  # These add up lengths, and the others squares.
            spread = math.sqrt(spread)
        return 1 / (rows.n_columns * spread) if spread else 1.0

    def choose_intercept_scaling(self, typical: float) -> float:
        if not self.fit_intercept:
            return 0.0
        if not isinstance(self.intercept_scaling, str):
            return self.intercept_scaling
        # A given radius promises a set that does not depend on the rows.
        return typical if self.radius == "auto" else 1.0

    def choose_radius(self, typical: float, longest: float, n_classes: int) -> float:
        if not isinstance(self.radius, str):
            return self.radius
        reach = _CURVED_REACH if self.kernel in _KERNELS_WITH_GAMMA else _FLAT_REACH
        # The step is in proportion to radius / longest, so a long row cannot stall it.
        radius = reach / typical * (longest / typical)
        if self.geometry != "l1l2":
            return radius
        # Weights are the radius times the q-th power of a dual row. This factor makes them move
        # about as fast as Euclidean ones, once they are as long.
        q = max(1.0, math.log(n_classes))
        outlier = max(1.0, longest / (_USUAL_LONGEST * typical))
        with np.errstate(over="ignore"):  # The steps are checked.
            return float(radius / outlier * np.power(2 * math.sqrt(n_classes) * outlier, q))


def _check_priors(priors: object) -> list[float]:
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
