"""Folds for labels with a long tail."""

import numpy as np


def dealt_folds(y: np.ndarray, n_folds: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each class's rows are dealt to the folds in turn. StratifiedKFold objects to few rows."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    numbers = np.empty(len(y), dtype=np.int64)
    numbers[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % n_folds
    return [
        (np.flatnonzero(numbers != n), np.flatnonzero(numbers == n)) for n in np.unique(numbers)
    ]
