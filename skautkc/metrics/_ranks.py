"""Where the true labels rank, and the arithmetic that turns ranks into metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from skautkc._validation import check_choice, check_count, check_sample_weight
from skautkc._warn import warn_user
from skautkc.metrics._column_order import warn_of_column_order
from skautkc.metrics._counting import rank_range
from skautkc.metrics._inputs import (
    TrueLabels,
    check_scores,
    match_labels,
    warn_of_labels_without_column,
)

Ties = Literal["pessimistic", "optimistic", "expected"]
Average = Literal["micro", "macro"]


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
        hits_up_to_rank = np.concatenate([[0.0], hits_at_rank.cumsum()])
        first, last = self.span(ties)
        hits = (hits_up_to_rank[last] - hits_up_to_rank[first - 1]) / (last - first + 1)
        return np.where(self.truth.columns >= 0, hits / n_cutoffs, 0.0)

    def reciprocal(self, k: int | None, ties: Ties) -> np.ndarray:
        """Each row's one over its rank, or 0 past `k`."""
        at_rank = 1 / np.arange(1, self.n_classes + 1)
        at_rank[min(k or self.n_classes, self.n_classes) :] = 0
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


def rank_true_labels(
    y_true: ArrayLike,
    y_score: ArrayLike,
    labels: ArrayLike | None,
    k: int | None = None,
    name: str = "y_score",
    scores: np.ndarray | None = None,
) -> Ranks:
    """Check a metric's input and rank it. `scores` is `y_score`, if it has been checked."""
    scores = check_scores(y_score, name) if scores is None else scores
    truth = match_labels(y_true, labels, scores.shape[1])
    check_same_length(len(truth.codes), len(scores), name)
    ranks = Ranks(truth, *rank_range(scores, truth.columns))
    warn_of_column_order(y_score, scores, truth, name, y_true if labels is None else None)
    warn_of_labels_without_column(truth)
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
    warn_of_column_order(y_score, scores, ranks.truth, name)
    return Ranks(ranks.truth, *rank_range(scores, ranks.truth.columns))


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
