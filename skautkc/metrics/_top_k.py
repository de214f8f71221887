"""Top-k accuracy, its curve, and the area under it."""

import numpy as np
from numpy.typing import ArrayLike

from skautkc._ranking.ranks import Average, Ties, check_options, rank_true_labels
from skautkc._validation import check_count, check_flag, check_number


def autkc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = 5,
    k_min: int = 1,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
) -> float:
    """Area under the top-k curve: the mean of top-1 to top-`k` accuracy.

    A row whose true label has rank r earns ``max(0, k + 1 - r) / k``.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels. One that has no column in `y_score` is a miss at every k, with a warning.
        If none has a column, as with 1 against "1", that is an error.
    y_score : array-like or tensor of shape (n_samples, n_classes) or (n_samples,)
        Higher is better. Prefer `decision_function` to `predict_proba`, whose small values can
        underflow into ties. Infinite scores rank like any others, and NaN is an error. A
        DataFrame whose columns are named after the labels is read by name, in any
        order. One-dimensional scores are the margins of the second of two classes, where 0 is a
        tie; they are refused if all lie within [0, 1], because they could be probabilities.
    k : int or None, default=5
        The last cut-off. None is the number of classes, which gives the whole area. A `k` that
        covers every class warns.
    k_min : int, default=1
        The first cut-off.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, in order: usually ``estimator.classes_``. Needed unless
        `y_true` holds every class, which are then the columns in sorted order, or holds column
        indices that include 0. It is an error if the scores plainly line up with other labels.
        Text sorts "10" before "2", so such labels warn if the scores leave the order in doubt.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights of the rows. A whole number counts as that many copies of the row.
    average : {"micro", "macro"}, default="micro"
        Whether each row, or each class present in `y_true`, counts the same.
    ties : {"pessimistic", "optimistic", "expected"}, default="pessimistic"
        Whether the true label ranks after the classes it ties with, before them, or anywhere
        among them with equal chance.

    Returns
    -------
    float
        From 0 to 1; higher is better.

    Examples
    --------
    >>> from skautkc import autkc_score
    >>> scores = [[0.6, 0.2, 0.1, 0.1], [0.1, 0.5, 0.3, 0.1]]
    >>> autkc_score(["cat", "fox"], scores, k=2, labels=["cat", "dog", "fox", "owl"])
    0.75
    """
    check_options(k, k_min, average, ties)
    ranks = rank_true_labels(y_true, y_score, labels, k)
    weights = ranks.row_weights(sample_weight, average)
    return float(np.average(ranks.credit(k, k_min, ties), weights=weights))


def top_k_accuracy_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int = 2,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
) -> float:
    """The share of rows whose true label is among the `k` best scored.

    It takes the arguments of scikit-learn's function of the same name. Here, though, ties do not
    depend on what the classes are called, and `labels` may be in any order.

    Parameters
    ----------
    y_true, y_score, sample_weight, labels, average, ties
        As in :func:`autkc_score`.
    k : int, default=2
        The cut-off.
    normalize : bool, default=True
        If False, return the (weighted) number of such rows. Only for ``average="micro"``.

    Returns
    -------
    float

    Examples
    --------
    >>> from skautkc.metrics import top_k_accuracy_score
    >>> top_k_accuracy_score([0, 2], [[0.5, 0.3, 0.2], [0.6, 0.3, 0.1]], k=2)
    0.5
    """
    check_options(check_count(k, "k"), average=average, ties=ties)
    if not check_flag(normalize, "normalize") and average == "macro":
        raise ValueError("normalize=False counts rows, so it needs average='micro'.")
    ranks = rank_true_labels(y_true, y_score, labels, k)
    weights = ranks.row_weights(sample_weight, average)
    hits = ranks.credit(k, k, ties)
    return float(np.average(hits, weights=weights) if normalize else hits @ weights)


