"""Checks of the settings, and the values of those left to the data."""

import math
from typing import Any

import numpy as np

from skautkc._validation import check_choice, check_count, check_flag, check_number, is_auto
from skautkc.linear_model._geometry import GEOMETRIES
from skautkc.linear_model._kernels import KERNELS, KERNELS_WITH_GAMMA
from skautkc.linear_model._rows import LARGEST, SMALLEST

# Chosen on validation rows of Letter, BANKING77, digits and synthetic sets. The reach is about
# the largest score that a typical row can get, in margins. Curved boundaries can separate more
# rows, so they gain from a longer one.
_FLAT_REACH, _CURVED_REACH = 15.0, 100.0
# In typical lengths. A longer row slows the l1/l2 geometry by more than the reach allows for.
_USUAL_LONGEST = 3.0
_EPOCHS = 30


def check_model_settings(params: dict[str, Any]) -> dict[str, Any]:
    """The settings that define the loss and the constraint set, as plain comparable values."""
    settings = {
        "geometry": check_choice(params["geometry"], "geometry", GEOMETRIES),
        "radius": _positive_or(params["radius"], "radius", "auto"),
        "k": check_count(params["k"], "k"),
        "fit_intercept": check_flag(params["fit_intercept"], "fit_intercept"),
        "intercept_scaling": _positive_or(params["intercept_scaling"], "intercept_scaling", "auto"),
        "kernel": _check_kernel(params["kernel"]),
        "gamma": _positive_or(params["gamma"], "gamma", "scale"),
        "degree": check_count(params["degree"], "degree"),
        "coef0": check_number(params["coef0"], "coef0", at_least=0),
    }
    return settings | {"priors": _check_priors(params["priors"])}


def _positive_or(value: Any, name: str, word: str) -> float | str:
    if isinstance(value, str):
        if value != word:
            raise ValueError(f"{name} must be {word!r} or a number above 0, got {value!r}.")
        return word
    return check_number(value, name, at_least=SMALLEST, at_most=LARGEST)


def _check_kernel(kernel: Any) -> str | None:
    try:
        return check_choice(kernel, "kernel", (None, *KERNELS))
    except ValueError as error:
        raise ValueError(f"{error} For any other kernel, put Nystroem in front.") from None


def _check_priors(priors: Any) -> list[float] | None:
    if priors is None:
        return None
    values = np.asarray(priors)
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


def choose_intercept_scaling(settings: dict[str, Any], typical: float) -> float:
    if not settings["fit_intercept"]:
        return 0.0
    if not is_auto(settings["intercept_scaling"]):
        return settings["intercept_scaling"]
    # A given radius promises a set that does not depend on the rows.
    return typical if is_auto(settings["radius"]) else 1.0


def choose_radius(
    settings: dict[str, Any], typical: float, longest: float, weights: np.ndarray, n_classes: int
) -> float:
    if not is_auto(settings["radius"]):
        return settings["radius"]
    reach = _CURVED_REACH if settings["kernel"] in KERNELS_WITH_GAMMA else _FLAT_REACH
    # The step is in proportion to radius / longest, so this keeps one long row from stalling it.
    radius = reach / typical * (longest / typical)
    # Likewise for one heavy row: the largest weight over their root mean square.
    unevenness = 1 / math.sqrt(np.mean(np.square(weights / weights.max())))
    if settings["geometry"] != "l1l2":
        return radius * unevenness
    # Weights are the radius times the q-th power of a dual row. This factor makes them move about
    # as fast as Euclidean ones, once they are as long.
    q = max(1.0, math.log(n_classes))
    outlier = max(1.0, longest / (_USUAL_LONGEST * typical))
    with np.errstate(over="ignore"):  # The steps are checked.
        return float(
            radius / outlier * np.power(2 * math.sqrt(n_classes) * unevenness * outlier, q)
        )


def choose_epochs(max_epochs: Any) -> int:
    return _EPOCHS if is_auto(max_epochs) else check_count(max_epochs, "max_epochs")
