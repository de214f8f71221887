"""The values of the settings that are left to the data."""

import math

import numpy as np

from skautkc._validation import check_count, is_auto
from skautkc.linear_model._kernels import KERNELS_WITH_GAMMA
from skautkc.linear_model._settings import Settings

# Chosen on validation rows of Letter, BANKING77, digits and synthetic sets. The reach is about
# the largest score that a typical row can get, in margins. Curved boundaries can separate more
# rows, so they gain from a longer one.
_FLAT_REACH, _CURVED_REACH = 15.0, 100.0
# In typical lengths. A longer row slows the l1/l2 geometry by more than the reach allows for.
_USUAL_LONGEST = 3.0
_EPOCHS = 30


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


def choose_epochs(max_epochs: object) -> int:
    return _EPOCHS if is_auto(max_epochs) else check_count(max_epochs, "max_epochs")
