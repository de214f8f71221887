"""The three constraint sets, and the constants that follow from them."""

import math
from dataclasses import dataclass

import numpy as np

from skautkc.linear_model._steps import Ball

GEOMETRIES = ("euclidean", "prior", "l1l2")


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
