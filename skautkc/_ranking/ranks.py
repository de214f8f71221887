"""Where the true labels rank, and the arithmetic that turns ranks into metrics."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.exceptions import UndefinedMetricWarning

from skautkc._blocks import row_slices
from skautkc._ranking.estimators import Inputs, Ranker, ResponseMethod
from skautkc._ranking.labels import (
    TrueLabels,
    are_probabilities,
    check_scores,
    distinct_values,
    in_order_of,
    match_labels,
    named_labels,
    refuse_nan,
)
from skautkc._validation import (
    check_choice,
    check_count,
    check_number,
    check_sample_weight,
    find_columns,
    list_labels,
)
from skautkc._warn import warn_user

Ties = Literal["pessimistic", "optimistic", "expected"]
Average = Literal["micro", "macro"]

# Scores that must be converted first pass through a buffer small enough to stay in the cache.
_BUFFER_CELLS = 2**18
_ROWS_TO_CHECK = 2000
_DIGITS = re.compile(r"([0-9]{1,18})")


@dataclass(frozen=True)
class Ranks:
    """For each row, the best and worst rank of its true label among the classes it ties with.

    The values of rows whose label has no column mean nothing; the methods count them as misses.
    """

    truth: TrueLabels
    best: np.ndarray
    worst: np.ndarray

    @property
    def n_classes(self) -> int:
        return len(self.truth.column_labels)

    def span(self, ties: Ties) -> tuple[np.ndarray, np.ndarray]:
        """The first and last of the ranks that the tie rule holds equally likely."""
        first = self.worst if ties == "pessimistic" else self.best
        last = self.best if ties == "optimistic" else self.worst
        return first, last

    def credit(self, k: int | None, k_min: int, ties: Ties) -> np.ndarray:
        """Each row's mean of top-`k_min` to top-`k` accuracy."""
        if k is None:
            k = self.n_classes
            if k_min > k:
                raise ValueError(f"k_min={k_min} is more than the {k} classes.")
        n_cutoffs = int(k) - int(k_min) + 1
        hits_at_rank = np.clip(float(k) - np.arange(self.n_classes), 0, n_cutoffs)
        return self._earned(hits_at_rank, ties) / n_cutoffs

    def reciprocal(self, k: int | None, ties: Ties) -> np.ndarray:
        """Each row's one over its rank, or 0 past `k`."""
        ranks = np.arange(1, self.n_classes + 1)
        return self._earned((ranks <= (k or np.inf)) / ranks, ties)

    def _earned(self, at_rank: np.ndarray, ties: Ties) -> np.ndarray:
        """Each row's mean, over its span, of what each rank earns."""
        first, last = self.span(ties)
        up_to_rank = np.concatenate([[0.0], at_rank.cumsum()])
        # The first rank is added on its own, which keeps an untied row's value exact.
        total = at_rank[first - 1] + (up_to_rank[last] - up_to_rank[first])
        return np.where(self.truth.columns >= 0, total / (last - first + 1), 0.0)

    def rank(self, ties: Ties) -> np.ndarray:
        """Each row's rank as a float, infinite if its label has no column."""
        first, last = self.span(ties)
        return np.where(self.truth.columns >= 0, (first + last) / 2, np.inf)

    def curve(self, k: int | None, weights: np.ndarray, ties: Ties) -> np.ndarray:
        """Top-1 to top-`k` accuracy."""
        known = self.truth.columns >= 0
        first, last = self.span(ties)
        tied = known & (first < last)
        size = self.n_classes + 2
        mass = np.bincount(first, weights * (known & ~tied), size)
        # A tied row spreads its weight over its span: a step up at the start, down past the end.
        share = weights[tied] / (last[tied] - first[tied] + 1)
        steps = np.bincount(first[tied], share, size) - np.bincount(last[tied] + 1, share, size)
        hits = (mass + steps.cumsum().clip(min=0))[1:-1].cumsum()
        curve = hits / (hits[-1] + weights[~known].sum())
        return curve if k is None else curve[np.arange(k).clip(max=self.n_classes - 1)]

    def row_weights(self, sample_weight: ArrayLike | None, average: Average) -> np.ndarray:
        """Weights under which the mean over rows is the micro or the macro average."""
        weights = check_sample_weight(sample_weight, len(self.best))
        if weights is None:
            weights = np.ones(len(self.best))
        if average == "micro":
            return weights
        class_totals = np.bincount(self.truth.codes, weights)
        return weights / np.where(class_totals > 0, class_totals, 1.0)[self.truth.codes]


