"""Confidence intervals for AUTKC, and the paired comparison of two models."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from skautkc._validation import check_number
from skautkc.metrics._ranks import Average, Ties, check_options, rank_rival, rank_true_labels
from skautkc.metrics._sampling import Sample


@dataclass(frozen=True)
class AUTKCInterval:
    """What :func:`autkc_interval` returns.

    Attributes
    ----------
    estimate : float
        The value of :func:`autkc_score`.
    low, high : float
        The ends of the interval, within [0, 1].
    confidence_level : float
    """

    __module__ = "skautkc.metrics"

    estimate: float
    low: float
    high: float
    confidence_level: float


@dataclass(frozen=True)
class AUTKCComparison:
    """What :func:`compare_autkc` returns.

    Attributes
    ----------
    estimate : float
        The AUTKC of model a minus that of model b.
    low, high : float
        The ends of the interval for that difference.
    pvalue : float
        Two-sided, for no difference. It is below ``1 - confidence_level`` exactly when the
        interval leaves out 0.
    confidence_level : float
    """

    __module__ = "skautkc.metrics"

    estimate: float
    low: float
    high: float
    pvalue: float
    confidence_level: float


def autkc_interval(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = 5,
    k_min: int = 1,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
    confidence_level: float = 0.95,
    groups: ArrayLike | None = None,
) -> AUTKCInterval:
    """AUTKC with a confidence interval for its value on new rows of the same kind.

    The interval allows for the luck of the test set, not for that of training. It is computed
    without resampling, leans away from 0 and 1, and keeps a width when every row is right.

    Parameters
    ----------
    y_true, y_score, k, k_min, labels, average, ties
        As in :func:`autkc_score`. ``k_min=k`` gives an interval for top-k accuracy.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters. A row of weight 3 is still one observation, so only the
        ratios of the weights count.
    confidence_level : float, default=0.95
        How often such an interval should hold the true value.
    groups : array-like of shape (n_samples,), default=None
        A label shared by rows that are not independent, such as those of one customer.

    Returns
    -------
    AUTKCInterval
        With `estimate`, `low` and `high`.

    Examples
    --------
    >>> from skautkc.metrics import autkc_interval
    >>> y_true = [0] * 90 + [1] * 8 + [2] * 2
    >>> result = autkc_interval(y_true, [[0.5, 0.3, 0.2]] * 100, k=2)
    >>> print(f"{result.estimate:.2f}, from {result.low:.2f} to {result.high:.2f}")
    0.94, from 0.89 to 0.97
    """
    check_options(k, k_min, average, ties)
    level = check_confidence_level(confidence_level)
    ranks = rank_true_labels(y_true, y_score, labels, k)
    sample = Sample(ranks, sample_weight, average, groups)
    mean = sample.mean_interval(ranks.credit(k, k_min, ties), level)
    return AUTKCInterval(mean.value, mean.low, mean.high, level)


def compare_autkc(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    k: int | None = 5,
    k_min: int = 1,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    average: Average = "micro",
    ties: Ties = "pessimistic",
    confidence_level: float = 0.95,
    groups: ArrayLike | None = None,
) -> AUTKCComparison:
    """The AUTKC of model a minus that of model b on the same rows, with an interval and a p-value.

    Rows on which the models agree add no noise, so this can tell apart models whose own
    intervals overlap. It compares two fitted models, not two ways of training.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels, of rows that played no part in choosing either model.
    score_a, score_b : array-like of shape (n_samples, n_classes)
        Each model's scores, with the same columns in the same order. Their scales may differ.
    k, k_min, labels, sample_weight, average, ties, confidence_level, groups
        As in :func:`autkc_interval`.

    Returns
    -------
    AUTKCComparison
        With `estimate`, `low`, `high` and `pvalue`. Above 0, model a is the better one.

    Examples
    --------
    >>> from skautkc.metrics import compare_autkc
    >>> y_true = [0] * 70 + [1] * 20 + [2] * 10
    >>> result = compare_autkc(y_true, [[3, 2, 1]] * 100, [[2, 3, 1]] * 100, k=2)
    >>> print(f"{result.estimate:+.2f}, from {result.low:+.2f} to {result.high:+.2f}")
    +0.25, from +0.17 to +0.33
    >>> result.pvalue < 0.001
    True
    """
    check_options(k, k_min, average, ties)
    level = check_confidence_level(confidence_level)
    ranks_a = rank_true_labels(y_true, score_a, labels, k, name="score_a")
    ranks_b = rank_rival(ranks_a, score_b, "score_b")
    gains = ranks_a.credit(k, k_min, ties) - ranks_b.credit(k, k_min, ties)
    gain, pvalue = Sample(ranks_a, sample_weight, average, groups).difference_interval(gains, level)
    return AUTKCComparison(gain.value, gain.low, gain.high, pvalue, level)


def check_confidence_level(confidence_level: float) -> float:
    return check_number(confidence_level, "confidence_level", above=0, below=1)
