"""Temperatures: positive divisors of a row's scores, which cannot change their order.

With many classes, a column may stand for several of the low ranks, which differ little. `sizes`
then says for how many.
"""

from collections.abc import Iterable

import numpy as np
from scipy import optimize

# A class with a logit below this is impossible, at any temperature.
_IMPOSSIBLE = -1e100
_EXACT_RANKS, _POOLED_RANKS = 64, 64
_SHARPNESS_PENALTY = 2.0


def fit_temperature(
    blocks: Iterable[np.ndarray], columns: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The temperature under which the true classes have the least log-loss.

    `blocks` yields the rows' logits, some at a time, and `columns` holds each row's true class. A
    row whose class is -1, or has a logit of minus infinity, says nothing about the scale and is
    left out. With no row left, the temperature is 1.
    """
    parts, done = [], 0
    for logits in blocks:
        edges = _pool_edges(logits.shape[1])
        parts.append(_score_gaps(logits, columns[done : done + len(logits)], edges))
        done += len(logits)
    gaps = np.vstack(parts)
    is_possible = gaps[:, 0] > _IMPOSSIBLE
    own, pools = gaps[is_possible, 0], gaps[is_possible, 1:]
    rivals = -pools[(pools < 0) & (pools > _IMPOSSIBLE)]
    if not len(rivals):
        return 1.0
    shares = np.ones(len(own)) if weights is None else weights[is_possible]
    shares = shares / shares.mean()
    scale, sizes = float(np.median(rivals)), np.diff(edges).astype(float)
    # One imaginary row with a typical wrong label keeps rows that are all right from giving 0.
    true_total = shares @ own - scale

    def log_loss(log_temperature: float) -> float:
        factor = np.exp(-log_temperature) / scale
        return float(shares @ np.log(np.exp(factor * pools) @ sizes) - factor * true_total)

    best = optimize.minimize_scalar(log_loss, bounds=(-14, 7), options={"xatol": 1e-3})
    return float(scale * np.exp(best.x))


def _score_gaps(logits: np.ndarray, columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How far each row's true class, and then each pool of ranks, lies below its best score."""
    own = np.where(columns >= 0, logits[np.arange(len(columns)), columns], -np.inf)
    falling = np.sort(logits, axis=1)[:, ::-1]
    pools = np.add.reduceat(falling, edges[:-1], axis=1, dtype=np.float64) / np.diff(edges)
    return np.column_stack([own, pools]) - pools[:, :1]


def _pool_edges(n_classes: int) -> np.ndarray:
    """The first ranks stand alone, and the rest are averaged in pools that grow."""
    if n_classes <= _EXACT_RANKS + _POOLED_RANKS:
        return np.arange(n_classes + 1)
    growing = np.geomspace(_EXACT_RANKS, n_classes, _POOLED_RANKS + 1).round().astype(np.int64)
    return np.union1d(np.arange(_EXACT_RANKS), growing)


def fit_top_temperature(
    logits: np.ndarray, sizes: np.ndarray, is_right: np.ndarray, weights: np.ndarray
) -> float:
    """The temperature under which the top label's probability best tells whether it is right.

    Label smoothing flattens the low scores, and the least log-loss would pay for those with this.
    """
    # As if one more row were right and one more wrong, since no sample proves certainty.
    targets = (len(logits) * is_right + 1) / (len(logits) + 2)

    def loss(log_temperature: float) -> float:
        top = _top_chance(log_softmax(logits / np.exp(log_temperature), sizes))
        return -weights @ (targets * np.log(top) + (1 - targets) * np.log1p(1e-9 - top))

    return float(f"{np.exp(optimize.minimize_scalar(loss, bounds=(-3, 5)).x):.3g}")


def fit_sharpness(
    log_proba: np.ndarray, sizes: np.ndarray, is_right: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Like `fit_top_temperature`, for the two numbers of `sharpened`."""

    def loss(sharpness: np.ndarray) -> float:
        top = _top_chance(sharpened(log_proba, sharpness, sizes))
        chances = np.where(is_right, top, 1 - top).clip(min=1e-6)
        return _SHARPNESS_PENALTY * sharpness @ sharpness - weights @ np.log(chances)

    options = {"initial_simplex": 0.3 * np.eye(3, 2, -1), "xatol": 0.01, "fatol": 0.1}
    return optimize.minimize(loss, np.zeros(2), method="Nelder-Mead", options=options).x


def sharpened(log_proba: np.ndarray, sharpness: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each row at its own temperature, so that sure rows can get another than unsure ones."""
    base, slope = sharpness.tolist()
    confidence = np.exp(log_proba.max(axis=1, keepdims=True))
    return log_softmax(np.exp(base + slope * (confidence - 0.5)) * log_proba, sizes)


def log_softmax(logits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log((np.exp(logits) * sizes).sum(axis=1, keepdims=True))


def _top_chance(log_proba: np.ndarray) -> np.ndarray:
    return np.exp(log_proba.max(axis=1), dtype=np.float64)


def probability_floor(probabilities: np.ndarray) -> float:
    """No votes from 100 trees is not "impossible": it becomes half of the smallest step seen."""
    smallest = float(np.min(probabilities, where=probabilities > 0, initial=1.0))
    return max(smallest / 2, float(np.finfo(float).tiny))


def as_logits(scores: np.ndarray, floor: float | None) -> np.ndarray:
    """Raw scores if `floor` is None, and otherwise probabilities, to which it is added."""
    if floor is None:
        return scores.astype(np.float64).clip(-1e150, 1e150)
    return np.log(scores.astype(np.float64) + floor)
