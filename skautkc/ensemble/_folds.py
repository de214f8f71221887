"""Which rows a member trains on, and which it then scores."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, check_cv

from skautkc._held_out import dealt_folds
from skautkc._validation import as_array, check_count

# The positions of the training rows and of the held-out rows.
Fold = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Folds:
    splits: list[Fold]
    rows_are_independent: bool
    """If so, a member may hold out any rows that it likes instead."""


def make_folds(
    cv: object, X: object, y: np.ndarray, groups: ArrayLike | None, is_used: np.ndarray, seed: int
) -> Folds:
    """Folds of the rows that are used, by their positions among those."""
    if groups is not None:
        groups = as_array(groups)
        if groups.shape != y.shape:
            raise ValueError(
                f"groups must have one value for each row, shape {y.shape}; got {groups.shape}."
            )
    if not isinstance(cv, Integral):
        return Folds(_users_folds(cv, X, y, groups, is_used), rows_are_independent=False)
    n_folds = check_count(cv, "cv", minimum=2)
    if groups is None:
        return Folds(dealt_folds(y[is_used], n_folds, seed), rows_are_independent=True)
    return Folds(_group_folds(groups[is_used], n_folds, seed), rows_are_independent=False)


def _group_folds(groups: np.ndarray, n_folds: int, seed: int) -> list[Fold]:
    try:
        names, codes = np.unique(groups, return_inverse=True)
    except TypeError as error:
        raise ValueError("groups has gaps, or mixes strings and numbers.") from error
    if (names != names).any():
        raise ValueError("groups has gaps. Give every row a group.")
    if len(names) < 2:
        raise ValueError("groups must name at least two groups, so that one can be held out.")
    splitter = GroupKFold(min(n_folds, len(names)), shuffle=True, random_state=seed)
    return list(splitter.split(codes, groups=codes))


def _users_folds(
    cv: object, X: object, y: np.ndarray, groups: np.ndarray | None, is_used: np.ndarray
) -> list[Fold]:
    if cv is None:
        raise ValueError("cv must be a number of folds, a splitter or a list of splits; got None.")
    folds, all_rows, places = [], np.arange(len(y)), np.cumsum(is_used) - 1
    for split in check_cv(cv).split(X, y, groups):
        try:
            train, test = (all_rows[np.asarray(rows)] for rows in split)
        except IndexError as error:
            raise ValueError(f"cv has a split that does not fit X: {error}.") from error
        if np.isin(test, train).any():
            raise ValueError("cv has a split that trains on rows that it also holds out.")
        if groups is not None and not set(groups[test].tolist()).isdisjoint(groups[train].tolist()):
            raise ValueError("cv trains on groups that it also holds out. Pass a number of folds.")
        train, test = (places[rows[is_used[rows]]] for rows in (train, test))
        if len(train) and len(test):
            folds.append((train, test))
    if not folds:
        raise ValueError("cv has no split with both training rows and held-out rows.")
    return folds