def reciprocal_rank_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
) -> float:
    """Mean reciprocal rank: a row whose true label has rank r earns ``1 / r``.

    Parameters
    ----------
    y_true, y_score, labels, sample_weight, average, ties
        As in :func:`autkc_score`. With ``ties="expected"``, a row earns the mean of ``1 / r``
        over the tied ranks.
    k : int or None, default=None
        A rank past `k` earns nothing. None counts every rank.

    Returns
    -------
    float
        From 0 to 1; higher is better.

    Examples
    --------
    >>> from skautkc.metrics import reciprocal_rank_score
    >>> reciprocal_rank_score([0, 1], [[0.5, 0.3, 0.2], [0.6, 0.3, 0.1]])
    0.75
    """
    check_options(k, average=average, ties=ties)
    ranks = rank_true_labels(y_true, y_score, labels)
    weights = ranks.row_weights(sample_weight, average)
    return float(np.average(ranks.reciprocal(k, ties), weights=weights))


def top_k_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
) -> np.ndarray:
    """Top-k accuracy at every cut-off, from one pass over the scores.

    Parameters
    ----------
    y_true, y_score, labels, sample_weight, average, ties
        As in :func:`autkc_score`.
    k : int or None, default=None
        The last cut-off. None is the number of classes.

    Returns
    -------
    ndarray of shape (k,)
        Entry i is top-(i + 1) accuracy.

    Examples
    --------
    >>> from skautkc.metrics import top_k_curve
    >>> top_k_curve([0, 2], [[0.5, 0.3, 0.2], [0.6, 0.3, 0.1]])
    array([0.5, 0.5, 1. ])
    """
    check_options(k, average=average, ties=ties)
    ranks = rank_true_labels(y_true, y_score, labels, k)
    return ranks.curve(k, ranks.row_weights(sample_weight, average), ties)


def smallest_k_for_accuracy(
    y_true: ArrayLike,
    y_score: ArrayLike,
    accuracy: float,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
) -> int:
    """The smallest k whose top-k accuracy on these rows is at least `accuracy`.

    Parameters
    ----------
    y_true, y_score, labels, sample_weight, average, ties
        As in :func:`autkc_score`.
    accuracy : float
        The wanted top-k accuracy, above 0 and at most 1.

    Returns
    -------
    int
        From 1 to the number of classes.

    Raises
    ------
    ValueError
        If so many true labels have no column that no k is enough.

    Examples
    --------
    >>> from skautkc.metrics import smallest_k_for_accuracy
    >>> smallest_k_for_accuracy([0, 0, 1, 2], [[0.5, 0.3, 0.2]] * 4, 0.75)
    2
    """
    check_number(accuracy, "accuracy", above=0, at_most=1)
    check_options(average=average, ties=ties)
    ranks = rank_true_labels(y_true, y_score, labels)
    curve = ranks.curve(None, ranks.row_weights(sample_weight, average), ties)
    # Sums of weights round: nine rows in ten must reach 0.9.
    reached = curve >= accuracy - 1e-12
    if not reached.any():
        raise ValueError(
            f"No k reaches an accuracy of {accuracy}: the most is {curve[-1]:.6g}, because some "
            "true labels have no column in y_score. Train on those classes too."
        )
    return int(reached.argmax()) + 1


def true_label_rank(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    ties: Ties = "pessimistic",
) -> np.ndarray:
    """The rank of each row's true label, where 1 is best.

    Parameters
    ----------
    y_true, y_score, labels, ties
        As in :func:`autkc_score`.

    Returns
    -------
    ndarray of shape (n_samples,)
        Floats: a label with no column has rank ``inf``, and ``ties="expected"`` gives the mean of
        the tied ranks.

    Examples
    --------
    >>> from skautkc.metrics import true_label_rank
    >>> true_label_rank([0, 2], [[0.5, 0.3, 0.2], [0.6, 0.2, 0.2]], ties="expected")
    array([1. , 2.5])
    """
    check_options(ties=ties)
    return rank_true_labels(y_true, y_score, labels).rank(ties)
