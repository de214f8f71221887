"""The three constraint sets, the bounds on the excess risk, and when those hold."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from skautkc._validation import is_auto
from skautkc.linear_model._rows import KERNELS_WITH_GAMMA
from skautkc.linear_model._settings import Settings


class Ball(NamedTuple):
    """The constraint on the dual rows."""

    radii: np.ndarray  # Each row's own limit, or the shared radius in every entry.
    shared: bool  # Whether this is the l1/l2 geometry, where sum(norm(z_i) ** q) <= 1.
    q: float


@dataclass(frozen=True)
class Geometry:
    """A constraint set with its mirror map, for the top-k hinge loss with a margin of 1."""

    ball: Ball
    size: float  # U: the square root of the mirror map's range over the set.
    gradient_norm: float  # G, for a row of length 1 and weight 1.
    widest_gap: float  # The most that two scores can differ on a row of length 1.
    dual_rate: float  # How far the dual rows move for a step size of 1.

    def step_size(self, max_norm: float, max_weight: float) -> float:
        """The constant step that makes the bound for n steps smallest, times sqrt(n)."""
        return math.sqrt(2) * self.size / (self.gradient_norm * max_norm * max_weight)


def make_geometry(
    name: str, radius: float, n_classes: int, k: int, priors: np.ndarray | None
) -> Geometry:
    radii = np.full(n_classes, radius)
    if name == "l1l2":
        # Below q = 1, which two classes would give, the mirror map is not strongly convex.
        q = max(1.0, math.log(n_classes))
        kappa = q * n_classes ** (1 / q)
        return Geometry(
            ball=Ball(radii, shared=True, q=q),
            size=radius * math.sqrt(kappa / (1 + 1 / q)),
            gradient_norm=1.0,
            widest_gap=radius,
            dual_rate=1 / (kappa * radius),
        )
    if priors is not None:
        radii *= (priors / priors.max()) ** 0.25
    return Geometry(
        ball=Ball(radii, shared=False, q=1.0),
        size=math.hypot(*radii) / math.sqrt(2),
        gradient_norm=math.sqrt(1 + 1 / k),
        widest_gap=2 * radius,
        dual_rate=1.0,
    )


class Record(TypedDict):
    """The training so far."""

    step_sum: float
    step_norm: float  # The Euclidean norm of all step sizes.
    max_weight: float
    samplings: list[str]
    # What to pass instead of each setting that let the rows shape the set or the loss.
    remedies: list[str]
    draws_by_weight: bool
    restarted: bool


def new_record(settings: Settings, class_weight: object, standardizes: bool) -> Record:
    has_gamma = settings.kernel in KERNELS_WITH_GAMMA
    from_data = {
        "radius=<a number>": is_auto(settings.radius),
        "priors=<an array>": settings.geometry == "prior" and settings.priors is None,
        "gamma=<a number>": has_gamma and settings.gamma == "scale",
        "class_weight=<a dict>": isinstance(class_weight, str),
        "standardize=False": standardizes,
    }
    remedies = [remedy for remedy, applies in from_data.items() if applies]
    return Record(
        step_sum=0.0,
        step_norm=0.0,
        max_weight=0.0,
        samplings=[],
        remedies=remedies,
        draws_by_weight=True,
        restarted=False,
    )


def add_run(
    record: Record, n_steps: int, step_size: float, max_weight: float, sampling: str
) -> Record:
    return {
        **record,
        "step_sum": record["step_sum"] + n_steps * step_size,
        "step_norm": math.hypot(record["step_norm"], math.sqrt(n_steps) * step_size),
        "max_weight": max(record["max_weight"], max_weight),
        "samplings": sorted({*record["samplings"], sampling}),
    }


def restart(record: Record) -> Record:
    """The record of a new average, which no earlier step has a share in."""
    return {**record, "step_sum": 0.0, "step_norm": 0.0, "restarted": True}


def needs_each_row_once(record: Record, sampling: str) -> bool:
    """Whether a run must scale its steps by the rows' weights, instead of drawing by them."""
    is_fixed = not (record["remedies"] or record["restarted"])
    bounds_population = is_fixed and {*record["samplings"], sampling} == {"single_pass"}
    return bounds_population or not record["draws_by_weight"]


def excess_risk_bound(
    record: Record, geometry: Geometry, max_norm: float, delta: float | None
) -> float:
    _require_proof(record)
    gradient_norm = geometry.gradient_norm * max_norm * record["max_weight"]
    # Unlike the sum of squares, these ratios overflow only where the bound itself does.
    spread = record["step_norm"] / record["step_sum"]
    bound = geometry.size * (geometry.size / record["step_sum"])
    bound += gradient_norm * record["step_norm"] * gradient_norm * spread / 2
    if delta is not None:
        # Azuma-Hoeffding, given the most that two models' losses can differ on one row.
        gap = geometry.widest_gap * max_norm
        loss_range = record["max_weight"] * min(2 * gap, 1 + gap)
        bound += loss_range * math.sqrt(-2 * math.log(delta)) * spread
    return bound


def _require_proof(record: Record) -> None:
    if record["restarted"]:
        raise ValueError(
            "No bound is proved after add_classes, which changes the set. Fit again, or list every "
            "label in classes= on the first call to partial_fit."
        )
    if "reshuffle" in record["samplings"]:
        raise ValueError(
            "No bound is proved for reshuffled epochs. Fit with sampling='replacement' to bound "
            "the training risk, or with sampling='single_pass' for the population's."
        )
    if len(record["samplings"]) > 1:
        raise ValueError(
            "No bound is proved for partial_fit after sampling with replacement. Use partial_fit "
            "alone, or first fit with sampling='single_pass'."
        )
    if record["samplings"] == ["single_pass"] and record["remedies"]:
        raise ValueError(
            "The bound for a single pass or partial_fit needs settings that do not depend on the "
            f"training rows. Train with {' and '.join(record['remedies'])}, or fit with "
            "sampling='replacement' to bound the training risk."
        )
