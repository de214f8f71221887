"""The three constraint sets, the bounds on the excess risk, and when those hold."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np


class Geometry:
    """A constraint set with its mirror map, for the top-k hinge loss with a margin of 1."""

    size: float  # U: the square root of the mirror map's range over the set.
    gradient_norm: float  # G, for a row of length 1 and weight 1.
    widest_gap: float  # The most that two scores can differ on a row of length 1.
    dual_rate: float  # How far the dual rows move for a step size of 1.

    def __init__(
        self, name: str, radius: float, n_classes: int, k: int, priors: np.ndarray | None
    ) -> None:
        self.k = k
        self.radii = np.full(n_classes, radius)
        # Whether the classes share the radius, so that dual rows have sum(norm(z_i) ** q) <= 1.
        self.is_shared = name == "l1l2"
        # Below q = 1, which two classes would give, the mirror map is not strongly convex.
        self.q = max(1.0, math.log(n_classes))
        if self.is_shared:
            kappa = self.q * n_classes ** (1 / self.q)
            self.size = radius * math.sqrt(kappa / (1 + 1 / self.q))
            self.gradient_norm, self.widest_gap, self.dual_rate = 1.0, radius, 1 / (kappa * radius)
        else:
            if priors is not None:
                self.radii *= (priors / priors.max()) ** 0.25
            self.size = math.hypot(*self.radii) / math.sqrt(2)
            self.gradient_norm = math.sqrt(1 + 1 / k)
            self.widest_gap, self.dual_rate = 2 * radius, 1.0

    def step_size(self, max_norm: float, max_weight: float) -> float:
        """The constant step that makes the bound for n steps smallest, times sqrt(n)."""
        return math.sqrt(2) * self.size / (self.gradient_norm * max_norm * max_weight)


@dataclass(frozen=True, kw_only=True)
class Record:
    """The training so far. The names of the fields are part of the stored format."""

    step_sum: float = 0.0
    step_norm: float = 0.0  # The Euclidean norm of all step sizes.
    max_weight: float = 0.0
    samplings: list[str] = field(default_factory=list)
    # What to pass instead of each setting that let the rows shape the set or the loss.
    remedies: list[str]
    draws_by_weight: bool = True
    restarted: bool = False  # Whether `add_classes` began a new average.

    def with_run(self, n_steps: int, step_size: float, max_weight: float, sampling: str) -> Self:
        return replace(
            self,
            step_sum=self.step_sum + n_steps * step_size,
            step_norm=math.hypot(self.step_norm, math.sqrt(n_steps) * step_size),
            max_weight=max(self.max_weight, max_weight),
            samplings=sorted({*self.samplings, sampling}),
        )

    def needs_each_row_once(self, sampling: str) -> bool:
        """Whether a run must scale its steps by the rows' weights, instead of drawing by them."""
        is_fixed = not (self.remedies or self.restarted)
        bounds_population = is_fixed and {*self.samplings, sampling} == {"single_pass"}
        return bounds_population or not self.draws_by_weight

    def excess_risk_bound(self, geometry: Geometry, max_norm: float, delta: float | None) -> float:
        self._require_proof()
        gradient_norm = geometry.gradient_norm * max_norm * self.max_weight
        # Unlike the sum of squares, these ratios overflow only where the bound itself does.
        spread = self.step_norm / self.step_sum
        bound = geometry.size * (geometry.size / self.step_sum)
        bound += gradient_norm * self.step_norm * gradient_norm * spread / 2
        if delta is not None:
            # Azuma-Hoeffding, given the most that two models' losses can differ on one row.
            gap = geometry.widest_gap * max_norm
            loss_range = self.max_weight * min(2 * gap, 1 + gap)
            bound += loss_range * math.sqrt(-2 * math.log(delta)) * spread
        return bound

    def _require_proof(self) -> None:
        if self.restarted:
            raise ValueError(
                "No bound is proved after add_classes, which changes the set. Fit again, or list "
                "every label in classes= on the first call to partial_fit."
            )
        if "reshuffle" in self.samplings:
            raise ValueError(
                "No bound is proved for reshuffled epochs. Fit with sampling='replacement' to "
                "bound the training risk, or with sampling='single_pass' for the population's."
            )
        if len(self.samplings) > 1:
            raise ValueError(
                "No bound is proved for partial_fit after sampling with replacement. Use "
                "partial_fit alone, or first fit with sampling='single_pass'."
            )
        if self.samplings == ["single_pass"] and self.remedies:
            raise ValueError(
                "The bound for a single pass or partial_fit needs settings that do not depend on "
                f"the training rows. Train with {' and '.join(self.remedies)}, or fit with "
                "sampling='replacement' to bound the training risk."
            )
