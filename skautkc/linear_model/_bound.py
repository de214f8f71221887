"""The bounds on the excess risk: what they need to know of the training, and when they hold."""

import math
from typing import NotRequired, TypedDict

from skautkc._validation import is_auto
from skautkc.linear_model._geometry import Geometry
from skautkc.linear_model._kernels import KERNELS_WITH_GAMMA
from skautkc.linear_model._settings import Settings


class Record(TypedDict):
    """The training so far."""

    step_sum: float
    step_norm: float  # The Euclidean norm of all step sizes.
    max_weight: float
    samplings: list[str]
    # What to pass instead of each setting that let the rows shape the set or the loss.
    remedies: list[str]
    draws_by_weight: NotRequired[bool]  # A model stored without it goes on as it began.
    restarted: NotRequired[bool]


def new_record(settings: Settings, class_weight: object) -> Record:
    has_gamma = settings.kernel in KERNELS_WITH_GAMMA
    from_data = {
        "radius=<a number>": is_auto(settings.radius),
        "priors=<an array>": settings.geometry == "prior" and settings.priors is None,
        "gamma=<a number>": has_gamma and settings.gamma == "scale",
        "class_weight=<a dict>": isinstance(class_weight, str),
    }
    remedies = [remedy for remedy, applies in from_data.items() if applies]
    return Record(
        step_sum=0.0,
        step_norm=0.0,
        max_weight=0.0,
        samplings=[],
        remedies=remedies,
        draws_by_weight=True,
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
    is_fixed = not (record["remedies"] or record.get("restarted"))
    bounds_population = is_fixed and {*record["samplings"], sampling} == {"single_pass"}
    return bounds_population or not record.get("draws_by_weight")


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
    if record.get("restarted"):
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
