"""Temperature scaling: one positive divisor for all scores, which cannot change their order."""

import numpy as np
from scipy import optimize
from sklearn.utils import gen_batches

# A class with a logit below this is impossible, at any temperature.
_IMPOSSIBLE = -1e100
_MOST_ROWS, _BLOCK_CELLS = 30_000, 2**20
_EXACT_RANKS, _POOLED_RANKS = 64, 64


def fit_temperature(
    logits: np.ndarray, columns: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The temperature under which the true classes have the least log-loss.

    `logits` has shape (n_rows, n_classes), and `columns` holds each row's true class. A row whose
    class is -1, or has a logit of minus infinity, says nothing about the scale and is left out.
    With no row left, the temperature is 1.
    """
    rows = np.flatnonzero(columns >= 0 if weights is None else (columns >= 0) & (weights > 0))
    if not len(rows):
        return 1.0
    if len(rows) > _MOST_ROWS:  # One number needs no more.
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    blocks = gen_batches(len(rows), max(1, _BLOCK_CELLS // logits.shape[1]))
    gaps = np.vstack([score_gaps(logits[rows[block]], columns[rows[block]]) for block in blocks])
    return temperature_of_gaps(gaps, logits.shape[1], None if weights is None else weights[rows])


def score_gaps(logits: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """All that a temperature depends on, in at most 129 numbers for each row.

    The first is how far the true class lies below the best. The others are the same for every
    rank, with the low ranks, which differ little from their neighbours, averaged in pools.
    """
    own = np.where(columns >= 0, logits[np.arange(len(columns)), columns], -np.inf)
    edges = _pool_edges(logits.shape[1])
    falling = np.sort(logits, axis=1)[:, ::-1]
    pools = np.add.reduceat(falling, edges[:-1], axis=1, dtype=np.float64) / np.diff(edges)
    return np.column_stack([own, pools]) - pools[:, :1]


def temperature_of_gaps(
    gaps: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> float:
    """`fit_temperature`, for a caller that gathers `score_gaps` a block at a time."""
    is_possible = gaps[:, 0] > _IMPOSSIBLE
    own, pools = gaps[is_possible, 0], gaps[is_possible, 1:]
    rivals = -pools[(pools < 0) & (pools > _IMPOSSIBLE)]
    if not len(rivals):
        return 1.0
    shares = np.ones(len(own)) if weights is None else weights[is_possible]
    shares = shares / shares.mean()
    scale, sizes = float(np.median(rivals)), np.diff(_pool_edges(n_classes)).astype(float)
    # One imaginary row with a typical wrong label keeps rows that are all right from giving 0.
    true_total = shares @ own - scale

    def log_loss(log_temperature: float) -> float:
        factor = np.exp(-log_temperature) / scale
        return float(shares @ np.log(np.exp(factor * pools) @ sizes) - factor * true_total)

    best = optimize.minimize_scalar(log_loss, bounds=(-14, 7), options={"xatol": 1e-3})
    return float(scale * np.exp(best.x))


def _pool_edges(n_classes: int) -> np.ndarray:
    if n_classes <= _EXACT_RANKS + _POOLED_RANKS:
        return np.arange(n_classes + 1)
    growing = np.geomspace(_EXACT_RANKS, n_classes, _POOLED_RANKS + 1).round().astype(np.int64)
    return np.union1d(np.arange(_EXACT_RANKS), growing)


def probability_floor(probabilities: np.ndarray) -> float:
    """No votes from 100 trees is not "impossible": it becomes half of the smallest step seen."""
    smallest = float(np.min(probabilities, where=probabilities > 0, initial=1.0))
    return max(smallest / 2, float(np.finfo(float).tiny))


def as_logits(scores: np.ndarray, floor: float | None) -> np.ndarray:
    """Raw scores if `floor` is None, and otherwise probabilities, to which it is added."""
    if floor is None:
        return scores.astype(np.float64).clip(-1e150, 1e150)
    return np.log(scores.astype(np.float64) + floor)
