"""Temperature scaling: one positive factor on the scores, which cannot change their order."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from sklearn.utils import gen_batches

_MOST_CELLS = 2**22


@dataclass(frozen=True)
class Calibration:
    temperature: float
    floor: float | None
    """What is added to probabilities before their logarithm. None for raw scores."""

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return as_logits(scores, self.floor) / self.temperature


def probability_floor(probabilities: np.ndarray) -> float:
    """No votes from 100 trees is not "impossible": it becomes half of the smallest step seen."""
    smallest = float(np.min(probabilities, where=probabilities > 0, initial=1.0))
    return max(smallest / 2, np.finfo(float).tiny)


def as_logits(scores: np.ndarray, floor: float | None) -> np.ndarray:
    if floor is None:
        return scores.astype(np.float64).clip(-1e150, 1e150)
    return np.log(scores.astype(np.float64) + floor)


def fit_temperature(logits: np.ndarray, columns: np.ndarray) -> float:
    """The temperature with the least log-loss, on rows whose true column is in `columns`."""
    rows = np.flatnonzero((columns >= 0) & (logits[np.arange(len(columns)), columns] > -1e100))
    if len(rows) * logits.shape[1] > _MOST_CELLS:  # One number needs no more.
        rows = np.random.default_rng(0).choice(rows, _MOST_CELLS // logits.shape[1], replace=False)
    gaps = logits[rows]
    gaps -= gaps.max(axis=1, keepdims=True)
    rivals = -gaps[(gaps < 0) & (gaps > -1e100)]
    if not len(rivals):
        return 1.0
    scale, own = float(np.median(rivals)), gaps[np.arange(len(rows)), columns[rows]]
    # One imaginary row with a typical wrong label keeps rows that are all right from giving 0.
    true_total = own.sum() - scale

    def log_loss(log_temperature: float) -> float:
        factor = np.exp(-log_temperature) / scale
        return float(np.log(np.exp(factor * gaps).sum(axis=1)).sum() - factor * true_total)

    best = optimize.minimize_scalar(log_loss, bounds=(-14, 7), options={"xatol": 1e-3})
    return float(scale * np.exp(best.x))


def confidence_in(logits: np.ndarray, columns: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Each row's probability of its given column, or 0 where that is -1."""
    confidence = np.empty(len(columns))
    for rows in gen_batches(len(columns), max(1, _MOST_CELLS // logits.shape[1])):
        probabilities = special.softmax(logits[rows] / temperature, axis=1)
        confidence[rows] = probabilities[np.arange(len(probabilities)), columns[rows]]
    return np.where(columns >= 0, confidence, 0.0)
