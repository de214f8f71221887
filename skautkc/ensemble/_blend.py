"""Turns the members' scores into one set of probabilities, in three steps.

A link makes each member's scores into probabilities, those are averaged with weights, and the
average is sharpened or flattened until the top label is right as often as it claims.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import optimize, special

# A few parameters need no more scores than this.
_MAX_CELLS = 2**21
_MIN_ROWS = 2_000
_PLAIN_LINK = np.array([1.0, 0.0])
# Above 0, so that a link keeps the order of the scores whatever a few held-out rows say.
_LINK_BOUNDS = [(0.0, None), (0.01, None)]
_LINK_PENALTY = 0.3
_NEGLIGIBLE_WEIGHT = 0.005
_SHARPNESS_PENALTY = 2.0


@dataclass(frozen=True)
class Blend:
    links: dict[str, np.ndarray]
    weights: dict[str, float]
    sharpness: np.ndarray

    @classmethod
    def fit(
        cls, scores: dict[str, np.ndarray], codes: np.ndarray, weights: np.ndarray, seed: int
    ) -> "Blend":
        """Learn from each member's held-out scores for the same rows."""
        n_classes = next(iter(scores.values())).shape[1]
        shuffled = np.random.default_rng(seed).permutation(len(codes))
        n_rows = max(_MIN_ROWS, _MAX_CELLS // n_classes)
        # No member can know the class of its only row. Such rows count only as misses, at the end.
        has_company = np.bincount(codes)[codes[shuffled]] > 1
        rows = (shuffled[has_company] if has_company.any() else shuffled)[:n_rows]
        links, chances = {}, []
        for name, own in scores.items():
            links[name] = _fit_link(own[rows], codes[rows], weights[rows])
            chances.append(_linked(own[rows], links[name])[np.arange(len(rows)), codes[rows]])
        shares = _fit_shares(np.array(chances, dtype=np.float64), weights[rows])
        blend = cls(links, dict(zip(scores, shares.tolist(), strict=True)), np.zeros(2))
        rows = shuffled[:n_rows]
        log_proba = blend.log_proba({name: own[rows] for name, own in scores.items()})
        return cls(links, blend.weights, _fit_sharpness(log_proba, codes[rows], weights[rows]))

    def log_proba(self, scores: dict[str, np.ndarray]) -> np.ndarray:
        """`scores` may lack the members of weight 0."""
        mean = sum(
            weight * _linked(scores[name], self.links[name])
            for name, weight in self.weights.items()
            if weight
        )
        return _sharpened(np.log(np.maximum(mean, np.finfo(np.float32).tiny)), self.sharpness)

    def to_state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


def _terms(scores: np.ndarray) -> np.ndarray:
    """The logarithm suits a probability, and the score itself a regression's output or a vote."""
    return np.stack([np.log(scores.clip(min=0) + 0.01 / scores.shape[1]), 4 * scores])


def _linked(scores: np.ndarray, link: np.ndarray) -> np.ndarray:
    logs, plain = _terms(scores)
    return special.softmax(float(link[0]) * logs + float(link[1]) * plain, axis=1)


def _fit_link(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The factors of the terms that give the least log-loss."""
    terms, rows = _terms(scores), np.arange(len(codes))

    def loss_and_gradient(link: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = special.log_softmax(np.tensordot(link.astype(np.float32), terms, 1), axis=1)
        slopes = np.einsum("tij,ij->ti", terms, np.exp(log_proba)) - terms[:, rows, codes]
        drift = link - _PLAIN_LINK
        loss = _LINK_PENALTY * drift @ drift - weights @ log_proba[rows, codes]
        return loss / len(rows), (2 * _LINK_PENALTY * drift + slopes @ weights) / len(rows)

    return optimize.minimize(
        loss_and_gradient, _PLAIN_LINK, jac=True, bounds=_LINK_BOUNDS, options={"ftol": 1e-6}
    ).x


def _fit_shares(chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The likeliest mixture, by EM, from the chance that each member gave each row's label."""
    shares, chances = np.full(len(chances), 1 / len(chances)), chances + 1e-12
    for _ in range(300):
        # Each member starts with credit for one row, which steadies the shares of a small set.
        credits = shares * (chances @ (weights / (shares @ chances))) + 1
        shares = credits / credits.sum()
    shares[shares < _NEGLIGIBLE_WEIGHT * shares.max()] = 0
    return shares / shares.sum()


def _sharpened(log_proba: np.ndarray, sharpness: np.ndarray) -> np.ndarray:
    """Each row to a power, which keeps its order. Sure rows can get another than unsure ones."""
    base, slope = sharpness.tolist()
    confidence = np.exp(log_proba.max(axis=1, keepdims=True))
    return special.log_softmax(np.exp(base + slope * (confidence - 0.5)) * log_proba, axis=1)


def _fit_sharpness(log_proba: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By the log-loss of one question: whether the top label is right."""
    is_right = log_proba.argmax(axis=1) == codes

    def loss(sharpness: np.ndarray) -> float:
        confidence = np.exp(_sharpened(log_proba, sharpness).max(axis=1), dtype=np.float64)
        chances = np.where(is_right, confidence, 1 - confidence).clip(min=1e-6)
        return _SHARPNESS_PENALTY * sharpness @ sharpness - weights @ np.log(chances)

    options = {"initial_simplex": 0.3 * np.eye(3, 2, -1), "xatol": 0.01, "fatol": 0.1}
    return optimize.minimize(loss, np.zeros(2), method="Nelder-Mead", options=options).x