def rank_range(scores: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best and the worst rank that each row's given column has among its ties."""
    from skautkc._ranking.counting import count_ranks  # Numba is slow to import.

    # A type that the compiled loop takes, and in which distinct scores stay distinct.
    floats = np.float32 if scores.itemsize <= 4 else np.float64
    dtype = {"f": floats, "u": np.uint64}.get(scores.dtype.kind, np.int64)
    best, worst = np.empty((2, len(scores)), np.int64)
    for rows in row_slices(len(scores), scores.shape[1], _BUFFER_CELLS):
        block = np.ascontiguousarray(scores[rows], dtype=dtype)
        if not count_ranks(block, columns[rows], best[rows], worst[rows]):
            refuse_nan(block, range(rows.start, rows.stop))
    return best, worst


def rank_true_labels(
    y_true: ArrayLike,
    y_score: ArrayLike,
    labels: ArrayLike | None,
    k: int | None = None,
    name: str = "y_score",
) -> Ranks:
    """Check a metric's input and rank it."""
    scores, truth = read_scores(y_true, y_score, labels, name)
    ranks = Ranks(truth, *rank_range(scores, truth.columns))
    warn_if_k_covers_all_classes(k, ranks.n_classes)
    return ranks


def rank_rival(ranks: Ranks, y_score: ArrayLike, name: str) -> Ranks:
    """Rank the same true labels by a second model's scores."""
    scores = check_scores(y_score, name)
    expected = (len(ranks.best), ranks.n_classes)
    if scores.shape != expected:
        raise ValueError(
            f"{name} has shape {np.shape(y_score)}, but the other model's scores have {expected}. "
            "Both must score the same rows and the same classes, in the same order."
        )
    scores = scores[:, in_order_of(ranks.truth.column_labels, y_score)]
    return Ranks(ranks.truth, *rank_range(scores, ranks.truth.columns))


def rank_with_estimator(
    estimator: BaseEstimator, X: Inputs, y_true: ArrayLike, response_method: ResponseMethod
) -> Ranks:
    """Rank the true labels by the estimator's scores, never holding all the scores at once."""
    ranker = Ranker(estimator, response_method)
    truth = match_labels(y_true, ranker.classes, len(ranker.classes), allow_all_unseen=True)
    blocks = ranker.blocks(X, lambda n_rows: check_same_length(len(truth.codes), n_rows, "X"))
    spans = [rank_range(scores, truth.columns[rows]) for rows, _, scores in blocks]
    return Ranks(truth, *np.concatenate(spans, axis=1))


def read_scores(
    y_true: ArrayLike,
    y_score: ArrayLike,
    labels: ArrayLike | None,
    name: str = "y_score",
    *,
    allow_all_unseen: bool = False,
) -> tuple[np.ndarray, TrueLabels]:
    """The checked scores, and the label of each column: by its name, by `labels`, or inferred.

    True labels without a column warn, unless `allow_all_unseen` says that they are expected.
    """
    scores = check_scores(y_score, name)
    if labels is None and not isinstance(y_score, np.ndarray):
        labels = named_labels(y_score, distinct_values(y_true, "y_true")[0])
    truth = match_labels(y_true, labels, scores.shape[1], allow_all_unseen=allow_all_unseen)
    check_same_length(len(truth.codes), len(scores), name)
    if labels is None:
        _check_text_order(scores, truth, y_true, name)
        _check_lined_up(scores, truth, name)
    else:
        scores = scores[:, in_order_of(truth.column_labels, y_score)]
    if not allow_all_unseen and len(unknown := truth.without_column()):
        warn_user(
            f"y_true has labels with no column in y_score: {list_labels(unknown)}. Their rows "
            "count as misses at every k. Check their spelling, and labels=."
        )
    return scores, truth


def read_probabilities(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    labels: ArrayLike | None,
    name: str = "y_proba",
    *,
    allow_all_unseen: bool = False,
) -> tuple[np.ndarray, TrueLabels]:
    proba, truth = read_scores(y_true, y_proba, labels, name, allow_all_unseen=allow_all_unseen)
    if not are_probabilities(refuse_nan(proba)):
        raise ValueError(
            f"{name} must hold probabilities: no negative values, and rows that sum to 1. Pass the "
            "output of predict_proba, not of decision_function."
        )
    return proba, truth


def _check_text_order(scores: np.ndarray, truth: TrueLabels, y_true: ArrayLike, name: str) -> None:
    """A sign test between the sorted order, which is scikit-learn's, and a person's."""
    order = _natural_order(y_true, truth.distinct)
    if len(order) != scores.shape[1] or (np.diff(order) > 0).all():
        return
    _, as_sorted = rank_range(scores, truth.columns)
    _, as_natural = rank_range(scores, np.argsort(order)[truth.codes])
    signs = np.sign(as_natural - as_sorted)
    lead_of_sorted = signs.sum() / np.sqrt(max(int(np.count_nonzero(signs)), 1))
    taken = (
        f"Without labels=, {name}'s columns are taken in sorted (text) order, as "
        f"{list_labels(truth.column_labels)}"
    )
    natural = list_labels(truth.distinct[order])
    advice = "Pass their order as labels=, usually estimator.classes_."
    if lead_of_sorted < -3:
        raise ValueError(f"{taken}, but the scores fit the order {natural}. {advice}")
    if lead_of_sorted <= 2:
        warn_user(f"{taken}. If they are in the order {natural}, the result is wrong. {advice}")


def _natural_order(y_true: ArrayLike, distinct: np.ndarray) -> np.ndarray:
    """Positions in `distinct`, as a person would list them: by category, or "2" before "10"."""
    categories = getattr(getattr(y_true, "dtype", None), "categories", None)
    if categories is not None and hasattr(categories, "to_numpy"):
        return np.argsort(find_columns(distinct, categories.to_numpy()))
    if not isinstance(distinct[0], str):
        return np.arange(len(distinct))
    try:
        return np.argsort(distinct.astype(float), kind="stable")
    except ValueError:
        parts = [_DIGITS.split(label) for label in distinct.tolist()]
        keys = [[int(part) if i % 2 else part for i, part in enumerate(row)] for row in parts]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def _check_lined_up(scores: np.ndarray, truth: TrueLabels, name: str) -> None:
    """Refuse inferred labels if several classes plainly belong to one other column each."""
    n_columns, stride = scores.shape[1], -(-len(scores) // _ROWS_TO_CHECK)
    true, sample = truth.columns[::stride], scores[::stride]
    top = np.concatenate([sample[rows].argmax(axis=1) for rows in row_slices(len(true), n_columns)])
    pairs, counts = np.unique(true * n_columns + top, return_counts=True)
    label, column = np.divmod(pairs, n_columns)
    n_rows, n_tops = np.bincount(true)[label], np.bincount(top)[column]
    hits = np.bincount(true, true == top, n_columns)
    by_others = (n_tops - counts) / np.maximum(len(true) - n_rows, 1)
    # The chance that the class's rows would gather so in any one column, by luck.
    luck = n_columns * special.bdtrc(counts - 1, n_rows, np.maximum(by_others, 1 / n_columns))
    is_moved = (luck <= 0.05) & (3 * counts >= np.maximum(n_rows, n_tops))
    is_moved &= counts >= 4 * np.maximum(hits[label], hits[column])
    if 0 < counts[is_moved].sum() < 2 * hits.sum():
        # A weak model confuses odd classes too. A missing class moves its neighbours alike.
        is_alike = np.diff((column - label)[is_moved]) == 0
        is_moved[is_moved] = np.append(is_alike, False) | np.append(False, is_alike)
    n_moved = min(len(np.unique(label[is_moved])), len(np.unique(column[is_moved])))
    evidence = -np.log(luck[is_moved] + 1e-300).sum()
    if n_moved > 1 and evidence > 10 + 0.3 * n_columns and counts[is_moved].sum() > len(true) / 50:
        pair = (counts * is_moved).argmax()
        own, other = (list_labels(truth.column_labels[[at[pair]]]) for at in (label, column))
        raise ValueError(
            f"Without labels=, {name}'s columns are taken as {list_labels(truth.column_labels)}, "
            f"but the scores line up with other labels: the rows of {own} score highest in the "
            f"column of {other}. Pass the columns' labels in order: labels=estimator.classes_."
        )


def check_same_length(n_labels: int, n_rows: int, name: str) -> None:
    if n_labels != n_rows:
        raise ValueError(f"y_true has {n_labels} rows but {name} has {n_rows}; they must match.")


def check_options(
    k: int | None = None, k_min: int = 1, average: Average = "micro", ties: Ties = "pessimistic"
) -> None:
    check_count(k_min, "k_min")
    if k is not None and check_count(k, "k") < k_min:
        raise ValueError(f"k_min={k_min} must not be more than k={k}.")
    check_choice(average, "average", get_args(Average))
    check_choice(ties, "ties", get_args(Ties))


def check_confidence_level(confidence_level: float) -> float:
    return check_number(confidence_level, "confidence_level", above=0, below=1)


def check_cutoffs(cutoffs: int | Iterable[int], name: str) -> list[int]:
    listed = cutoffs if isinstance(cutoffs, Iterable) else [cutoffs]
    return [check_count(k, f"Each cut-off in {name}") for k in listed]


def warn_if_k_covers_all_classes(k: int | None, n_classes: int) -> None:
    if k is not None and k >= n_classes:
        warn_user(
            f"k={k} is not less than the number of classes ({n_classes}), so from "
            f"top-{n_classes} on every model is right. Choose a smaller k.",
            UndefinedMetricWarning,
        )
